//! Keeps a tree's roots few, by putting some of them under new inner nodes. It reads nothing.

use std::ops::Range;

use super::{Node, Shape, Tree};
use crate::tuning::memory::{IDLE_ROOTS_MAX, IDLE_ROOTS_SPARED};

impl Tree {
    /// For a tree in use: groups the lowest runs of roots into full nodes.
    pub fn fold_when_wide(&mut self, Shape { fanout, .. }: Shape) {
        while self.roots.len() > 2 * fanout {
            let top = self.roots.iter().map(|node| node.height).max().unwrap_or(0);
            if self.roots.len() <= (2 + usize::from(top)) * fanout {
                return;
            }
            let run =
                (0..top).map(|height| self.longest_run(height)).find(|run| run.len() >= fanout);
            let run = run.unwrap_or(0..self.roots.len());
            // The group is taken on the side away from the nearer end, which will be popped first.
            let rises = self.roots[run.start].height < self.roots[run.end - 1].height;
            let from_right = run.start == 0 && (run.end < self.roots.len() || rises);
            let start = if from_right { run.end - fanout } else { run.start };
            self.group(start..start + fanout);
        }
    }

    /// For a tree that is leaving RAM, where each root costs memory and each group a write and a
    /// later read. So groups are as wide as they can be, and what is about to be popped stays out.
    pub fn fold_idle(&mut self) {
        let len = self.roots.len();
        if len > IDLE_ROOTS_MAX {
            // Tags are times or ranks, so a queue is consumed from the end with the lower ones.
            let from_left = self.roots[0].first_tag <= self.roots[len - 1].first_tag;
            self.gather(if from_left {
                IDLE_ROOTS_SPARED..len
            } else {
                0..len - IDLE_ROOTS_SPARED
            });
        }
    }

    /// Groups `roots`, or else those on each side of the highest. Each level counts double, and
    /// the others must add up to the highest, so heights stay logarithmic.
    fn gather(&mut self, roots: Range<usize>) {
        let height = |index: &usize| self.roots[*index].height;
        let Some(highest) = roots.clone().max_by_key(height) else { return };
        let weights = roots.clone().map(|index| 2f64.powi(height(&index).into()));
        if weights.sum::<f64>() >= 2f64.powi(i32::from(height(&highest)) + 1) {
            return self.group(roots);
        }
        self.gather(highest + 1..roots.end);
        self.gather(roots.start..highest);
    }

    fn group(&mut self, roots: Range<usize>) {
        let group = Node::inner(self.roots.drain(roots.clone()).collect());
        self.roots.insert(roots.start, group);
        self.refresh();
    }

    fn longest_run(&self, height_max: u8) -> Range<usize> {
        let (mut longest, mut start) = (0..0, 0);
        for (index, node) in self.roots.iter().enumerate() {
            if node.height > height_max {
                start = index + 1;
            } else if index + 1 - start > longest.len() {
                longest = start..index + 1;
            }
        }
        longest
    }
}

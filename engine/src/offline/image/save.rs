//! Writes an image to disk, so that it becomes the store's state.

use super::{Image, References, places};
use crate::checkpoint::{Changes, CheckpointWriter, Manifest};
use crate::error::Result;
use crate::keyspace::{Object, Place, Slot};
use crate::offline::Progress;
use crate::offline::progress::in_parallel;
use crate::runtime::recovery::start_journal;
use crate::segment::write::{Compacted, Compaction};
use crate::segment::{FileName, SegmentId};

const WRITE_BYTES: usize = 256 << 10;
/// How many segments are rewritten at once, if there is free space for that many.
const REWRITES_MAX: u64 = 4;

impl Image {
    /// Replaces the accounts with what the keys' references give. The keys that have expired at
    /// `now_ms` are left out, which is right only for an image that will not be saved.
    pub fn recount(&mut self, now_ms: u64, progress: &dyn Progress) -> Result<()> {
        let references = References::count(
            &self.state.dataset.keyspace,
            &self.fetcher,
            now_ms,
            progress,
            &mut |_, _| {},
        )?;
        if let Some(damage) = references.first_damage {
            // The records that an unreadable chunk refers to would be counted as dead, and removed.
            return Err(damage);
        }
        let old = std::mem::replace(&mut self.state.dataset.ledger.liveness, references.liveness);
        let liveness = &mut self.state.dataset.ledger.liveness;
        for id in liveness.accounts().keys().copied().collect::<Vec<_>>() {
            let file_bytes = self.segments.get(&id).copied().unwrap_or(0);
            let held_bytes = old.accounts().get(&id).map_or(file_bytes, |old| old.held_bytes);
            liveness.set_compacted(id, file_bytes, held_bytes);
        }
        Ok(())
    }

    /// Writes chunks that were made in memory, and frees that memory.
    pub fn spill(&mut self, place: Place) -> Result<()> {
        self.rewrite_key(place, Object::spill_all);
        self.state.close_idle();
        self.write_chunks()
    }

    pub(super) fn write_chunks(&mut self) -> Result<()> {
        let (head, level) = (&mut self.state.dataset.ledger.cold, self.state.options.compression);
        loop {
            let batch = head.peek(head.end());
            if batch.is_empty() {
                return Ok(());
            }
            self.loader.writer().write(&batch, level)?;
            head.mark_written(batch.len());
        }
    }

    /// Writes every chunk that is only in memory, recounts the references, writes a full checkpoint
    /// and starts an empty journal.
    pub fn save(&mut self, progress: &dyn Progress) -> Result<()> {
        let is_open =
            |&place: &Place| matches!(self.state.dataset.keyspace.slot(place), Slot::Open(_));
        for place in places(&self.state.dataset.keyspace).filter(is_open).collect::<Vec<_>>() {
            self.rewrite_key(place, |object, _, pager| object.flush(pager));
            self.state.close_idle();
        }
        self.write_chunks()?;
        self.state.dataset.ledger.cold.roll();
        self.loader.writer().sync_before(self.state.dataset.ledger.cold.end())?;
        self.segments.extend(self.loader.writer().finished.drain(..));
        self.recount(0, progress)?;

        let last_hot = self.directory.list()?.into_iter().filter_map(|(name, _)| match name {
            FileName::Segment(id) if !id.is_cold() => Some(id.number() as u32),
            _ => None,
        });
        let manifest = &mut self.state.checkpoint.manifest;
        let number = last_hot.fold(manifest.journal_start.segment_number(), u32::max) + 1;
        manifest.journal_start = start_journal(&self.directory, number)?;
        self.write_checkpoint(progress)
    }

    /// Publishes the keys and accounts, and removes the files that nothing refers to then.
    fn write_checkpoint(&mut self, progress: &dyn Progress) -> Result<()> {
        progress.begin("writing a checkpoint", None);
        let old = &self.state.checkpoint.manifest;
        let numbers = self.directory.list()?.into_iter().filter_map(|(name, _)| match name {
            FileName::Checkpoint(number) => Some(number),
            _ => None,
        });
        let mut manifest = Manifest {
            checkpoint_number: numbers.fold(old.checkpoint_number, u64::max) + 1,
            time_ms: self.now_ms,
            log: None,
            ..old.clone()
        };
        let mut writer = CheckpointWriter::create(&self.directory, manifest.checkpoint_number)?;
        let (mut changes, liveness) = (Changes::default(), &mut self.state.dataset.ledger.liveness);
        liveness.take_changes(true, |id, account| changes.account(id, account));
        for place in places(&self.state.dataset.keyspace) {
            changes.slot(&self.state.dataset.keyspace, place);
            if changes.bytes.len() >= WRITE_BYTES {
                writer.append(&changes.bytes)?;
                progress.advance(changes.bytes.len() as u64);
                changes.bytes.clear();
            }
        }
        manifest.checkpoint_bytes = writer.finish(&changes.bytes, &manifest)?;
        manifest.full_bytes = manifest.checkpoint_bytes;
        manifest.publish(&self.directory)?;

        self.segments.retain(|id, _| liveness.accounts().contains_key(id));
        self.segments.insert(manifest.journal_start.segment(), 0);
        self.state.checkpoint.manifest = manifest;
        self.remove_unwanted_files()
    }

    /// Removes the files that the state does not refer to. That is safe even if the rest of the
    /// work then fails.
    pub fn remove_unwanted_files(&self) -> Result<()> {
        // Later journal files go first, so that no hole appears before one of them.
        for name in self.unwanted_files()?.into_iter().rev() {
            self.directory.remove(name)?;
            if let FileName::Segment(id) = name {
                self.fetcher.handles.close(id);
            }
        }
        self.directory.sync()
    }

    /// Rewrites segments of a saved image with only their live records. With a level, what is
    /// compressed already is compressed anew.
    pub fn rewrite(
        &mut self,
        ids: &[SegmentId],
        level: Option<i32>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let (accounts, fetcher) = (self.state.dataset.ledger.liveness.accounts(), &self.fetcher);
        let ids: Vec<_> = ids.iter().copied().filter(|id| accounts.contains_key(id)).collect();
        if ids.is_empty() {
            return Ok(());
        }
        progress.begin("compacting", Some(ids.iter().map(|id| accounts[id].file_bytes).sum()));
        let usual_level = self.state.options.compression;
        let largest_bytes = ids.iter().map(|id| accounts[id].file_bytes).max().unwrap_or(0);
        let fitting = self.directory.space()?.free_bytes / (2 * largest_bytes).max(1);
        let outcomes = in_parallel(&ids, fitting.clamp(1, REWRITES_MAX) as usize, |id| {
            let mut compaction = Compaction::begin(fetcher, *id, accounts[id].clone())?;
            compaction.recompresses = level.is_some();
            loop {
                match compaction.step(fetcher, level.unwrap_or(usual_level)) {
                    Ok(None) => {}
                    Ok(Some(compacted)) => {
                        progress.advance(accounts[id].file_bytes);
                        return Ok(compacted);
                    }
                    Err(error) => return compaction.abandon(fetcher).and(Err(error)),
                }
            }
        })?;
        for (id, Compacted { file_bytes, held_bytes }) in ids.into_iter().zip(outcomes) {
            self.state.dataset.ledger.liveness.set_compacted(id, file_bytes, held_bytes);
        }
        self.write_checkpoint(progress)
    }
}

//! Turns the distinct members of a combination, in any order, into its result.

use bytes::{Buf, Bytes};

use crate::error::Result;
use crate::keyspace::Kind;
use crate::tuning::task::STEP_BYTES;
use crate::txn::{Item, Name, Steps, Store};
use crate::types::batch::ITEM_BYTES;
use crate::types::bulk::{Gathered, Output, Sorter, apply_sorted};
use crate::types::dictionary::{HASHED, LISTED_MAX, hashed};
use crate::types::set::as_integer;
use crate::types::sorted_set::{Scored, append_sorted, ordinal, sorted_entries};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Reply,
    /// With the size above which values are offloaded.
    Store(usize),
    /// Up to this many.
    Count(u64),
}

#[derive(Clone)]
pub(super) struct Outcome {
    pub count: u64,
    pub members: Members,
}

#[derive(Clone)]
pub(super) enum Members {
    /// In the order in which a key would hold them.
    Few(Vec<Scored>),
    Reply(Gathered),
    /// A set or sorted set in the scratch space.
    Key(Name),
}

/// As many members as one transaction can store.
#[derive(Default)]
pub(super) struct Few {
    pub members: Vec<Scored>,
    bytes: usize,
}

impl Few {
    pub fn push(&mut self, scored: Scored) {
        self.bytes += scored.member.len() + ITEM_BYTES as usize;
        self.members.push(scored);
    }

    pub fn is_outgrown(&self, steps: &Steps) -> bool {
        self.bytes > STEP_BYTES.min(steps.buffer_bytes())
    }
}

pub(super) struct Collector {
    kind: Kind,
    purpose: Purpose,
    count: u64,
    /// `None` once the members are many.
    few: Option<Few>,
    sorter: Sorter,
    output: Output,
}

impl Collector {
    pub fn new(steps: &Steps, kind: Kind, purpose: Purpose) -> Self {
        let (few, sorter) = (Some(Few::default()), Sorter::default());
        Self { kind, purpose, count: 0, few, sorter, output: Output::for_reply(steps) }
    }

    /// Whether more members would make no difference.
    pub fn is_complete(&self) -> bool {
        matches!(self.purpose, Purpose::Count(count_max) if self.count >= count_max)
    }

    pub async fn add(&mut self, steps: &mut Steps<'_>, mut members: Vec<Scored>) -> Result<()> {
        self.count += members.len() as u64;
        if let Purpose::Count(_) = self.purpose {
            return Ok(());
        } else if let Some(few) = &mut self.few {
            members.into_iter().for_each(|scored| few.push(scored));
            let Some(few) = self.few.take_if(|few| few.is_outgrown(steps)) else {
                return Ok(());
            };
            members = few.members;
        }
        if (self.purpose, self.kind) == (Purpose::Reply, Kind::Set) {
            let items = members.into_iter().map(|scored| item(self.kind, scored)).collect();
            return self.output.extend(steps, items).await;
        }
        for Scored { member, score } in members {
            match (self.purpose, self.kind) {
                (Purpose::Store(_), Kind::Set) => {
                    self.sorter.push(steps, &[HASHED], &hashed(&member), &[])?
                }
                (Purpose::Store(offload_bytes), _) => {
                    for (part, tag, value) in sorted_entries(&member, score, offload_bytes) {
                        self.sorter.push(steps, &[part], &tag, &value)?;
                    }
                }
                _ => self.sorter.push(
                    steps,
                    &ordinal(score).to_be_bytes(),
                    &member,
                    &score.to_be_bytes(),
                )?,
            }
        }
        self.sorter.spill_if_full(steps).await
    }

    pub async fn finish(mut self, steps: &mut Steps<'_>) -> Result<Outcome> {
        let members = match (self.few, self.purpose) {
            (Some(few), _) => Members::Few(in_stored_order(self.kind, few.members)),
            (None, Purpose::Store(_)) => {
                let key = steps.create(self.kind).await?;
                let append = |store: &mut Store, handle, Item { tag, value }: &Item| {
                    append_sorted(store, handle, tag[0], &tag[1..], value)
                };
                apply_sorted(steps, &key, self.sorter, append).await?;
                Members::Key(key)
            }
            (None, _) => {
                let mut sorted = self.sorter.finish(steps).await?;
                while let Some(records) = sorted.next(steps).await? {
                    let convert = |Item { tag, mut value }| {
                        Scored { member: tag.slice(size_of::<u64>()..), score: value.get_f64() }
                            .into()
                    };
                    self.output.extend(steps, records.into_iter().map(convert).collect()).await?;
                }
                Members::Reply(self.output.finish())
            }
        };
        Ok(Outcome { count: self.count, members })
    }
}

/// A member as a reply has it.
pub(super) fn item(kind: Kind, scored: Scored) -> Item {
    match kind {
        Kind::SortedSet => scored.into(),
        _ => Item { tag: scored.member, value: Bytes::new() },
    }
}

fn in_stored_order(kind: Kind, mut members: Vec<Scored>) -> Vec<Scored> {
    if kind == Kind::SortedSet {
        members.sort_unstable_by(|a, b| {
            ordinal(a.score).cmp(&ordinal(b.score)).then_with(|| a.member.cmp(&b.member))
        });
    } else if members.len() as u64 <= LISTED_MAX
        && members.iter().all(|it| as_integer(&it.member).is_some())
    {
        members.sort_by_cached_key(|it| as_integer(&it.member));
    }
    members
}

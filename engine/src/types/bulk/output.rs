//! A task's result, which moves to the scratch space once it is too large for memory.

use std::sync::Arc;

use super::apply;
use crate::error::Result;
use crate::keyspace::{Handle, Kind};
use crate::sequence::End;
use crate::txn::{Entries, Item, Name, Steps, Store};
use crate::types::ELEMENTS;
use crate::types::batch::ITEM_BYTES;

/// Items in the order in which they were added.
#[derive(Clone)]
pub(in crate::types) enum Gathered {
    Items(Vec<Item>),
    /// The name of a list.
    Stored(Name),
}

impl Gathered {
    /// The items as a reply. A list in the scratch space lives on only as a snapshot.
    pub fn into_entries(self, store: &mut Store) -> Result<Entries> {
        match self {
            Self::Items(items) => Ok(items.into_iter().collect()),
            Self::Stored(name) => {
                let list = store.named(&name)?;
                let positions = 0..store.part(list, ELEMENTS).len();
                let entries = store.range(list, ELEMENTS, positions, End::Left, true);
                store.destroy(list).map(|()| entries)
            }
        }
    }
}

pub(in crate::types) struct Output {
    gathered: Gathered,
    /// How much more may be kept in memory.
    room_bytes: usize,
}

impl Output {
    pub fn new(room_bytes: usize) -> Self {
        Self { gathered: Gathered::Items(Vec::new()), room_bytes }
    }

    pub fn for_reply(steps: &Steps) -> Self {
        Self::new(steps.buffer_bytes())
    }

    pub async fn extend(&mut self, steps: &mut Steps<'_>, mut items: Vec<Item>) -> Result<()> {
        if let Gathered::Items(kept) = &mut self.gathered {
            let size = |item: &Item| item.tag.len() + item.value.len() + ITEM_BYTES as usize;
            let room_bytes = self.room_bytes.checked_sub(items.iter().map(size).sum());
            kept.append(&mut items);
            if let Some(room_bytes) = room_bytes {
                self.room_bytes = room_bytes;
                return Ok(());
            }
            items = std::mem::take(kept);
            self.gathered = Gathered::Stored(steps.create(Kind::List).await?);
        }
        let Gathered::Stored(list) = &self.gathered else { unreachable!("it was just stored") };
        let push = |store: &mut Store, list: Handle, item: &Item| {
            store.push(list, ELEMENTS, End::Right, &item.tag, item.value[..].into())
        };
        apply(steps, list, &items, push).await
    }

    pub fn finish(self) -> Gathered {
        self.gathered
    }
}

/// What the steps of a [`Resumable`](crate::txn::Resumable) have found. It is cheap to copy, as the
/// progress of such work must be.
#[derive(Clone, PartialEq)]
pub(in crate::types) struct Pages<T>(Vec<Arc<Vec<T>>>);

impl<T: Clone> Pages<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn push(&mut self, page: Vec<T>) {
        self.0.extend((!page.is_empty()).then(|| Arc::new(page)));
    }

    pub fn into_vec(self) -> Vec<T> {
        self.0.into_iter().flat_map(Arc::unwrap_or_clone).collect()
    }
}

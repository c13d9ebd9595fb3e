//! The store in plain collections, which says how each transaction should have answered.
//!
//! The simple types are standard collections, and their files in `verbs/` say what each operation
//! does to them. Queues and streams have rules of their own, which are here.

pub mod group;
pub mod queue;
mod rate;
pub mod stream;
mod timers;

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use forebay_engine::{Db, End, Error, Kind, Result};

use super::command::{Key, Step};
use super::reply::Reply;

/// What a key of one type holds.
pub trait Contents: Any + Clone + Default {
    const KIND: Kind;

    /// Whether a key that holds this ceases to exist.
    fn is_gone(&self) -> bool {
        false
    }
}

#[derive(Clone)]
pub struct Object {
    pub kind: Kind,
    pub deadline: Option<u64>,
    /// Shared, so that a copy of the model is cheap.
    contents: Rc<dyn Any>,
}

#[derive(Clone, Default)]
pub struct Model {
    pub now_ms: u64,
    pub objects: BTreeMap<Key, Object>,
    pub queues: Rc<queue::Queues>,
    /// The latest time that the timers can have seen since the queues were last looked at.
    pub timers_ms: u64,
}

impl Model {
    /// What a step should have answered at a time, given that it answered `seen`.
    pub fn run(&mut self, now_ms: u64, step: &Step, seen: &Reply) -> Reply {
        (self.now_ms, self.timers_ms) = (now_ms, self.timers_ms.max(now_ms));
        step.run_on_model(self, seen)
    }

    pub fn get(&mut self, key: &Key) -> Option<&mut Object> {
        let deadline = self.objects.get(key)?.deadline;
        if deadline.is_some_and(|deadline| deadline < self.now_ms) {
            self.objects.remove(key);
        }
        self.objects.get_mut(key)
    }

    pub fn take(&mut self, key: &Key) -> Option<Object> {
        self.get(key)?;
        self.objects.remove(key)
    }

    /// The keys of a database, in order.
    pub fn names(&mut self, db: Db) -> Vec<Bytes> {
        let mut keys = Vec::from_iter(self.objects.keys().cloned());
        keys.retain(|key| key.db == db && self.get(key).is_some());
        keys.into_iter().map(|key| key.name).collect()
    }

    /// What a key holds, which must be of this type if it exists.
    pub fn find<T: Contents>(&mut self, key: &Key) -> Result<Option<Rc<T>>> {
        let contents = self.get(key).map(|object| object.contents.clone().downcast());
        contents.transpose().or(Err(Error::WrongType))
    }

    /// Like [`Model::find`], where a missing key is an empty one.
    pub fn read<T: Contents>(&mut self, key: &Key) -> Result<Rc<T>> {
        self.find(key).map(Option::unwrap_or_default)
    }

    /// Changes a key, which is made if it is missing and keeps its deadline.
    pub fn edit<T: Contents, R>(&mut self, key: &Key, edit: impl FnOnce(&mut T) -> R) -> Result<R> {
        let shared = self.read::<T>(key)?;
        let deadline = self.objects.remove(key).and_then(|object| object.deadline);
        let mut contents = Rc::unwrap_or_clone(shared);
        let outcome = edit(&mut contents);
        self.replace(key, contents, deadline);
        Ok(outcome)
    }

    /// Overwrites a key of any type.
    pub fn replace<T: Contents>(&mut self, key: &Key, contents: T, deadline: Option<u64>) {
        self.objects.remove(key);
        if !contents.is_gone() {
            let object = Object { kind: T::KIND, deadline, contents: Rc::new(contents) };
            self.objects.insert(key.clone(), object);
        }
    }

    pub fn set_deadline(&mut self, key: &Key, deadline: Option<u64>) -> bool {
        let Some(object) = self.get(key) else {
            return false;
        };
        object.deadline = deadline;
        if deadline.is_some_and(|deadline| deadline <= self.now_ms) {
            self.objects.remove(key);
        }
        true
    }
}

pub fn push<T>(list: &mut VecDeque<T>, end: End, element: T) {
    match end {
        End::Left => list.push_front(element),
        End::Right => list.push_back(element),
    }
}

pub fn pop<T>(list: &mut VecDeque<T>, end: End) -> Option<T> {
    match end {
        End::Left => list.pop_front(),
        End::Right => list.pop_back(),
    }
}

/// Items that are in order from the left, starting from either end.
pub fn from_end<T>(items: impl IntoIterator<Item = T>, end: End) -> std::vec::IntoIter<T> {
    let mut items = Vec::from_iter(items);
    if end == End::Right {
        items.reverse();
    }
    items.into_iter()
}

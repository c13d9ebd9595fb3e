//! Keys, strings and lists in plain collections.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use forebay_engine::{Error, Kind, Result};

use super::command::Key;

pub type List = VecDeque<Bytes>;

/// A string is a list of one element.
#[derive(Clone)]
pub struct Object {
    pub kind: Kind,
    pub deadline: Option<u64>,
    pub elements: Rc<List>,
}

#[derive(Clone, Default)]
pub struct Model {
    pub now_ms: u64,
    pub objects: BTreeMap<Key, Object>,
}

impl Model {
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

    /// The elements of a key of this type. A missing key has none.
    pub fn read(&mut self, key: &Key, kind: Kind) -> Result<Rc<List>> {
        match self.get(key) {
            Some(object) if object.kind != kind => Err(Error::WrongType),
            found => Ok(found.map(|object| object.elements.clone()).unwrap_or_default()),
        }
    }

    /// Changes a list, which exists afterwards only if it has elements.
    pub fn edit<T>(&mut self, key: &Key, edit: impl FnOnce(&mut List) -> T) -> Result<T> {
        self.read(key, Kind::List)?;
        let object = self.objects.entry(key.clone()).or_insert_with(|| Object {
            kind: Kind::List,
            deadline: None,
            elements: Rc::default(),
        });
        let outcome = edit(Rc::make_mut(&mut object.elements));
        if object.elements.is_empty() {
            self.objects.remove(key);
        }
        Ok(outcome)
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

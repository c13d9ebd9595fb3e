//! Makes Redis's events of what a command has done to each key.
//!
//! A command names only its own event, such as `lpop`. The others follow from the changes: `new`,
//! `del`, `expire`, `persist`, `expired`, `overwritten` and `type_changed`.

use std::collections::HashMap;

use bytes::Bytes;
use forebay_engine::batch::Change;
use forebay_engine::{Db, Kind};

use super::{Entry, Feed, What};
use crate::config::EventClasses as Class;

/// A command's own event.
#[derive(Debug, Clone, Copy)]
pub struct Event {
    class: Class,
    name: &'static str,
    role: Role,
    implies_deadline: bool,
}

/// What a command does to a key, as far as that decides the other events.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    Changes,
    /// It takes elements, so its event comes before the `del` of a key that it has emptied.
    Takes,
    /// It puts a new value in the place of any other.
    Replaces,
    /// It puts a whole key in the place of any other, which always counts as `new`.
    Arrives,
    /// It takes the key away, which is no `del`.
    Moves,
}

/// An event, with the key that it is about.
pub type Named<'k> = (Db, &'k [u8], Event);

impl Event {
    /// The event of a command that only reads, for each key that it does not find.
    pub const MISS: Event = Event::new(Class::MISSED, "keymiss");

    /// For a command whose `new` comes before its event of another key.
    pub const NEW: Event = Event::new(Class::NEW, "new");

    /// For a command that adds or changes.
    pub const fn new(class: Class, name: &'static str) -> Event {
        Event { class, name, role: Role::Changes, implies_deadline: false }
    }

    /// For one that takes elements.
    pub const fn taking(class: Class, name: &'static str) -> Event {
        Event { role: Role::Takes, ..Event::new(class, name) }
    }

    /// For one that replaces the whole value.
    pub const fn replacing(class: Class, name: &'static str) -> Event {
        Event { role: Role::Replaces, ..Event::new(class, name) }
    }

    /// For one that brings a whole key from elsewhere, with its deadline.
    pub const fn arriving(name: &'static str) -> Event {
        Event { role: Role::Arrives, ..Event::new(Class::GENERIC, name).with_deadline() }
    }

    /// For one that gives the key another name or database.
    pub const fn moving(name: &'static str) -> Event {
        Event { role: Role::Moves, ..Event::new(Class::GENERIC, name) }
    }

    /// The same, with no `expire` for a deadline that the command sets.
    pub const fn with_deadline(self) -> Event {
        Event { implies_deadline: true, ..self }
    }
}

/// All that has happened to one key.
#[derive(Default)]
struct Summary {
    db: Db,
    key: Bytes,
    was_missed: bool,
    /// Set by the first change, unless that has made the key.
    existed: Option<bool>,
    is_changed: bool,
    removed: Option<Kind>,
    created: Option<Kind>,
    is_gone: bool,
    /// Whether its deadline was last set or cleared.
    has_deadline: Option<bool>,
}

impl Summary {
    fn add(&mut self, change: Change) {
        match change {
            Change::Missed => return self.was_missed = true,
            Change::Created(kind) => (self.created, self.is_gone) = (Some(kind), false),
            Change::Removed(kind) => {
                (self.removed, self.is_gone) = (self.removed.or(Some(kind)), true)
            }
            Change::Scheduled | Change::Persisted => {
                self.has_deadline = Some(change == Change::Scheduled)
            }
            Change::Modified | Change::Expired | Change::Flushed => {}
        }
        self.is_changed |= !matches!(change, Change::Scheduled | Change::Persisted);
        self.existed.get_or_insert(!matches!(change, Change::Created(_)));
    }
}

impl Feed {
    /// Replaces the unnamed changes from `position` on with their events.
    pub(super) fn settle(&mut self, position: usize, named: &[Named], other: Option<Event>) {
        let mut summaries = self.summarise(position);
        for (index, &(db, key, event)) in named.iter().enumerate() {
            let is_same = |it: &Named| (it.0, it.1) == (db, key);
            let (is_first, is_last) =
                (!named[..index].iter().any(is_same), !named[index + 1..].iter().any(is_same));
            if let Some(at) = summaries.iter().position(|it| it.db == db && it.key == key) {
                self.add_events(&summaries[at], Some(event), is_first, is_last);
                if is_last {
                    summaries.remove(at);
                }
            }
        }
        summaries.iter().for_each(|summary| self.add_events(summary, other, true, true));
    }

    /// Takes those changes out, by key and in the order of the keys' first changes.
    fn summarise(&mut self, position: usize) -> Vec<Summary> {
        let (mut summaries, mut places, mut expired) =
            (Vec::<Summary>::new(), HashMap::new(), None);
        let is_unnamed = |entry: &Entry| matches!(entry.what, What::Unnamed(_));
        let first = self.entries.iter().skip(position).position(is_unnamed);
        for Entry { db, key, what } in
            first.map(|first| self.take_from(position + first)).unwrap_or_default()
        {
            match (what, expired.take()) {
                (What::Unnamed(Change::Expired), _) => {
                    self.add_event(db, &key, Class::EXPIRED, "expired");
                    self.add_change(db, &key, None);
                    expired = Some(key);
                }
                (What::Unnamed(Change::Removed(_)), Some(expired)) if expired == key => {}
                (What::Unnamed(Change::Flushed), _) => self.push(db, key, What::Flushed),
                (What::Unnamed(change), _) => {
                    let place = *places.entry((db, key.clone())).or_insert(summaries.len());
                    summaries.extend((place == summaries.len()).then(|| Summary {
                        db,
                        key,
                        ..Summary::default()
                    }));
                    summaries[place].add(change);
                }
                (what, _) => self.push(db, key, what),
            }
        }
        summaries
    }

    /// A key with several events of its own gets the others before the first and after the last.
    fn add_events(&mut self, summary: &Summary, own: Option<Event>, is_first: bool, is_last: bool) {
        let &Summary { db, ref key, existed, is_gone, .. } = summary;
        let is_read = own.is_some_and(|own| own.class == Class::MISSED);
        let Some(existed) = existed.filter(|&existed| existed || !is_gone) else {
            if is_read && summary.was_missed {
                self.add_event(db, key, Class::MISSED, Event::MISS.name);
            }
            return;
        };
        let role = own.map(|own| own.role);
        let [replaces, arrives] =
            [Role::Replaces, Role::Arrives].map(|it| role == Some(it) && !is_gone);
        let is_overwritten = summary.removed.is_some();
        let is_retyped = is_overwritten && summary.removed != summary.created;
        let own_shows = summary.is_changed
            && !is_read
            && (!is_gone || matches!(role, Some(Role::Takes | Role::Moves)));
        let deadline = summary
            .has_deadline
            .filter(|_| !is_gone && !own.is_some_and(|own| own.implies_deadline));
        let (own_class, own_name) = own.map_or((Class::empty(), ""), |own| (own.class, own.name));
        for (happens, class, name) in [
            (is_first && (!existed || arrives) && own_class != Class::NEW, Class::NEW, "new"),
            (replaces && is_overwritten, Class::OVERWRITTEN, "overwritten"),
            (replaces && is_retyped, Class::TYPE_CHANGED, "type_changed"),
            (own_shows, own_class, own_name),
            (arrives && is_overwritten, Class::OVERWRITTEN, "overwritten"),
            (arrives && is_retyped, Class::TYPE_CHANGED, "type_changed"),
            (is_last && deadline == Some(true), Class::GENERIC, "expire"),
            (is_last && deadline == Some(false), Class::GENERIC, "persist"),
            (is_last && is_gone && role != Some(Role::Moves), Class::GENERIC, "del"),
        ] {
            if happens {
                self.add_event(db, key, class, name);
            }
        }
        if is_last {
            self.add_change(db, key, self.author);
        }
    }

    fn add_event(&mut self, db: Db, key: &Bytes, class: Class, name: &'static str) {
        if self.classes().intersects(class) {
            self.push(db, key.clone(), What::Event(name));
        }
    }

    fn add_change(&mut self, db: Db, key: &Bytes, author: Option<u64>) {
        if self.is_tracking {
            self.push(db, key.clone(), What::Changed(author));
        }
    }
}

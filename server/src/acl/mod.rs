//! Users, and what each may do. This knows commands only as [`Row`]s.
//!
//! The users come in layers. The settings define them. What commands change is kept in the store, and
//! lasts until the settings say something else about that user. `CONFIG SET requirepass` goes on top,
//! until the next start.

mod category;
mod file;
mod log;
mod rules;
mod selector;
mod stored;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

pub use category::{Categories, Row};
pub use log::{Denied, Log, Scene};
pub use rules::RuleError;
pub use selector::{Access, Denial, Need, Selector};
pub use user::User;

use crate::config::Config;

/// The user of a connection that has named none.
pub const DEFAULT: &[u8] = b"default";

type ByName = BTreeMap<Bytes, Arc<User>>;

/// All users at one time.
#[derive(Clone)]
pub struct Users {
    /// The command table.
    pub rows: &'static [Row],
    /// As the settings define them.
    configured: Arc<ByName>,
    /// With the changes that the store has, at `version`.
    changed: ByName,
    version: Option<Bytes>,
    /// The default user with the password of the last `CONFIG SET requirepass`.
    overridden: Option<(Option<String>, Arc<User>)>,
}

impl Users {
    /// The users that the settings define, with their file.
    pub fn configured(config: &Config, rows: &'static [Row]) -> anyhow::Result<Users> {
        let changed = file::define(config, rows)?;
        let configured = Arc::new(changed.clone());
        Ok(Users { rows, configured, changed, version: None, overridden: None })
    }

    /// One user.
    pub fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        match &self.overridden {
            Some((_, default)) if name == DEFAULT => Some(default),
            _ => self.changed.get(name),
        }
    }

    /// The default user, which cannot be removed.
    pub fn default_user(&self) -> &Arc<User> {
        self.get(DEFAULT).expect("there is always a default user")
    }

    /// All, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<User>> {
        self.changed.keys().filter_map(|name| self.get(name))
    }

    /// Whether a connection needs no password.
    pub fn is_open(&self) -> bool {
        self.default_user().accepts_anyone()
    }

    /// The user with this name and password, if it may log in.
    pub fn authenticate(&self, name: &[u8], password: &[u8]) -> Option<Arc<User>> {
        self.get(name).filter(|user| user.accepts(password)).cloned()
    }

    /// Makes `password` the default user's only one.
    pub fn set_default_password(&mut self, password: Option<String>) {
        self.overridden = None;
        let default = self.default_user().with_password(password.as_deref());
        self.overridden = Some((password, Arc::new(default)));
    }
}

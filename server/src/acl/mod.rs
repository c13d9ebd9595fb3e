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
    /// Those settings, which `CONFIG SET` may have changed since.
    settings: Arc<Config>,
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
        Ok(Users {
            rows,
            configured: Arc::new(changed.clone()),
            settings: Arc::new(config.clone()),
            changed,
            version: None,
            overridden: None,
        })
    }

    /// The same with the file as it is now, or `None` if the file defines what it did and there is no
    /// `new_password`. The result lacks the store's changes.
    pub fn reconfigured(&self, new_password: Option<&str>) -> anyhow::Result<Option<Users>> {
        let mut settings = Config::clone(&self.settings);
        settings.password = new_password.map(String::from).or(settings.password);
        let mut users = Users::configured(&settings, self.rows)?;
        let lines = |it: &Users| Vec::from_iter(it.configured.values().map(|user| user.line()));
        let default_line = |it: &Users| it.configured[DEFAULT].line();
        if new_password.is_none() && default_line(&users) == default_line(self) {
            if lines(&users) == lines(self) {
                return Ok(None);
            }
            users.overridden.clone_from(&self.overridden);
        } else if let Some((password @ Some(_), _)) = &self.overridden
            && users.is_open()
        {
            // An edit of the default user's rules must not take its only password away.
            users.set_default_password(password.clone());
        }
        Ok(Some(users))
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

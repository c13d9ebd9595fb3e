//! The changes to users that commands have made, as properties of the store.
//!
//! Each says which definitions in the settings it replaces, by their hashes. It counts only on a node
//! whose settings have one of those, so an operator who edits a user in a file gets what the file says.
//! The members of a group have several while `ACL SAVE` has rewritten the file of one.

use std::sync::Arc;

use forebay_engine::{Error, Result, Txn};

use super::user::hash;
use super::{DEFAULT, User, Users};
use crate::resp::words;
use crate::tuning::USERS_BYTES_MAX;

/// Before a user's name. The value is a line of quoted words: the hashes with commas between them,
/// and then the rules unless the user was removed.
const PREFIX: &[u8] = b"user:";
/// Gets a new random value with each change.
const VERSION: &[u8] = b"users";
const REPLACED_MAX: usize = 16;

impl Users {
    /// These users with the changes that the store has, unless they have them already.
    pub fn refreshed(&self, txn: &mut Txn) -> Result<Option<Users>> {
        let version = txn.property(VERSION)?;
        if version == self.version {
            return Ok(None);
        }
        let mut users = Users { changed: (*self.configured).clone(), version, ..self.clone() };
        let stored = txn.properties(PREFIX)?;
        for item in txn.collect(stored)? {
            let (name, words) = (&item.tag[PREFIX.len()..], words::split(&item.value));
            match words.as_ref().and_then(|words| words.split_first()).ok_or_else(malformed)? {
                (replaced, _) if !self.is_replaced(name, replaced) => {}
                (_, []) => _ = users.changed.remove(name),
                (_, rules) => {
                    let new = User::new(name, self.rows, false).ok_or_else(malformed)?;
                    let user = new.changed(rules.iter().map(Vec::as_slice), self.rows, false);
                    users.changed.insert(new.name, Arc::new(user.map_err(|_| malformed())?));
                }
            }
        }
        if let Some((password, _)) = &self.overridden {
            users.set_default_password(password.clone());
        }
        Ok(Some(users))
    }

    /// Drops the changes that these settings have voided, so that they cannot count again when the
    /// settings are put back. The other members of a group may still need them.
    pub fn drop_voided(&self, txn: &mut Txn) -> Result<()> {
        let stored = txn.properties(PREFIX)?;
        for item in txn.collect(stored)? {
            let replaced = words::split(&item.value).and_then(|words| words.into_iter().next());
            if !self.is_replaced(&item.tag[PREFIX.len()..], &replaced.ok_or_else(malformed)?) {
                txn.remove_property(&item.tag)?;
            }
        }
        Ok(())
    }

    /// Defines a user, or with `None` removes it. `is_shared` says whether the store is a group's.
    pub fn change(
        &mut self,
        txn: &mut Txn,
        name: &[u8],
        user: Option<User>,
        is_shared: bool,
    ) -> Result<()> {
        let key = [PREFIX, name].concat();
        let earlier =
            txn.property(&key)?.filter(|_| is_shared).and_then(|line| words::split(&line));
        let (own, earlier) = (self.hash_of_configured(name), earlier.unwrap_or_default());
        let others = earlier
            .iter()
            .take(1)
            .flat_map(|it| it.split(|&byte| byte == b','))
            .filter(|it| *it != own);
        let mut line =
            Vec::from_iter([&own[..]].into_iter().chain(others).take(REPLACED_MAX)).join(&b',');
        for rule in user.iter().flat_map(User::rules) {
            line.push(b' ');
            words::quote(&rule, &mut line);
        }
        if user.is_none() && !is_shared && !self.configured.contains_key(name) {
            txn.remove_property(&key)?;
        } else if user
            .as_ref()
            .is_some_and(|it| it.bytes() + self.bytes_beside(name) > USERS_BYTES_MAX)
        {
            let refusal =
                format!("the rules of all users may take at most {USERS_BYTES_MAX} bytes");
            return Err(Error::Invalid(refusal.into()));
        } else {
            txn.set_property(&key, (&line).into())?;
        }
        self.overridden.take_if(|_| name == DEFAULT);
        match user {
            Some(user) => self.changed.insert(user.name.clone(), Arc::new(user)),
            None => self.changed.remove(name),
        };
        self.renew_version(txn)
    }

    /// Drops all changes, for users that have just been read from the settings.
    pub fn drop_changes(&mut self, txn: &mut Txn) -> Result<()> {
        txn.remove_properties(PREFIX, u64::MAX).and_then(|_| self.renew_version(txn))
    }

    fn renew_version(&mut self, txn: &mut Txn) -> Result<()> {
        let version = self.version.insert(fastrand::u128(..).to_le_bytes().to_vec().into());
        txn.set_property(VERSION, (&*version).into())
    }

    fn bytes_beside(&self, name: &[u8]) -> usize {
        self.iter().filter(|user| user.name != name).map(|user| user.bytes()).sum()
    }

    fn hash_of_configured(&self, name: &[u8]) -> [u8; 64] {
        hash(&self.configured.get(name).map(|user| user.line()).unwrap_or_default())
    }

    fn is_replaced(&self, name: &[u8], replaced: &[u8]) -> bool {
        let own = self.hash_of_configured(name);
        replaced.split(|&byte| byte == b',').any(|hash| hash == own)
    }
}

fn malformed() -> Error {
    Error::Invalid("a stored user is malformed".into())
}

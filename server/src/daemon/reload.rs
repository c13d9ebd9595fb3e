//! SIGHUP: reads again the files that the settings name. One that is bad leaves the old in force.
//!
//! The users become what a start would make them. Only the password of `CONFIG SET requirepass` outlasts
//! that, until the files say something new about the default user. So a signal that is meant to
//! rotate the log undoes nothing that commands have done.

use std::sync::Arc;

use anyhow::Result;
use forebay_engine::Txn;
use tokio::signal::unix::Signal;

use crate::acl::Users;
use crate::config::{Config, read_password};
use crate::net::{Certificates, Front};
use crate::state::{Shared, Store};
use crate::{log, thread};

#[derive(Clone)]
pub(super) struct Reloader {
    shared: Arc<Shared>,
    front: Front,
    certificates: Certificates,
    /// What `requirepass-file` held when it was last read.
    password: Option<String>,
    /// Whether the users have yet to be defined with that.
    is_password_new: bool,
}

impl Reloader {
    /// It must be made before any client can change the password.
    pub fn new(shared: Arc<Shared>, front: Front, certificates: Certificates) -> Reloader {
        let config = shared.config();
        let password = config.password_file.as_ref().and(config.password.clone());
        Reloader { shared, front, certificates, password, is_password_new: false }
    }

    /// Reloads at each signal, and never ends.
    pub async fn run(mut self, hangup: &mut Signal) -> ! {
        while hangup.recv().await.is_some() {
            // It reads files and waits for the engine's lock.
            let reloader = self.clone();
            match thread::run("forebay-reload", move || reloader.reload()).await {
                Ok(reloader) => self = reloader,
                Err(error) => tracing::error!(%error, "cannot reload"),
            }
        }
        std::future::pending().await
    }

    fn reload(mut self) -> Reloader {
        let config = self.shared.config();
        let outcomes = [
            ("log file", log::open_file(&config)),
            ("certificates", self.certificates.renew(&config)),
            ("password", self.reload_password(&config)),
            ("users", self.reload_users()),
        ];
        for (what, outcome) in outcomes {
            if let Err(error) = outcome {
                tracing::error!("keeping the old {what}: {error:#}");
            }
        }
        tracing::info!("reloaded");
        self
    }

    /// A new password takes effect here, so that a bad `aclfile` does not keep the old one valid.
    fn reload_password(&mut self, config: &Config) -> Result<()> {
        let password = config.password_file.as_deref().map(read_password).transpose()?;
        if password != self.password {
            self.shared.set_password(password.clone());
            (self.password, self.is_password_new) = (password, true);
        }
        Ok(())
    }

    fn reload_users(&mut self) -> Result<()> {
        let new_password = self.password.as_deref().filter(|_| self.is_password_new);
        let Some(users) = self.shared.users().reconfigured(new_password)? else {
            return Ok(());
        };
        self.adopt(users)?;
        self.is_password_new = false;
        self.front.server().inspect(|server| server.close_forbidden_subscribers());
        Ok(())
    }

    /// Puts the store's changes on top of these users, and has them take effect.
    fn adopt(&self, users: Users) -> Result<()> {
        let adopt = |txn: &mut Txn| {
            let users = users.refreshed(txn)?.unwrap_or_else(|| users.clone());
            self.shared.set_users(users, None);
            Ok(())
        };
        match &self.shared.store {
            Store::Single(engine) => {
                engine.transact(|txn| users.drop_voided(txn).and_then(|()| adopt(txn)))?
            }
            // A new member has no store until it has joined.
            store if store.engine().is_none() => self.shared.set_users(users, None),
            Store::Member(member) => member.group.replica().inspect(adopt)?,
        }
        Ok(())
    }
}

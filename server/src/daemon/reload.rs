//! SIGHUP: reads again the files that the settings name. One that is bad leaves the old in force.

use std::sync::Arc;

use anyhow::Result;
use forebay_engine::Txn;
use tokio::signal::unix::Signal;

use crate::acl::Users;
use crate::command::table;
use crate::config::{Config, read_password, read_unmarked};
use crate::log;
use crate::net::Certificates;
use crate::state::{Shared, Store};

pub(super) struct Reloader {
    shared: Arc<Shared>,
    certificates: Certificates,
    /// What the files held when they were last used. The signal that only rotates the log must not
    /// undo what commands have changed since.
    password: Option<String>,
    acl_text: Option<Vec<u8>>,
}

impl Reloader {
    pub fn new(shared: Arc<Shared>, certificates: Certificates) -> Reloader {
        let config = shared.config();
        let password = config.password_file.as_ref().and(config.password.clone());
        // This leaves it to the first signal to find out whether the file has changed.
        Reloader { shared, certificates, password, acl_text: None }
    }

    pub async fn run(mut self, hangup: &mut Signal) {
        while hangup.recv().await.is_some() {
            // It reads files and waits for the engine's lock.
            let reloading = tokio::task::spawn_blocking(move || self.reload());
            let Ok(reloader) = reloading.await else { return };
            self = reloader;
        }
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

    fn reload_password(&mut self, config: &Config) -> Result<()> {
        let password = config.password_file.as_deref().map(read_password).transpose()?;
        if password != self.password {
            self.shared.set_password(password.clone());
            self.password = password;
        }
        Ok(())
    }

    /// As at a start, a change by command lasts until its user's line is edited.
    fn reload_users(&mut self) -> Result<()> {
        let config = self.shared.config();
        let text = config.acl_file.as_deref().map(read_unmarked).transpose()?;
        if text == self.acl_text {
            return Ok(());
        }
        let users = Users::configured(&config, table::acl_rows())?;
        let adopt = |txn: &mut Txn| {
            let users = users.refreshed(txn)?.unwrap_or_else(|| users.clone());
            self.shared.set_users(users, None);
            Ok(())
        };
        match &self.shared.store {
            Store::Single(engine) => {
                engine.transact(|txn| users.drop_voided(txn).and_then(|()| adopt(txn)))?
            }
            Store::Member(member) => member.group.replica().inspect(adopt)?,
        }
        self.acl_text = text;
        Ok(())
    }
}

//! Opens, stops and opens again the engine of one directory, which stays locked throughout.

use std::sync::Arc;

use bytes::Bytes;
use event_listener::Event;

use crate::api::{Engine, incoming};
use crate::checkpoint::Manifest;
use crate::error::{DiskLimit, Error, Result};
use crate::journal::log::{Copies, Log, Outline, Peers, Tip};
use crate::journal::tail;
use crate::options::Options;
use crate::runtime::Environment;
use crate::runtime::carry_over::CarryOver;
use crate::runtime::recovery::{self, Purpose};
use crate::segment::{Directory, Identity};

pub(super) struct Store {
    pub directory: Arc<Directory>,
    environment: Environment,
    peers: Option<Arc<dyn Peers>>,
    /// Outlives each engine, so that whoever waits for the log also sees it replaced.
    pub changed: Arc<Event>,
}

/// A member's engine. Dropping it does not stop it, since the program may hold the engine too.
#[derive(Clone)]
pub(super) struct Running {
    pub engine: Engine,
    pub log: Arc<Log>,
}

impl Store {
    pub fn new(environment: Environment, peers: Option<Arc<dyn Peers>>) -> Self {
        let directory = Arc::new(Directory::new(environment.disk.clone(), environment.seed));
        Self { directory, environment, peers, changed: Arc::default() }
    }

    pub fn has_threads(&self) -> bool {
        self.environment.threads
    }

    fn start(&self, options: &Options, purpose: Purpose) -> Result<Engine> {
        let environment = Environment { seed: self.directory.secret(), ..self.environment.clone() };
        Engine::start(recovery::recover_for(purpose, environment, options.clone())?)
    }

    /// Opens the store as a follower. `None` if it has not got its group's first snapshot yet.
    pub fn follow(&self, options: &Options) -> Result<Option<Running>> {
        self.succeed(CarryOver::default(), options)
    }

    /// The same, after an engine that has had the same files.
    pub fn succeed(&self, carry_over: CarryOver, options: &Options) -> Result<Option<Running>> {
        incoming::complete_install(&self.directory)?;
        if Manifest::read(&self.directory)?.log.is_none() {
            return Ok(None);
        }
        let group = Identity::read(&self.directory)?.and_then(|identity| identity.group);
        let copies = self.peers.clone().zip(group).map(|(peers, group)| Copies { peers, group });
        let engine =
            self.start(options, Purpose::Follow(self.changed.clone(), copies, carry_over))?;
        Ok(engine.runtime.journal().log().cloned().map(|log| Running { engine, log }))
    }

    /// Leaves the store as a single node's, with all of its journal in a checkpoint that is of no
    /// group. Says whether it has any keys.
    pub fn settle(&self, options: &Options) -> Result<bool> {
        let engine = self.start(options, Purpose::Settle)?;
        let has_keys = engine.runtime.state().has_keys();
        engine.close()?;
        let manifest = Manifest::read(&self.directory)?;
        let end = tail::read(&self.directory, manifest.journal_start, |_| Ok(()))?.end;
        let is_settled = manifest.checkpoint_number > 0 && manifest.log.is_none();
        match is_settled && end == manifest.journal_start {
            true => Ok(has_keys),
            false => Err(Error::DiskFull(DiskLimit::Filesystem)),
        }
    }

    /// Makes the checkpoint of a settled store the first entry of a log.
    pub fn begin_log(&self, note: Bytes) -> Result<()> {
        let manifest = Manifest::read(&self.directory)?;
        let tip = Tip::founding(manifest.journal_start, self.environment.clock.unix_ms());
        self.directory.remove_drafts()?;
        Manifest { log: Some(Outline::founding(tip, note)), ..manifest }.publish(&self.directory)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.directory.disk.unlock();
    }
}

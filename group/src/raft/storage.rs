//! openraft's log and vote, on the engine's.
//!
//! A leader's engine writes its entries by itself, so appending them only waits for their sync. Any
//! other change to the log first makes the engine a follower's again, which drops the entries that
//! openraft has not accepted. No other node has seen those, since only accepted ones are sent.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use forebay_engine::Engine;
use forebay_engine::replication::{LogId, Received, Replica};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::accepted::Accepted;
use super::types::{self, Data, Entry, Types, Vote, engine_id, engine_vote, raft_id, raft_vote};
use crate::error::{Error, Result};

pub(crate) struct Storage {
    pub replica: Arc<Replica>,
    accepted: Mutex<Accepted>,
    /// The term in which the engine makes entries. It is held while the role or the log changes.
    led_term: Arc<tokio::sync::Mutex<Option<u64>>>,
    /// Who waits for the sync of which entry, in order.
    unsynced: Mutex<VecDeque<(LogId, IOFlushed<Types>)>>,
    /// The latest term in which the node has begun to vote.
    pub term: watch::Sender<u64>,
    /// The last term whose leader it has heard from, with that leader's ID. openraft tells of it only
    /// after appending, for which a node that has led must first open its store again.
    pub elected: watch::Sender<Option<(u64, u64)>>,
}

impl Storage {
    pub fn new(replica: Replica) -> Self {
        let (accepted, led_term, unsynced, term, elected) = Default::default();
        Self { replica: Arc::new(replica), accepted, led_term, unsynced, term, elected }
    }

    /// Takes the engine's whole log as accepted. A leader that died may not have proposed all of it,
    /// but nobody else can have made entries of its term.
    pub(super) fn load(&self) -> Result<()> {
        let accepted = self.replica.outline().as_ref().map(Accepted::of).transpose()?;
        *self.accepted.lock() = accepted.unwrap_or_default();
        Ok(())
    }

    /// Runs one of the replica's methods that block. In a simulation nothing does, and the order of
    /// events must not depend on a thread.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Replica) -> forebay_engine::Result<T> + Send + 'static,
    ) -> Result<T> {
        if !self.replica.has_threads() {
            return Ok(work(&self.replica)?);
        }
        let replica = self.replica.clone();
        Ok(tokio::task::spawn_blocking(move || work(&replica)).await.map_err(Error::stopped)??)
    }

    /// Tells openraft of each sync, for as long as it is polled.
    pub async fn report_syncs(&self) -> std::convert::Infallible {
        self.replica
            .wait_for(|| {
                self.report_synced();
                None
            })
            .await
    }

    fn report_synced(&self) {
        let mut unsynced = self.unsynced.lock();
        let synced = self.replica.progress().map(|progress| progress.synced);
        while let Some((_, flushed)) = unsynced.pop_front_if(|(id, _)| Some(*id) <= synced) {
            flushed.io_completed(Ok(()));
        }
    }

    /// Waits until all accepted entries are synced. openraft takes the end of a later write as the
    /// end of theirs.
    async fn sync(&self) {
        self.replica
            .wait_for(|| {
                self.report_synced();
                self.unsynced.lock().is_empty().then_some(())
            })
            .await
    }

    /// Lets the engine run transactions after `first`, the entry that began this node's term.
    pub async fn lead(&self, first: LogId) -> Result<Engine> {
        // The lock goes with the call, which runs to its end even if this future is dropped.
        let mut led_term = self.led_term.clone().lock_owned().await;
        self.blocking(move |replica| replica.lead(first).inspect(|_| *led_term = Some(first.term)))
            .await
    }

    /// Ends a pause of the engine. False if it has been replaced since it began to lead.
    pub async fn resume(&self, first: LogId) -> bool {
        let led_term = self.led_term.clone().lock_owned().await;
        let resume = move |replica: &Replica| {
            Ok(*led_term == Some(first.term) && replica.lead(first).is_ok())
        };
        self.blocking(resume).await.unwrap_or(false)
    }

    /// Makes the engine a follower's if the node has voted in a later term than it has led. openraft
    /// has then appended all that it ever will of that term.
    pub async fn step_down_if_outvoted(&self) -> Result<()> {
        let mut led_term = self.led_term.lock().await;
        let voted_term = self.replica.identity().vote.map(|vote| vote.term);
        if voted_term > *led_term { self.step_down(&mut led_term).await } else { Ok(()) }
    }

    async fn step_down(&self, led_term: &mut Option<u64>) -> Result<()> {
        let last = self.accepted.lock().last().filter(|_| led_term.is_some());
        if let Some(last) = last {
            self.follow_from(last, led_term).await?;
        }
        Ok(())
    }

    async fn follow_from(&self, last: LogId, led_term: &mut Option<u64>) -> Result<()> {
        self.sync().await;
        self.blocking(move |replica| replica.follow_from(last)).await?;
        self.accepted.lock().truncate_after(last);
        *led_term = None;
        Ok(())
    }

    async fn append(&self, entries: Vec<Entry>, flushed: IOFlushed<Types>) -> Result<()> {
        let mut led_term = self.led_term.lock().await;
        let (mut received, mut last) = (Vec::new(), LogId::default());
        for Entry { log_id, payload } in entries {
            last = engine_id(log_id);
            if !matches!(payload.data, Some(Data::Own(_))) {
                self.step_down(&mut led_term).await?;
            }
            match payload.data {
                Some(Data::Own(id)) if id == last && *led_term == Some(id.term) => {}
                Some(Data::Own(id)) => {
                    return Err(Error::stopped(format!(
                        "the engine's entry {id} was accepted as {last}"
                    )));
                }
                Some(Data::Received(entry)) => received.push(entry),
                None => {
                    self.replica.append(received.drain(..))?;
                    self.replica.append_blank(last)?;
                }
            }
            self.accepted.lock().push(last, payload.membership);
        }
        if !received.is_empty() {
            self.replica.append(received)?;
        }
        self.unsynced.lock().push_back((last, flushed));
        self.report_synced();
        Ok(())
    }

    /// Drops the store if its log ends before an entry that is committed. openraft must have stopped.
    pub async fn discard(&self, committed: LogId) -> Result<()> {
        let mut led_term = self.led_term.lock().await;
        self.step_down(&mut led_term).await?;
        self.sync().await;
        self.blocking(move |replica| replica.discard_store(committed)).await
    }

    /// Makes the store stand at a snapshot's entry, or beyond it.
    pub(super) async fn install(&self, id: LogId, files: Option<Received>) -> Result<()> {
        let mut led_term = self.led_term.lock().await;
        self.step_down(&mut led_term).await?;
        self.sync().await;
        // openraft then keeps the entries after it, so the engine must too.
        if self.replica.contains(id) {
            self.replica.commit(id);
            return Ok(());
        }
        let files =
            files.ok_or_else(|| Error::stopped(format!("the snapshot at {id} has no files")))?;
        self.blocking(move |replica| replica.install(&files)).await
    }
}

#[derive(Clone)]
pub(super) struct LogStore(pub Arc<Storage>);

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.0.accepted.lock().entries(range))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.replica.identity().vote.map(raft_vote))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let accepted = self.0.accepted.lock();
        let last_purged_log_id = accepted.purged().map(raft_id);
        Ok(LogState { last_purged_log_id, last_log_id: accepted.last().map(raft_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let vote = engine_vote(*vote);
        self.0.term.send_replace(vote.term);
        if vote.has_won {
            self.0.elected.send_replace(Some((vote.term, vote.node)));
        }
        self.0.sync().await;
        self.0.blocking(move |replica| replica.save_vote(vote)).await.map_err(io::Error::other)
    }

    /// This is the earliest word of a commit, so the engine gets it here. It is not stored: after a
    /// start the leader says it again.
    async fn save_committed(&mut self, committed: Option<types::LogId>) -> io::Result<()> {
        committed.into_iter().for_each(|id| self.0.replica.commit(engine_id(id)));
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries = Vec::from_iter(entries);
        self.0.append(entries, flushed).await.map_err(io::Error::other)
    }

    async fn truncate_after(&mut self, last: Option<types::LogId>) -> io::Result<()> {
        let last =
            last.ok_or_else(|| io::Error::other("a group's first entry is always committed"))?;
        let mut led_term = self.0.led_term.lock().await;
        self.0.follow_from(engine_id(last), &mut led_term).await.map_err(io::Error::other)
    }

    async fn purge(&mut self, id: types::LogId) -> io::Result<()> {
        self.0.accepted.lock().purge(engine_id(id));
        Ok(())
    }
}

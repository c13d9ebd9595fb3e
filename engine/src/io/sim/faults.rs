//! Counts the calls on a simulated disk, and decides which of them go wrong.

use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::Arc;
use std::{fmt, io};

use rustix::io::Errno;

/// A kind of call that can be made to fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// A read, a listing, or the opening of an existing file.
    Read,
    /// A change to a file's bytes, length or name.
    Write,
    /// A sync of a file or of the directory.
    Sync,
}

/// How many calls a simulated disk has taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Of [`Operation::Read`].
    pub reads: u64,
    /// Of [`Operation::Write`].
    pub writes: u64,
    /// Of [`Operation::Sync`].
    pub syncs: u64,
    /// The calls that were made to fail, before any loss of power.
    pub failures: u64,
}

impl Counts {
    /// The calls of every kind.
    pub fn total(self) -> u64 {
        self.reads + self.writes + self.syncs
    }

    fn of(&mut self, operation: Operation) -> &mut u64 {
        match operation {
            Operation::Read => &mut self.reads,
            Operation::Write => &mut self.writes,
            Operation::Sync => &mut self.syncs,
        }
    }
}

/// A line of code that syncs, and what it syncs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncSite {
    /// The call.
    pub caller: &'static Location<'static>,
    /// The file's name without its digits, such as `hot-.seg`, or `.` for the directory.
    pub class: String,
}

impl fmt::Display for SyncSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the sync of {} at {}", self.class, self.caller)
    }
}

type SiteFilter = Arc<dyn Fn(&SyncSite) -> bool + Send + Sync>;

#[derive(Default)]
pub(super) struct Faults {
    pub(super) counts: Counts,
    /// The calls that will fail, by their number within their kind.
    failing: Vec<(Operation, u64)>,
    /// The call during which the power goes, by its number within one kind or among all.
    last_call: Option<(Option<Operation>, u64)>,
    pub(super) is_down: bool,
    pub(super) sync_sites: BTreeSet<SyncSite>,
    pub(super) ignored_syncs: Option<SiteFilter>,
    pub(super) on_call: Option<Box<dyn FnMut(Operation) + Send>>,
}

/// What becomes of a call that has begun.
#[derive(PartialEq, Eq)]
pub(super) enum Fate {
    Succeeds,
    Fails,
    LosesPower,
}

impl Fate {
    pub(super) fn result(&self) -> io::Result<()> {
        match self {
            Self::Succeeds => Ok(()),
            Self::Fails => Err(Errno::IO.into()),
            Self::LosesPower => Err(io::Error::other("the simulated disk has lost power")),
        }
    }
}

impl Faults {
    /// What a restart keeps: the syncs that were seen, and those that are ignored.
    pub(super) fn after_restart(&self) -> Self {
        Self {
            sync_sites: self.sync_sites.clone(),
            ignored_syncs: self.ignored_syncs.clone(),
            ..Self::default()
        }
    }

    pub(super) fn fail(&mut self, operation: Operation, after: u64) {
        let number = *self.counts.of(operation) + after;
        self.failing.push((operation, number));
    }

    pub(super) fn lose_power(&mut self, operation: Option<Operation>, after: u64) {
        let total = self.counts.total();
        let so_far = operation.map_or(total, |operation| *self.counts.of(operation));
        self.last_call = Some((operation, so_far + after));
    }

    pub(super) fn cancel(&mut self) {
        self.failing.clear();
        self.last_call = None;
    }

    /// Counts a call. An error means that it does not even begin.
    pub(super) fn begin(&mut self, operation: Operation) -> io::Result<Fate> {
        if self.is_down {
            Fate::LosesPower.result()?;
        }
        if let Some(on_call) = &mut self.on_call {
            on_call(operation);
        }
        let number = *self.counts.of(operation);
        let names = [(None, self.counts.total()), (Some(operation), number)];
        self.is_down = self.last_call.is_some_and(|last| names.contains(&last));
        let fails = (self.failing).contains(&(operation, number));
        *self.counts.of(operation) += 1;
        self.counts.failures += u64::from(fails);
        Ok(match (self.is_down, fails) {
            (true, _) => Fate::LosesPower,
            (false, true) => Fate::Fails,
            (false, false) => Fate::Succeeds,
        })
    }

    /// Notes a sync of `name`, and says whether it takes effect.
    pub(super) fn honours_sync(&mut self, caller: &'static Location<'static>, name: &str) -> bool {
        let class = name.replace(|c: char| c.is_ascii_digit(), "");
        let site = SyncSite { caller, class };
        let ignored = self.ignored_syncs.as_ref().is_some_and(|is| is(&site));
        self.sync_sites.insert(site);
        !ignored
    }
}

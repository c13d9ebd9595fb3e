//! Keeps the daemon answering while a script holds the engine's lock.
//!
//! The script's thread calls [`Busy::begin`], then [`Busy::check`] every so many instructions, then
//! [`Busy::end`]. Other threads read the phase, and may ask for the script to stop.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::resp::Failure;
use crate::tuning;

const QUICK: u8 = 0;
const LONG: u8 = 1;
const OVERDUE: u8 = 2;

/// Why a script must stop. Either way its caller returns `Err`, which rolls the script back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interrupt {
    /// SCRIPT KILL.
    Killed,
    /// The daemon is stopping.
    Shutdown,
}

struct Script {
    started: Instant,
    overdue_after: Duration,
    has_written: bool,
    killed: bool,
}

/// The state of the one script that can be running.
#[derive(Default)]
pub struct Busy {
    phase: AtomicU8,
    script: Mutex<Option<Script>>,
    shutting_down: AtomicBool,
    became_overdue: Notify,
}

impl Busy {
    /// What other clients get while a script is overdue.
    pub const FAILURE: Failure = Failure::line(
        "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
    );

    /// Notes that a script starts, and how long it may run before others get [`Busy::FAILURE`].
    pub fn begin(&self, overdue_after: Duration) {
        *self.script.lock() = Some(Script {
            started: Instant::now(),
            overdue_after,
            has_written: false,
            killed: false,
        });
    }

    /// Notes that the script has called a command that writes, which makes it unkillable.
    pub fn note_write(&self) {
        if let Some(script) = &mut *self.script.lock() {
            script.has_written = true;
        }
    }

    /// Tells the script whether to go on. Once it has run for long, this also moves the other
    /// connections of its thread to a new one.
    pub fn check(&self) -> Result<(), Interrupt> {
        if self.shutting_down.load(Relaxed) {
            return Err(Interrupt::Shutdown);
        }
        let (elapsed, overdue_after) = match &*self.script.lock() {
            None => return Ok(()),
            Some(script) if script.killed => return Err(Interrupt::Killed),
            Some(script) => (script.started.elapsed(), script.overdue_after),
        };
        if elapsed >= tuning::LONG_SCRIPT_TIME.min(overdue_after) {
            let phase = if elapsed >= overdue_after { OVERDUE } else { LONG };
            let previous = self.phase.swap(phase, Relaxed);
            if previous == QUICK {
                leave_runtime();
            }
            if previous != phase && phase == OVERDUE {
                tracing::warn!(?elapsed, "a script is still running; other clients get BUSY");
                self.became_overdue.notify_waiters();
            }
        }
        Ok(())
    }

    /// Notes that the script is over, and says whether SCRIPT KILL was accepted for it.
    pub fn end(&self) -> bool {
        let script = self.script.lock().take();
        self.phase.store(QUICK, Relaxed);
        script.is_some_and(|script| script.killed)
    }

    /// Carries out SCRIPT KILL.
    pub fn kill(&self) -> Result<(), Failure> {
        match &mut *self.script.lock() {
            None => Err(Failure::line("NOTBUSY No scripts in execution right now.")),
            Some(script) if script.has_written => Err(Failure::line(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. \
                 You can either wait the script termination or kill the server in a hard way \
                 using the SHUTDOWN NOSAVE command.",
            )),
            Some(script) => {
                script.killed = true;
                Ok(())
            }
        }
    }

    /// Stops this script and every later one at its next check.
    pub fn interrupt_for_shutdown(&self) {
        self.shutting_down.store(true, Relaxed);
    }

    /// Whether scripts are being stopped for good.
    pub fn is_shutting_down(&self) -> bool {
        self.shutting_down.load(Relaxed)
    }

    /// Whether a script has held the lock too long for a thread to wait on it.
    pub fn is_long(&self) -> bool {
        self.phase.load(Relaxed) != QUICK
    }

    /// Whether other clients get [`Busy::FAILURE`].
    pub fn is_overdue(&self) -> bool {
        self.phase.load(Relaxed) == OVERDUE
    }

    /// Waits until a script is or has become overdue.
    pub async fn until_overdue(&self) {
        let became_overdue = self.became_overdue.notified();
        if !self.is_overdue() {
            became_overdue.await;
        }
    }
}

/// Hands this worker's tasks to another thread. `block_in_place` takes them back if no thread has
/// picked them up by the time that it returns, so this waits inside it until a task has run.
fn leave_runtime() {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else {
        return;
    };
    tokio::task::block_in_place(|| {
        let (sender, receiver) = mpsc::channel::<()>();
        runtime.spawn(async move { drop(sender) });
        _ = receiver.recv();
    });
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_script_on_the_only_worker_can_be_killed_from_that_worker() {
        let busy = Arc::new(Busy::default());
        let script = tokio::spawn(async move {
            let killer = Arc::clone(&busy);
            busy.begin(Duration::ZERO);
            tokio::spawn(async move { killer.kill() });
            std::iter::repeat_with(|| busy.check()).find_map(Result::err)
        });
        assert_eq!(script.await.unwrap(), Some(Interrupt::Killed));
    }

    #[test]
    fn a_script_that_has_written_yields_only_to_shutdown() {
        let busy = Busy::default();
        busy.begin(Duration::MAX);
        busy.note_write();
        assert!(busy.kill().unwrap_err().into_line().starts_with(b"UNKILLABLE"));
        assert_eq!(busy.check(), Ok(()));
        busy.interrupt_for_shutdown();
        assert_eq!(busy.check(), Err(Interrupt::Shutdown));
    }
}

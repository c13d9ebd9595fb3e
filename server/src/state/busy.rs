//! Keeps the daemon answering while a script holds the engine's lock.
//!
//! The script's thread calls [`Busy::begin`], then [`Busy::check`] every so many instructions, then
//! [`Busy::end`]. Other threads read the phase, and may ask for the script to stop.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bytes::Bytes;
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
    is_function: bool,
    request: Vec<Bytes>,
}

fn busy(is_function: bool) -> Failure {
    let command = if is_function { "FUNCTION" } else { "SCRIPT" };
    let line = format!(
        "BUSY Redis is busy running a script. You can only call {command} KILL or SHUTDOWN NOSAVE."
    );
    Failure::Line(line.into())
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
    pub fn failure(&self) -> Failure {
        busy(self.script.lock().as_ref().is_some_and(|script| script.is_function))
    }

    /// The request of the function that is running, if it has run for long, and for how long.
    pub fn running_function(&self) -> Option<(Vec<Bytes>, Duration)> {
        let script = self.script.lock();
        let script =
            script.as_ref().filter(|script| script.is_function && !script.request.is_empty())?;
        Some((script.request.clone(), script.started.elapsed()))
    }

    /// Keeps the request of a script that has run for long.
    pub fn note_request(&self, request: impl FnOnce() -> Vec<Bytes>) {
        if let Some(script) = self.script.lock().as_mut().filter(|it| it.request.is_empty()) {
            script.request = request();
        }
    }

    /// Notes that a script starts, and how long it may run before others get [`Busy::failure`].
    pub fn begin(&self, overdue_after: Duration, is_function: bool) {
        *self.script.lock() = Some(Script {
            started: Instant::now(),
            overdue_after,
            has_written: false,
            killed: false,
            is_function,
            request: Vec::new(),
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

    /// Carries out SCRIPT KILL or FUNCTION KILL, each of which is for its own kind.
    pub fn kill(&self, is_function: bool) -> Result<(), Failure> {
        match &mut *self.script.lock() {
            None => Err(Failure::line("NOTBUSY No scripts in execution right now.")),
            Some(script) if script.has_written => Err(Failure::line(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. \
                 You can either wait the script termination or kill the server in a hard way \
                 using the SHUTDOWN NOSAVE command.",
            )),
            Some(script) if script.is_function != is_function => Err(busy(script.is_function)),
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

    /// Whether other clients get [`Busy::failure`].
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
            busy.begin(Duration::ZERO, false);
            tokio::spawn(async move { killer.kill(false) });
            std::iter::repeat_with(|| busy.check()).find_map(Result::err)
        });
        assert_eq!(script.await.unwrap(), Some(Interrupt::Killed));
    }

    #[test]
    fn a_script_that_has_written_yields_only_to_shutdown() {
        let busy = Busy::default();
        busy.begin(Duration::MAX, false);
        busy.note_write();
        assert!(busy.kill(false).unwrap_err().into_line().starts_with(b"UNKILLABLE"));
        assert_eq!(busy.check(), Ok(()));
        busy.interrupt_for_shutdown();
        assert_eq!(busy.check(), Err(Interrupt::Shutdown));
    }
}

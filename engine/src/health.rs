//! Whether an engine still runs, and the event on which its callers wait.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::OnceLock;
use std::task::Poll;

use event_listener::Event;

use crate::error::{Error, Result};

/// Once it has stopped, nothing more is changed or acknowledged.
#[derive(Default)]
pub(crate) struct Health {
    reason: OnceLock<Error>,
    stopped: Event,
    progress: Event,
}

impl Health {
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.reason.get().map_or(Ok(()), |reason| Err(reason.clone()))
    }

    /// Stops the engine for good. The first reason is the one that callers get.
    pub fn stop(&self, reason: Error) {
        if self.reason.set(reason.clone()).is_ok() && !matches!(reason, Error::Closed) {
            tracing::error!(
                "{reason}; nothing more is acknowledged until the store is opened again"
            );
        }
        self.notify_progress();
        self.stopped.notify(usize::MAX);
    }

    /// Stops the engine if a write or sync has failed. A full disk is only passed on.
    pub fn stop_on_failure<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            if !matches!(error, Error::DiskFull(_)) {
                self.stop(error.clone());
            }
        })
    }

    /// Waits until the engine has stopped, and says why.
    pub async fn stopped(&self) -> Error {
        loop {
            let stopped = self.stopped.listen();
            if let Err(reason) = self.check() {
                return reason;
            }
            stopped.await;
        }
    }

    /// Waits for `event`, or for the engine to stop, after which it may never come.
    pub async fn unless_stopped(&self, event: impl Future<Output = ()>) {
        let (mut event, mut stopped) = (pin!(event), pin!(self.stopped()));
        poll_fn(|cx| match event.as_mut().poll(cx) {
            Poll::Pending => stopped.as_mut().poll(cx).map(drop),
            ready => ready,
        })
        .await
    }

    /// Has all who are in [`Health::wait_until`] look at their conditions again.
    pub fn notify_progress(&self) {
        self.progress.notify(usize::MAX);
    }

    /// Waits for a condition, or fails if the engine stops first. All waiting for background work
    /// goes through here, so that no caller is left waiting for a thread that has gone.
    pub async fn wait_until(&self, is_met: impl Fn() -> bool) -> Result<()> {
        while !is_met() {
            self.check()?;
            event_listener::listener!(self.progress => progress);
            if !is_met() && self.check().is_ok() {
                progress.await;
            }
        }
        Ok(())
    }
}

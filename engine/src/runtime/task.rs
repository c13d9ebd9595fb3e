//! Runs a task off the lock, each of its steps as a transaction.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Caller, Runtime};
use crate::error::{Error, Result};
use crate::tuning::task::STEPS_PER_SYNC;
use crate::txn::{Driver, Finished, StepFuture, Store, Work};
use crate::yielding::yield_to_clients;

struct Transactions {
    runtime: Arc<Runtime>,
    caller: Caller,
    steps: u32,
}

impl Driver for Transactions {
    fn run<'a>(
        &'a mut self,
        step: &'a mut (dyn FnMut(&mut Store) -> Result<()> + Send),
    ) -> StepFuture<'a> {
        Box::pin(async move {
            let Self { runtime, caller, steps } = self;
            yield_to_clients();
            let (outcome, ticket) = runtime.run(*caller, |txn| txn.operation(&mut *step)).await;
            // Nobody is shown what a step did, so it waits only to keep the journal's buffer small
            // and to let the background work keep up.
            *steps += 1;
            if steps.is_multiple_of(STEPS_PER_SYNC) {
                runtime.make_room_in_memory(0, *caller).await;
            }
            if steps.is_multiple_of(STEPS_PER_SYNC) || runtime.is_congested.load(Ordering::Relaxed)
            {
                runtime.durable(ticket, *caller).await?;
            }
            outcome
        })
    }
}

impl Runtime {
    /// An async caller gets a thread for it, so that its executor is not held up. Those threads are few.
    pub(super) async fn run_task(self: &Arc<Self>, work: Work, caller: Caller) -> Finished {
        let start = |runtime, caller| work(Box::new(Transactions { runtime, caller, steps: 0 }));
        if caller == Caller::Blocking || !self.threads {
            return start(self.clone(), caller).await;
        }
        let turn = self.task_turns.acquire_arc().await;
        let (runtime, (sender, receiver)) = (self.clone(), oneshot::async_channel());
        let spawned = std::thread::Builder::new().name("forebay-task".into()).spawn(move || {
            let _guards = (turn, runtime.fetcher.abort_on_panic());
            _ = sender.send(runtime.block_on(start(runtime.clone(), Caller::Blocking)));
        });
        match spawned {
            Ok(_) => receiver.await.unwrap_or_else(|_| Error::Panicked.into()),
            Err(cause) => Error::invalid(format!("cannot start a thread: {cause}")).into(),
        }
    }
}

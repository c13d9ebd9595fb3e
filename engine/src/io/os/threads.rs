//! Background reads on threads that block, for where io_uring is forbidden.
//!
//! A batch wakes one worker, and each worker that leaves work behind wakes or starts the next.
//! The submitter therefore pays for one wake-up however large the batch is.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{io, mem};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::buffers::Buffers;
use super::{Backend, Reader, Request};

/// The most reads in flight.
const WORKERS_MAX: usize = 32;

#[derive(Default)]
pub(super) struct Threads(Arc<Pool>);

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    work: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Request>,
    buffers: Buffers,
    workers: Vec<JoinHandle<()>>,
    closed: bool,
}

impl Pool {
    /// Wakes or starts a worker, if there is something that it could do.
    fn recruit(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        if !state.buffers.can_admit(&state.queue)
            || self.work.notify_one()
            || state.workers.len() == WORKERS_MAX
            || state.closed
        {
            return Ok(());
        }
        let pool = Arc::clone(self);
        let builder = thread::Builder::new().name("forebay-read".into());
        state.workers.push(builder.spawn(move || pool.serve())?);
        Ok(())
    }

    fn serve(self: Arc<Self>) {
        let mut guard = self.state.lock();
        loop {
            let state = &mut *guard;
            if let Some((request, mut buffer)) = state.buffers.admit(&mut state.queue) {
                // Without another worker, this one gets to the rest.
                let _ = self.recruit(state);
                MutexGuard::unlocked(&mut guard, || request.run(&mut buffer));
                guard.buffers.give_back(buffer);
            } else if state.closed {
                // Whatever is still queued waits for a buffer, and its holder will go on.
                return;
            } else {
                self.work.wait(&mut guard);
            }
        }
    }
}

impl Reader for Threads {
    fn backend(&self) -> Backend {
        Backend::Threads
    }

    fn submit(&self, requests: Vec<Request>) {
        let mut state = self.0.state.lock();
        state.queue.extend(requests);
        if let Err(error) = self.0.recruit(&mut state)
            && state.workers.is_empty()
        {
            let stranded = mem::take(&mut state.queue);
            drop(state);
            for request in stranded {
                let message = format!("cannot start a thread to read with: {error}");
                request.finish(Err(io::Error::new(error.kind(), message)));
            }
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let workers = {
            let mut state = self.0.state.lock();
            state.closed = true;
            mem::take(&mut state.workers)
        };
        self.0.work.notify_all();
        super::join_readers(workers);
    }
}

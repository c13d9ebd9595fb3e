//! The budget for what all connections hold of requests and replies.
//!
//! Invariant: each direction's total is the sum of its live [`Reservation`]s. Nothing else can
//! change it, and a reservation gives its bytes back when it is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use forebay_engine::Engine;

use crate::tuning;

/// The two kinds of buffer. Each has the whole limit to itself.
#[derive(Debug, Clone, Copy)]
pub enum Direction {
    /// Requests that have not run.
    Input,
    /// Replies and messages that have not been sent.
    Output,
}

#[derive(Default)]
struct Account {
    used_bytes: AtomicUsize,
    /// Whether some reservation has the overdraft.
    is_overdraft_taken: AtomicBool,
}

/// The limit on clients' buffers, and their use. A reservation never fails: it records memory that
/// is held already, and connections slow down when they see that the limit is exceeded.
#[derive(Default)]
pub struct BufferBudget {
    limit_bytes: AtomicUsize,
    accounts: [Account; 2],
    /// How much input the engine has made room for.
    fitted_bytes: AtomicUsize,
    /// Held while it makes more.
    fitting: tokio::sync::Mutex<()>,
    /// Held by the first of those who wait to take a snapshot.
    snapshot_line: tokio::sync::Mutex<()>,
}

impl BufferBudget {
    /// A budget of which nothing is used.
    pub fn new(limit_bytes: usize) -> Arc<BufferBudget> {
        Arc::new(BufferBudget { limit_bytes: limit_bytes.into(), ..BufferBudget::default() })
    }

    /// What all connections together should hold at most in each direction.
    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes.load(Relaxed)
    }

    /// Follows a change of `maxmemory`.
    pub(super) fn set_limit_bytes(&self, limit_bytes: usize) {
        self.limit_bytes.store(limit_bytes, Relaxed);
    }

    /// What all connections hold.
    pub fn used_bytes(&self, direction: Direction) -> usize {
        self.account(direction).used_bytes.load(Relaxed)
    }

    /// Whether they hold more than the limit.
    pub fn is_exceeded(&self, direction: Direction) -> bool {
        self.used_bytes(direction) > self.limit_bytes()
    }

    /// Whether `bytes` more should go to the spooler, which leaves half of the limit to those who
    /// hold little.
    pub fn is_short_for(&self, direction: Direction, bytes: usize) -> bool {
        self.used_bytes(direction) + bytes > self.limit_bytes() / 2
    }

    /// How much output a connection may add before it sends.
    pub fn batch_output_bytes(&self) -> usize {
        let (used, limit) = (self.used_bytes(Direction::Output), self.limit_bytes());
        if used > limit {
            return tuning::LEAST_BATCH_OUTPUT_BYTES;
        }
        ((limit / 2).saturating_sub(used) / tuning::BATCH_ROOM_DIVISOR)
            .clamp(tuning::SMALL_BATCH_OUTPUT_BYTES, tuning::BATCH_OUTPUT_BYTES)
    }

    /// Whether one more reply may keep a snapshot until it has been sent.
    pub fn has_room_for_snapshot(&self) -> bool {
        self.used_bytes(Direction::Output) < tuning::SNAPSHOT_OVERCOUNT * self.limit_bytes()
    }

    /// Waits in line for that. The others are read to their ends, or closed once they have stalled.
    pub async fn wait_for_snapshot(&self) {
        let _turn = self.snapshot_line.lock().await;
        // The one before must take its room first, or the whole line would run at once.
        tokio::task::yield_now().await;
        while !self.has_room_for_snapshot() {
            tokio::time::sleep(tuning::READ_BACKOFF).await;
        }
    }

    /// Whether input, with `growth` more, is beyond what the engine can be left to notice by itself.
    pub fn outgrows_room(&self, growth: usize) -> bool {
        let fitted_bytes = self.fitted_bytes.load(Relaxed);
        self.used_bytes(Direction::Input) + growth > fitted_bytes + tuning::MEMORY_STEP_BYTES
    }

    /// Has the engine make room for the present input and `growth` more, unless another connection
    /// does so first.
    pub async fn fit_input(&self, engine: &Engine, growth: usize) {
        let _turn = self.fitting.lock().await;
        if self.outgrows_room(growth) {
            let used_bytes = self.used_bytes(Direction::Input);
            engine.announce_memory(growth + tuning::MEMORY_STEP_BYTES).await;
            let used_bytes = used_bytes.min(self.used_bytes(Direction::Input));
            self.fitted_bytes.store(used_bytes + growth, Relaxed);
        }
    }

    /// Notes that the engine is taking back the room that input no longer uses.
    pub(super) fn forget_room(&self) {
        self.fitted_bytes.fetch_min(self.used_bytes(Direction::Input), Relaxed);
    }

    /// An empty reservation for one connection.
    pub fn reserve(self: &Arc<Self>, direction: Direction) -> Reservation {
        Reservation { budget: Arc::clone(self), direction, bytes: 0, has_overdraft: false }
    }

    fn account(&self, direction: Direction) -> &Account {
        &self.accounts[direction as usize]
    }
}

/// One connection's share of the [`BufferBudget`] in one direction.
pub struct Reservation {
    budget: Arc<BufferBudget>,
    direction: Direction,
    bytes: usize,
    has_overdraft: bool,
}

impl Reservation {
    /// The size that was last given, rounded down to a whole step.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Records what the connection holds now.
    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        let bytes = match self.direction {
            Direction::Input => bytes - bytes % tuning::INPUT_STEP_BYTES,
            Direction::Output => bytes - bytes % tuning::OUTPUT_STEP_BYTES,
        };
        let (before, budget) = (std::mem::replace(&mut self.bytes, bytes), &self.budget);
        if bytes != before {
            budget
                .account(self.direction)
                .used_bytes
                .fetch_add(bytes.wrapping_sub(before), Relaxed);
            // A large request's values stay until they are written, so the next cannot have its room.
            if before > bytes + budget.limit_bytes() / tuning::LARGE_REQUEST_DIVISOR {
                budget.forget_room();
            }
        }
        // When most of the memory is freed, the request that needed the overdraft has run.
        if bytes <= before / 2 {
            self.release_overdraft();
        }
    }

    /// Whether this is the one reservation that may grow while the limit is exceeded.
    pub fn has_overdraft(&self) -> bool {
        self.has_overdraft
    }

    /// Takes the overdraft unless another reservation has it. If all connections stopped at the
    /// limit, none could finish its request and free memory; so they finish one at a time.
    pub fn try_overdraft(&mut self) {
        let is_taken = &self.budget.account(self.direction).is_overdraft_taken;
        self.has_overdraft = self.has_overdraft || !is_taken.swap(true, Relaxed);
    }

    /// Waits for the overdraft and adds `bytes`, which a command needs beside its request. So those
    /// who need much memory take turns with each other and with large requests. `before_wait` must
    /// release whatever the one whose turn it is might need.
    pub async fn take_turn(&mut self, bytes: usize, mut before_wait: impl FnMut()) {
        let (started, limit) = (Instant::now(), self.budget.limit_bytes());
        while started.elapsed() < tuning::MEMORY_TURN_TIME {
            // A script may need three times the limit, which leaves nothing for others' requests.
            let used = self.budget.used_bytes(self.direction);
            if used + bytes <= 3 * limit || used - self.bytes <= limit / 4 {
                self.try_overdraft();
                if self.has_overdraft {
                    break;
                }
            }
            before_wait();
            tokio::time::sleep(tuning::READ_BACKOFF).await;
        }
        self.resize(self.bytes + bytes);
    }

    /// Lets another reservation take the overdraft, if this one has it.
    pub fn release_overdraft(&mut self) {
        if std::mem::take(&mut self.has_overdraft) {
            self.budget.account(self.direction).is_overdraft_taken.store(false, Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    #[test]
    fn a_dropped_reservation_gives_back_its_bytes_and_the_overdraft() {
        let budget = BufferBudget::new(MB);
        let [mut first, mut second] = [(); 2].map(|()| budget.reserve(Direction::Input));
        for reservation in [&mut first, &mut second] {
            reservation.resize(MB + 1);
            reservation.try_overdraft();
        }
        assert_eq!((first.has_overdraft(), second.has_overdraft()), (true, false));
        assert_eq!(budget.used_bytes(Direction::Input), 2 * MB);
        assert_eq!(budget.used_bytes(Direction::Output), 0);

        drop(first);
        second.try_overdraft();
        assert!(second.has_overdraft());
        assert_eq!(budget.used_bytes(Direction::Input), MB);
    }
}

//! Background reads through io_uring.
//!
//! One thread owns the ring, submits every read and runs every callback. A buffer and its file
//! stay in their slot until the kernel has completed that read, and the thread ends only when no
//! slot is taken.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use io_uring::types::Fd;
use io_uring::{IoUring, Probe, opcode, squeue};
use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Errno, retry_on_intr};

use super::buffers::Buffers;
use super::{Backend, Reader, Request};
use crate::io::AlignedBuf;

/// Every slot and the doorbell have at most one entry each, so neither queue can overflow.
const RING_ENTRIES: u32 = 128;
const SLOTS: usize = RING_ENTRIES as usize - 1;
const DOORBELL: u64 = u64::MAX;

/// Callbacks decompress, so new reads go to the device after this many and overlap the rest.
const CALLBACKS_PER_TURN: usize = 16;

/// The most threads that the kernel may start for reads that would block.
const KERNEL_WORKERS_MAX: u32 = 16;

pub(super) struct Ring {
    mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<()>>,
}

struct Mailbox {
    inbox: Mutex<Inbox>,
    /// Wakes a driver that waits in the ring.
    doorbell: OwnedFd,
    /// Wakes one that has no read under way. In the ring, the kernel would count its core as
    /// waiting for I/O.
    posted: Condvar,
}

#[derive(Default)]
struct Inbox {
    requests: VecDeque<Request>,
    /// Whether the driver would miss a new request without the doorbell.
    asleep: bool,
    closed: bool,
}

impl Mailbox {
    fn post(&self, change: impl FnOnce(&mut Inbox)) {
        let mut inbox = self.inbox.lock();
        change(&mut inbox);
        let asleep = mem::take(&mut inbox.asleep);
        drop(inbox);
        self.posted.notify_one();
        if asleep {
            self.ring_doorbell();
        }
    }

    fn wait_for_post(&self) {
        let is_empty = |inbox: &mut Inbox| inbox.requests.is_empty() && !inbox.closed;
        self.posted.wait_while(&mut self.inbox.lock(), is_empty);
    }

    fn ring_doorbell(&self) {
        // Adding to an eventfd fails only when its counter is full, and then it is ringing.
        let _ = retry_on_intr(|| rustix::io::write(&self.doorbell, &1u64.to_ne_bytes()));
    }
}

impl Ring {
    pub(super) fn start() -> io::Result<Self> {
        let mailbox = Arc::new(Mailbox {
            inbox: Mutex::default(),
            doorbell: eventfd(0, EventfdFlags::CLOEXEC)?,
            posted: Condvar::new(),
        });
        let (report, outcome) = mpsc::channel();
        let shared = Arc::clone(&mailbox);
        // A ring with a single issuer belongs to the thread that sets it up.
        let run = move || match Driver::new(shared) {
            Ok(driver) => {
                let _ = report.send(Ok(()));
                driver.run();
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new().name("forebay-ring".into()).spawn(run)?;
        outcome.recv().map_err(io::Error::other)??;
        Ok(Self { mailbox, thread: Some(thread) })
    }
}

impl Reader for Ring {
    fn backend(&self) -> Backend {
        Backend::IoUring
    }

    fn submit(&self, requests: Vec<Request>) {
        self.mailbox.post(|inbox| inbox.requests.extend(requests));
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.mailbox.post(|inbox| inbox.closed = true);
        super::join_readers(self.thread.take().into_iter().collect());
    }
}

struct Driver {
    ring: IoUring,
    mailbox: Arc<Mailbox>,
    /// Requests that wait for a slot or a buffer, oldest first.
    backlog: VecDeque<Request>,
    buffers: Buffers,
    slots: Vec<Option<(Request, AlignedBuf)>>,
    free_slots: Vec<usize>,
    /// Where the kernel puts the doorbell's counter. Taken while it is being read.
    counter: Box<[u8]>,
    listening: bool,
}

impl Driver {
    fn new(mailbox: Arc<Mailbox>) -> io::Result<Self> {
        // Deferred completions save an interrupt each, and need Linux 6.1.
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .build(RING_ENTRIES)
            .or_else(|_| IoUring::new(RING_ENTRIES))?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Read::CODE) {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "this kernel's io_uring cannot read files",
            ));
        }
        // Before Linux 5.15 the slots are the only bound.
        let _ = (ring.submitter()).register_iowq_max_workers(&mut [KERNEL_WORKERS_MAX, 0]);
        let mut driver = Self {
            ring,
            mailbox,
            backlog: VecDeque::new(),
            buffers: Buffers::default(),
            slots: (0..SLOTS).map(|_| None).collect(),
            free_slots: (0..SLOTS).collect(),
            counter: Box::new([0; 8]),
            listening: false,
        };
        // A sandbox may allow the setup and still refuse to run anything.
        driver.listen();
        driver.hang_up()?;
        Ok(driver)
    }

    fn run(mut self) {
        let served = catch_unwind(AssertUnwindSafe(|| self.serve()));
        if let Err(error) = served.unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
        {
            tracing::error!("io_uring failed, so reads now run one at a time: {error}");
            self.serve_without_ring(&error);
        }
    }

    fn serve(&mut self) -> io::Result<()> {
        loop {
            if self.free_slots.len() == SLOTS && self.backlog.is_empty() {
                self.mailbox.wait_for_post();
            }
            let has_completions = !self.ring.completion().is_empty();
            // With a backlog, a completion is due and nothing new could start before it.
            let closed = self.collect(!has_completions && self.backlog.is_empty());
            self.start_reads();
            if closed && self.free_slots.len() == SLOTS {
                return self.hang_up();
            }
            self.listen();
            if !has_completions {
                self.enter(1)?;
                self.mailbox.inbox.lock().asleep = false;
            } else if !self.ring.submission().is_empty() {
                self.enter(0)?;
            }
            self.reap()?;
        }
    }

    /// Moves new requests to the backlog, and says whether they were the last.
    fn collect(&mut self, asleep: bool) -> bool {
        let mut inbox = self.mailbox.inbox.lock();
        self.backlog.append(&mut inbox.requests);
        inbox.asleep = asleep;
        inbox.closed
    }

    fn start_reads(&mut self) {
        while let Some(&slot) = self.free_slots.last()
            && let Some((request, buffer)) = self.buffers.admit(&mut self.backlog)
        {
            self.free_slots.pop();
            self.read(slot, request, buffer);
        }
    }

    /// Queues the read of what `request` still lacks.
    fn read(&mut self, slot: usize, request: Request, buffer: AlignedBuf) {
        let (offset, range) = request.span.rest();
        let (request, buffer) = self.slots[slot].insert((request, buffer));
        let target = &mut buffer[range];
        let fd = Fd(request.file.raw_fd());
        let entry =
            opcode::Read::new(fd, target.as_mut_ptr(), target.len() as u32).offset(offset).build();
        self.push(&entry.user_data(slot as u64));
    }

    fn listen(&mut self) {
        if !mem::replace(&mut self.listening, true) {
            let fd = Fd(self.mailbox.doorbell.as_raw_fd());
            let entry = opcode::Read::new(fd, self.counter.as_mut_ptr(), 8).build();
            self.push(&entry.user_data(DOORBELL));
        }
    }

    /// Completes the read of the doorbell.
    fn hang_up(&mut self) -> io::Result<()> {
        self.mailbox.ring_doorbell();
        while self.listening {
            self.enter(1)?;
            self.reap()?;
        }
        Ok(())
    }

    #[expect(unsafe_code)]
    fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: the entry points into a slot's buffer or into `counter`, and at the descriptor
        // that the slot or the mailbox holds open. Nothing touches or frees that memory before
        // `reap` has seen the entry's completion; if it never does, `Drop` leaks it.
        let pushed = unsafe { self.ring.submission().push(entry) };
        assert!(pushed.is_ok(), "the ring has an entry for every slot");
    }

    fn enter(&mut self, completions: usize) -> io::Result<()> {
        let Err(error) = self.ring.submit_and_wait(completions) else {
            return Ok(());
        };
        match Errno::from_io_error(&error) {
            // What was not submitted stays queued for the next turn.
            Some(Errno::INTR | Errno::AGAIN | Errno::BUSY) => thread::yield_now(),
            _ => return Err(error),
        }
        Ok(())
    }

    fn reap(&mut self) -> io::Result<()> {
        for _ in 0..CALLBACKS_PER_TURN {
            let Some(entry) = self.ring.completion().next() else {
                break;
            };
            let outcome = match usize::try_from(entry.result()) {
                Ok(count) => Ok(Some(count)),
                Err(_) => match Errno::from_raw_os_error(-entry.result()) {
                    Errno::AGAIN | Errno::INTR => Ok(None),
                    error => Err(error.into()),
                },
            };
            if entry.user_data() == DOORBELL {
                self.listening = false;
                outcome?;
            } else {
                self.complete(entry.user_data() as usize, outcome);
            }
        }
        Ok(())
    }

    /// Takes the count of bytes that arrived, or `None` if the kernel asks for another try.
    fn complete(&mut self, slot: usize, outcome: io::Result<Option<usize>>) {
        let Some((mut request, buffer)) = self.slots[slot].take() else {
            unreachable!("a completion names a slot that is taken");
        };
        if let Ok(Some(count)) = outcome {
            request.span.advance(count);
        }
        if outcome.is_ok() && !request.span.is_complete() {
            return self.read(slot, request, buffer);
        }
        request.finish(outcome.map(|_| &*buffer));
        self.buffers.give_back(buffer);
        self.free_slots.push(slot);
    }

    /// Keeps the promise that every read ends, after the ring has become unusable.
    fn serve_without_ring(&mut self, cause: &io::Error) {
        for (request, buffer) in self.slots.iter_mut().filter_map(Option::take) {
            mem::forget(buffer);
            request.finish(Err(io::Error::other(format!("io_uring failed: {cause}"))));
        }
        loop {
            let closed = self.collect(false);
            if self.backlog.is_empty() {
                if closed {
                    return;
                }
                self.mailbox.wait_for_post();
            }
            for request in self.backlog.drain(..) {
                let mut buffer = AlignedBuf::new(request.span.buffer_bytes());
                request.run(&mut buffer);
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Closing a ring does not stop its reads, so what the kernel may still fill is leaked.
        for in_flight in self.slots.drain(..).flatten() {
            mem::forget(in_flight);
        }
        if self.listening {
            mem::forget(mem::take(&mut self.counter));
        }
    }
}

//! Turns wanted addresses into few, large reads, and hands out what they bring.
//!
//! A read needs no pin: if its segment is recycled meanwhile the record fails its checksum, and
//! nobody asks for that record again.

use std::collections::hash_map::Entry;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use foldhash::{HashMap, HashMapExt};
use parking_lot::Mutex;

use super::budget::ReadBudget;
use super::cache::Cache;
use super::delivery::{Delivery, Outcomes};
use super::direct::Opened;
use super::handles::Handles;
use super::mending::Mended;
use crate::error::{Error, Result};
use crate::health::Health;
use crate::io::{Read, ReadDone};
use crate::segment::format::Segment;
use crate::segment::{Address, Directory, RecordId, SegmentId, SegmentPins, count};
use crate::signal::Signal;
use crate::tuning::read::{GAP_BYTES_MAX, GAP_SLOTS_MAX, READ_BYTES_MAX};
use crate::yielding::yield_to_clients;

pub(crate) struct Fetcher {
    pub directory: Arc<Directory>,
    pub cache: Mutex<Cache>,
    pub handles: Handles,
    pub budget: Arc<ReadBudget>,
    pub pins: SegmentPins,
    /// The engine's. It is here because a panic on a thread that completes reads must stop it.
    pub health: Health,
    /// Set after a panic, when reads may never complete. It changes only under `in_flight`.
    is_aborted: AtomicBool,
    /// Locked before the cache.
    in_flight: Mutex<HashMap<RecordId, Vec<Arc<Delivery>>>>,
    /// Addresses in segments that must be opened first, which blocks.
    unopened: Mutex<Vec<Address>>,
    /// Segments to be opened for those who read them by themselves.
    wanted_open: Mutex<Vec<(SegmentId, Opened)>>,
    /// Damaged records that a peer may supply, which blocks as well.
    pub(super) damaged: Mutex<Vec<(Address, Mended)>>,
    /// Counted as in flight, but not submitted yet.
    postponed: Mutex<Vec<Address>>,
    /// Wakes the thread that calls [`Fetcher::open_segments`]. Without one, callers do it.
    opener: Mutex<Option<Arc<Signal>>>,
}

/// See [`Fetcher::abort_on_panic`].
pub(crate) struct PanicGuard<'a>(Option<&'a Fetcher>);

impl PanicGuard<'_> {
    #[inline]
    pub fn is_unwinding(&self) -> bool {
        self.0.is_some() && std::thread::panicking()
    }
}

impl Drop for PanicGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.filter(|_| self.is_unwinding()).into_iter().for_each(Fetcher::abort);
    }
}

impl Fetcher {
    pub fn new(directory: Arc<Directory>, opener: Option<Arc<Signal>>) -> Self {
        Self::with_pins(directory, opener, SegmentPins::default())
    }

    pub fn with_pins(
        directory: Arc<Directory>,
        opener: Option<Arc<Signal>>,
        pins: SegmentPins,
    ) -> Self {
        Self {
            directory,
            cache: Mutex::new(Cache::new()),
            handles: Handles::new(),
            budget: Arc::default(),
            pins,
            wanted_open: Mutex::default(),
            damaged: Mutex::default(),
            health: Health::default(),
            is_aborted: AtomicBool::new(false),
            in_flight: Mutex::new(HashMap::new()),
            unopened: Mutex::default(),
            postponed: Mutex::default(),
            opener: Mutex::new(opener),
        }
    }

    /// Stops the engine after a panic, and fails every read, now and later: the thread that
    /// panicked may have been the one to complete them.
    pub fn abort(&self) {
        self.health.stop(Error::Panicked);
        let mut in_flight = self.in_flight.lock();
        self.is_aborted.store(true, Ordering::Relaxed);
        let waiting = std::mem::take(&mut *in_flight);
        drop(in_flight);
        self.wanted_open.lock().clear();
        self.damaged.lock().clear();
        for (id, waiting) in waiting {
            waiting.iter().for_each(|delivery| delivery.add(id, Err(Error::Panicked)));
        }
    }

    /// Calls [`Fetcher::abort`] if a panic unwinds past the guard.
    #[inline]
    pub fn abort_on_panic(&self) -> PanicGuard<'_> {
        // A destructor may use the engine while some other panic unwinds.
        PanicGuard((!std::thread::panicking()).then_some(self))
    }

    /// Blocks on a future that waits only for reads. It opens segments itself, since during a
    /// recovery there is no thread for that yet.
    pub fn block_on<F: Future>(self: &Arc<Self>, future: F) -> F::Output {
        crate::blocking::block_on(future, || {
            let has_unopened = !self.unopened.lock().is_empty();
            self.open_segments();
            has_unopened || self.directory.disk.poll()
        })
    }

    pub fn is_in_flight(&self, address: Address) -> bool {
        self.in_flight.lock().contains_key(&address.id())
    }

    /// Waits for a future under the lock, which counts as a blocking read unless it is ready.
    pub fn wait_in_place<F: Future>(self: &Arc<Self>, future: F) -> F::Output {
        let (mut future, mut has_waited) = (std::pin::pin!(future), false);
        let outcome = self.block_on(std::future::poll_fn(|context| {
            let progress = future.as_mut().poll(context);
            has_waited |= progress.is_pending();
            progress
        }));
        count(&self.directory.counters.blocking_reads, has_waited.into());
        outcome
    }

    /// Reads one record on the calling thread, or waits for it if it is being read ahead.
    pub fn read_now(self: &Arc<Self>, address: Address) -> Result<Bytes> {
        self.read_now_by(address, |_| None)
    }

    /// The same, but it first tries the caller's way to get it from its segment.
    pub(super) fn read_now_by(
        self: &Arc<Self>,
        address: Address,
        shortcut: impl FnOnce(&Segment) -> Option<Bytes>,
    ) -> Result<Bytes> {
        count(&self.directory.counters.blocking_reads, 1);
        if self.is_in_flight(address) {
            let delivery = self.request(&mut vec![address], &mut Vec::new());
            // During recovery no thread opens segments yet.
            self.open_segments();
            return self.block_on(delivery.outcomes()).swap_remove(0).1;
        }
        let segment = self.handles.open(&self.directory, address.segment).ok();
        let bytes =
            segment.and_then(|it| shortcut(&it)).map_or_else(|| self.read_uncached(address), Ok)?;
        self.cache.lock().add_fetched(address.id(), bytes.clone(), false);
        Ok(bytes)
    }

    /// Starts bringing `hints` into the cache.
    pub fn prefetch(self: &Arc<Self>, hints: &mut Vec<Address>) {
        if !hints.is_empty() {
            self.request(&mut Vec::new(), hints);
        }
    }

    /// Like [`Fetcher::prefetch`], but the reads wait for [`Fetcher::resume`] or for other reads.
    pub fn postpone(&self, hints: &mut Vec<Address>) {
        if !hints.is_empty() {
            // Locked first, so that whoever finds one of these in flight also finds it here.
            let mut postponed = self.postponed.lock();
            postponed.append(&mut self.register(&mut Vec::new(), hints).1);
        }
    }

    /// Starts the reads that were postponed.
    pub fn resume(self: &Arc<Self>) {
        let postponed = std::mem::take(&mut *self.postponed.lock());
        self.submit(postponed, false);
    }

    /// Starts reading both lists together, and empties them.
    pub(super) fn request(
        self: &Arc<Self>,
        needs: &mut Vec<Address>,
        hints: &mut Vec<Address>,
    ) -> Arc<Delivery> {
        let (delivery, mut missing) = self.register(needs, hints);
        missing.append(&mut self.postponed.lock());
        self.submit(missing, false);
        delivery
    }

    /// Counts both lists as in flight, and returns those addresses that nobody is reading yet.
    fn register(
        &self,
        needs: &mut Vec<Address>,
        hints: &mut Vec<Address>,
    ) -> (Arc<Delivery>, Vec<Address>) {
        count(&self.directory.counters.misses, needs.len() as u64);
        let delivery = Arc::new(Delivery::new(needs.len()));
        let mut missing = Vec::new();
        let mut in_flight = self.in_flight.lock();
        if self.is_aborted.load(Ordering::Relaxed) {
            needs.drain(..).for_each(|address| delivery.add(address.id(), Err(Error::Panicked)));
            hints.clear();
        }
        let mut cache = self.cache.lock();
        for address in needs.drain(..) {
            if let Some(bytes) = cache.get(address.id()) {
                delivery.add(address.id(), Ok(bytes));
                continue;
            }
            let waiting = in_flight.entry(address.id()).or_insert_with(|| {
                missing.push(address);
                Vec::new()
            });
            waiting.push(delivery.clone());
        }
        // A record that is wider than the window would be gone again before it is wanted.
        let bytes_max = cache.window_bytes().max(READ_BYTES_MAX as usize);
        let is_useful = |at: &Address| at.len as usize <= bytes_max && !cache.contains(at.id());
        for address in hints.drain(..).filter(is_useful) {
            if let Entry::Vacant(entry) = in_flight.entry(address.id()) {
                entry.insert(Vec::new());
                missing.push(address);
            }
        }
        (delivery, missing)
    }

    /// Serves the addresses that wait for their segments to be opened.
    pub fn open_segments(self: &Arc<Self>) {
        let addresses = std::mem::take(&mut *self.unopened.lock());
        self.submit(addresses, true);
        let wanted = std::mem::take(&mut *self.wanted_open.lock());
        for (id, opened) in wanted {
            _ = opened.send(self.handles.open(&self.directory, id));
        }
        self.mend_damaged();
    }

    pub(super) fn open_for(self: &Arc<Self>, id: SegmentId, opened: Opened) {
        self.ask_opener(&self.wanted_open, (id, opened));
    }

    /// After a panic the request is dropped, and with it any channel that it was to be answered on.
    pub(super) fn ask_opener<T>(self: &Arc<Self>, requests: &Mutex<Vec<T>>, request: T) {
        let in_flight = self.in_flight.lock();
        if !self.is_aborted.load(Ordering::Relaxed) {
            requests.lock().push(request);
        }
        drop(in_flight);
        self.wake_opener();
    }

    fn wake_opener(self: &Arc<Self>) {
        let opener = self.opener.lock().clone();
        opener.map_or_else(|| self.open_segments(), |opener| opener.raise());
    }

    /// Has callers open segments themselves from now on.
    pub fn open_without_thread(self: &Arc<Self>) {
        *self.opener.lock() = None;
        self.open_segments();
    }

    fn submit(self: &Arc<Self>, mut addresses: Vec<Address>, may_block: bool) {
        addresses.sort_unstable();
        let mut reads = Vec::new();
        for group in addresses.chunk_by(|a, b| a.segment == b.segment) {
            let id = group[0].segment;
            let segment = match may_block {
                true => Some(self.handles.open(&self.directory, id)),
                false => self.handles.get(id).map(Ok),
            };
            match segment {
                Some(Ok(segment)) => self.locate(&segment, group, &mut reads),
                Some(Err(error)) => {
                    self.mend(group[0], &error);
                    self.fail(group, &error)
                }
                None => {
                    self.unopened.lock().extend(group);
                    self.wake_opener();
                }
            }
        }
        self.start(reads);
    }

    pub(super) fn start(&self, reads: Vec<Read>) {
        if !reads.is_empty() {
            count(&self.directory.counters.disk_reads, reads.len() as u64);
            self.directory.disk.submit(reads);
        }
    }

    pub(super) fn on_completion(
        self: &Arc<Self>,
        then: impl FnOnce(&Arc<Self>, io::Result<&[u8]>) + Send + 'static,
    ) -> ReadDone {
        let fetcher = self.clone();
        Box::new(move |read| {
            let _guard = fetcher.abort_on_panic();
            then(&fetcher, read);
        })
    }

    fn fail(&self, addresses: &[Address], error: &Error) {
        self.complete(addresses.iter().map(|at| (at.id(), Err(error.clone()))).collect());
    }

    /// Plans the reads of records in one segment, or first those of its index.
    fn locate(
        self: &Arc<Self>,
        segment: &Arc<Segment>,
        addresses: &[Address],
        reads: &mut Vec<Read>,
    ) {
        for group in addresses.chunk_by(|a, b| b.slot - a.slot <= GAP_SLOTS_MAX) {
            let (first, last) = (group[0].slot, group[group.len() - 1].slot);
            let Some(Range { start, end }) = segment.index_extent(first, last) else {
                self.plan(segment, group, |address| segment.extent(address), reads);
                continue;
            };
            let (segment, group) = (segment.clone(), group.to_vec());
            reads.push(Read {
                file: segment.file.file.clone(),
                offset: start,
                len: (end - start) as usize,
                done: self.on_completion(move |fetcher, read| match read {
                    Ok(index) => {
                        let mut reads = Vec::new();
                        fetcher.plan(
                            &segment,
                            &group,
                            |address| Segment::extent_by(address, first, index),
                            &mut reads,
                        );
                        fetcher.start(reads);
                    }
                    Err(cause) => {
                        fetcher.fail(&group, &segment.file.at(start).failed("read", cause))
                    }
                }),
            });
        }
    }

    /// Joins neighbouring records of one segment into reads.
    fn plan(
        self: &Arc<Self>,
        segment: &Arc<Segment>,
        addresses: &[Address],
        extent: impl Fn(Address) -> Range<u64>,
        reads: &mut Vec<Read>,
    ) {
        let mut extents = addresses.iter().map(|&address| (address, extent(address))).peekable();
        while let Some((address, Range { start, mut end })) = extents.next() {
            let mut records = vec![(address, start)];
            while let Some((address, next)) = extents.next_if(|(_, next)| {
                (end..=end + GAP_BYTES_MAX).contains(&next.start)
                    && next.end - start <= READ_BYTES_MAX
            }) {
                records.push((address, next.start));
                end = next.end;
            }
            count(&self.directory.counters.read_bytes, end - start);
            let segment = segment.clone();
            reads.push(Read {
                file: segment.file.file.clone(),
                offset: start,
                len: (end - start) as usize,
                done: self.on_completion(move |fetcher, read| {
                    let mut outcomes = unpack(&segment, &records, start, read);
                    fetcher.take_damaged(&records, &mut outcomes);
                    fetcher.complete(outcomes)
                }),
            });
        }
    }

    pub(super) fn complete(&self, outcomes: Outcomes) {
        let mut deliveries = Vec::new();
        let mut in_flight = self.in_flight.lock();
        let mut cache = self.cache.lock();
        for (id, outcome) in outcomes {
            let waiting = in_flight.remove(&id).unwrap_or_default();
            if let Ok(bytes) = &outcome {
                cache.add_fetched(id, bytes.clone(), waiting.is_empty());
            }
            deliveries.extend(waiting.into_iter().map(|delivery| (delivery, id, outcome.clone())));
        }
        drop((cache, in_flight));
        for (delivery, id, outcome) in deliveries {
            delivery.add(id, outcome);
        }
    }
}

/// Checks the `records`, each with its offset, in a read that began at `start`.
fn unpack(
    segment: &Segment,
    records: &[(Address, u64)],
    start: u64,
    read: io::Result<&[u8]>,
) -> Outcomes {
    let read = read.map_err(|cause| segment.file.at(start).failed("read", cause));
    let decode = |&(address, offset): &(Address, u64)| {
        // Decompressing a long run of chunks takes as long as several commits.
        if records.len() > 1 && address.segment.is_cold() {
            yield_to_clients();
        }
        let record =
            read.clone().map(|bytes| bytes.get((offset - start) as usize..).unwrap_or_default());
        (address.id(), record.and_then(|record| segment.decode(address, offset, record)))
    };
    records.iter().map(decode).collect()
}

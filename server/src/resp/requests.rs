//! Parsed requests, stored without an allocation per small argument.

use std::io::{self, Read};
use std::ops::{Index, Range};

use bytes::Bytes;
use forebay_engine::Value;

use crate::tuning;

/// Where one argument is: a range of `packed`, or with [`Span::OWN`] as length an index of `own`.
#[derive(Debug, Clone, Copy)]
struct Span {
    start: u32,
    len: u32,
}

impl Span {
    const OWN: u32 = u32::MAX;
}

/// A series of whole requests, and the arguments so far of the next one.
///
/// Callers keep [`Requests::bytes`] under 4 GiB.
#[derive(Debug, Default)]
pub struct Requests {
    packed: Vec<u8>,
    own: Vec<Bytes>,
    own_bytes: usize,
    spans: Vec<Span>,
    /// For each whole request, the index in `spans` just past it.
    ends: Vec<u32>,
}

impl Requests {
    /// The number of whole requests.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there is no whole request.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The memory in use, bookkeeping included.
    pub fn bytes(&self) -> usize {
        self.packed.len() + self.own_bytes + self.spans.len() * size_of::<Span>()
    }

    /// One whole request.
    pub fn get(&self, index: usize) -> Option<Args<'_>> {
        let end = *self.ends.get(index)? as usize;
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous] as usize);
        Some(Args { store: self, spans: &self.spans[start..end] })
    }

    /// No arguments.
    pub fn nothing(&self) -> Args<'_> {
        Args { store: self, spans: &[] }
    }

    /// The whole requests in order.
    pub fn iter(&self) -> impl Iterator<Item = Args<'_>> {
        (0..).map_while(|index| self.get(index))
    }

    /// Adds a copy of an argument to the unfinished request.
    #[inline]
    pub fn push_argument(&mut self, argument: &[u8]) {
        if argument.len() >= tuning::OWN_ARGUMENT_BYTES_MIN {
            return self.push_own(Bytes::copy_from_slice(argument));
        }
        self.spans.push(Span { start: self.packed.len() as u32, len: argument.len() as u32 });
        self.packed.extend_from_slice(argument);
    }

    /// [`Requests::push_argument`] for the next `len` bytes of a reader.
    pub fn read_argument(&mut self, reader: &mut impl Read, len: usize) -> io::Result<()> {
        let mut small = [0; tuning::OWN_ARGUMENT_BYTES_MIN];
        if let Some(argument) = small.get_mut(..len) {
            return reader.read_exact(argument).map(|()| self.push_argument(argument));
        }
        let mut own = vec![0; len];
        reader.read_exact(&mut own).map(|()| self.push_own(own.into()))
    }

    /// Adds an argument that has an allocation to itself.
    pub fn push_own(&mut self, argument: Bytes) {
        self.spans.push(Span { start: self.own.len() as u32, len: Span::OWN });
        self.own_bytes += argument.len() + size_of::<Bytes>();
        self.own.push(argument);
    }

    /// Makes a whole request of the arguments added since the last one.
    pub fn end_request(&mut self) {
        self.ends.push(self.spans.len() as u32);
    }

    /// Adds a whole request. Its large arguments are shared, not copied.
    pub fn push(&mut self, args: Args) {
        self.extend(args);
        self.end_request();
    }

    /// Forgets every request and keeps the buffers.
    pub fn clear(&mut self) {
        self.packed.clear();
        self.own.clear();
        self.own_bytes = 0;
        self.spans.clear();
        self.ends.clear();
    }

    /// Makes room for what typically comes of `wire_bytes`, to spare the first few doublings.
    pub(super) fn reserve(&mut self, wire_bytes: usize) {
        let bytes = wire_bytes.min(8 * 1024);
        self.packed.reserve(bytes);
        self.spans.reserve(bytes / 12);
        self.ends.reserve(bytes / 32);
    }

    /// Moves the whole requests out, leaving the unfinished one.
    pub(super) fn take_whole(&mut self) -> Requests {
        let whole = std::mem::take(self);
        let end = whole.ends.last().map_or(0, |&end| end as usize);
        self.extend(Args { store: &whole, spans: &whole.spans[end..] });
        whole
    }

    fn extend(&mut self, args: Args) {
        for index in 0..args.len() {
            match args.own(index) {
                Some(own) => self.push_own(own.clone()),
                None => self.push_argument(args.at(index)),
            }
        }
    }
}

/// The arguments of one request, the command's name first. Indexing past the end panics.
#[derive(Debug, Clone, Copy)]
pub struct Args<'a> {
    store: &'a Requests,
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    /// The number of arguments.
    pub fn len(self) -> usize {
        self.spans.len()
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.spans.is_empty()
    }

    /// Like indexing, but the result outlives this view.
    #[inline]
    pub fn at(self, index: usize) -> &'a [u8] {
        let Span { start, len } = self.spans[index];
        match len {
            Span::OWN => &self.store.own[start as usize],
            _ => &self.store.packed[start as usize..][..len as usize],
        }
    }

    /// One argument, if there are that many.
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        (index < self.len()).then(|| self.at(index))
    }

    /// An argument for the engine to store, which it need not copy if it is large.
    #[inline]
    pub fn value(self, index: usize) -> Value<'a> {
        self.own(index).map_or_else(|| self.at(index).into(), Value::from)
    }

    /// An argument to keep or to reply with.
    pub fn bytes(self, index: usize) -> Bytes {
        self.own(index).cloned().unwrap_or_else(|| Bytes::copy_from_slice(self.at(index)))
    }

    /// The arguments from `start` on.
    pub fn skip(self, start: usize) -> Args<'a> {
        self.slice(start..self.len())
    }

    /// A range of the arguments.
    pub fn slice(self, range: Range<usize>) -> Args<'a> {
        Args { store: self.store, spans: &self.spans[range] }
    }

    /// Each argument in order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> + DoubleEndedIterator + Clone {
        (0..self.len()).map(move |index| self.at(index))
    }

    /// Each argument as [`Args::value`] gives it.
    pub fn values(self) -> impl ExactSizeIterator<Item = Value<'a>> + Clone {
        (0..self.len()).map(move |index| self.value(index))
    }

    /// Whole groups of `size` arguments, such as fields with their values.
    pub fn chunks(self, size: usize) -> impl ExactSizeIterator<Item = Args<'a>> + Clone {
        self.spans.chunks_exact(size).map(move |spans| Args { store: self.store, spans })
    }

    fn own(self, index: usize) -> Option<&'a Bytes> {
        let span = self.spans[index];
        (span.len == Span::OWN).then(|| &self.store.own[span.start as usize])
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        self.at(index)
    }
}

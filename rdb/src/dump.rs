//! Makes a `DUMP` payload from a snapshot of a key, off the lock and a part at a time.
//!
//! A reply begins with its length, so the key is encoded twice: to be measured, and to be sent.

use bytes::Bytes;
use forebay_engine::{
    Db, End, Entries, Error, Item, Kind, Payload, Reference, Result, StreamId, Txn,
};

use crate::unload::{emit_item, items_of};
use crate::{Concessions, Event, Key, Target, Writer};

/// The payload of a key as it was when [`Dump::new`] was called. Its form is the oldest that holds
/// the value exactly, so that as many servers as possible take it.
pub struct Dump {
    /// For each form that may be chosen, the oldest last: one to send and one to measure.
    encoders: Vec<Encoder>,
    measured_bytes: usize,
}

/// What comes of [`Dump::step`], in this order.
#[derive(Debug)]
pub enum DumpStep {
    /// Nothing yet.
    Measuring,
    /// The length of the payload.
    Length(usize),
    /// The next part of it.
    Part(Bytes),
    /// It is complete.
    End,
}

struct Encoder {
    kind: Kind,
    items: Entries,
    /// A value of which a part has been encoded.
    large: Option<Box<Reference>>,
    /// All of a stream but its entries, which is encoded under the lock.
    stream_state: Option<Bytes>,
    /// `None` once the payload is complete.
    writer: Option<Writer<Vec<u8>>>,
    is_exact: bool,
}

/// A writer into memory fails only for events that contradict each other.
fn invalid(error: std::io::Error) -> Error {
    Error::Invalid(error.to_string().into())
}

impl Dump {
    /// Takes the snapshot, if the key exists.
    pub fn new(txn: &mut Txn, db: Db, name: &[u8]) -> Result<Option<Self>> {
        let Some(kind) = txn.kind(db, name)? else {
            return Ok(None);
        };
        let mut encoders = Vec::new();
        for target in [Target::Redis8_8, Target::Redis7_2] {
            let stream_state = match kind {
                Kind::Stream => stream_state(txn, db, name, target)?,
                _ => None,
            };
            // Only a stream has a newer form, and its older one is passed over if it is not exact.
            if stream_state.is_some() || kind != Kind::Stream && target == Target::Redis7_2 {
                for _ in 0..2 {
                    encoders.push(Encoder::new(txn, db, name, kind, target, stream_state.clone())?);
                }
            }
        }
        Ok(Some(Self { encoders, measured_bytes: 0 }))
    }

    /// The whole payload, if it is small and none of it is on disk.
    pub fn at_hand(&mut self) -> Result<Option<Bytes>> {
        let is_at_hand = |it: &Encoder| it.large.is_none() && !it.items.is_snapshot();
        if !self.encoders.iter().all(is_at_hand) {
            return Ok(None);
        }
        while let Some(mut encoder) = self.encoders.pop() {
            let payload = encoder.encode_ready()?;
            if encoder.is_exact || self.encoders.is_empty() {
                return Ok(Some(payload));
            }
        }
        Ok(None)
    }

    /// Whether [`DumpStep::Length`] has been given.
    pub fn is_measured(&self) -> bool {
        self.encoders.len() == 1
    }

    /// Works through about `bytes_max` more of the key.
    pub async fn step(&mut self, bytes_max: usize) -> Result<DumpStep> {
        let is_measured = self.is_measured();
        let Some(encoder) = self.encoders.last_mut() else { return Ok(DumpStep::End) };
        match (encoder.next(bytes_max).await?, encoder.is_exact) {
            (part, _) if is_measured => return Ok(part.map_or(DumpStep::End, DumpStep::Part)),
            (Some(part), _) => self.measured_bytes += part.len(),
            (None, false) if self.encoders.len() > 2 => {
                self.encoders.truncate(self.encoders.len() - 2);
                self.measured_bytes = 0;
            }
            (None, _) => {
                self.encoders = vec![self.encoders.swap_remove(self.encoders.len() - 2)];
                return Ok(DumpStep::Length(self.measured_bytes));
            }
        }
        Ok(DumpStep::Measuring)
    }
}

/// `None` if `target` is not the newest and cannot hold it.
fn stream_state(txn: &mut Txn, db: Db, name: &[u8], target: Target) -> Result<Option<Bytes>> {
    let allowance = txn.allowance();
    let mut stream = txn.stream_or_create(db, name)?;
    let first_id = stream.outermost(End::Left)?.map(|entry| entry.id);
    let mut writer = Writer::stream_state(target, stream.len(), first_id);
    stream.export_state(|piece| {
        allowance.check(writer.written_bytes())?;
        writer.write(Event::Stream(piece)).map_err(invalid)
    })?;
    writer.write(Event::End).map_err(invalid)?;
    Ok((writer.concessions() == Concessions::default()).then(|| writer.take().into()))
}

impl Encoder {
    fn new(
        txn: &mut Txn,
        db: Db,
        name: &[u8],
        kind: Kind,
        target: Target,
        stream_state: Option<Bytes>,
    ) -> Result<Self> {
        let (mut large, mut bytes) = (None, 0);
        let items = match kind {
            Kind::Stream => {
                let mut stream = txn.stream_or_create(db, name)?;
                bytes = stream.info()?.bytes;
                stream.range(StreamId::ZERO..=StreamId::MAX, End::Left, u64::MAX)?
            }
            Kind::String => match txn.string_get_as(db, name)?.ok_or(Error::NoSuchKey)? {
                Payload::Bytes(value) => Entries::from_iter([Item { tag: Bytes::new(), value }]),
                Payload::Reference(value) => {
                    large = Some(value);
                    Entries::default()
                }
            },
            _ => items_of(txn, db, name, kind)?,
        };
        let mut writer = Writer::payload(Vec::new(), target);
        let key = Key { db: 0, name, kind, deadline_ms: None, len: items.len(), bytes };
        writer.write(Event::Begin(key)).map_err(invalid)?;
        large.iter().for_each(|value| writer.begin_value(None, value.len()));
        Ok(Self { kind, items, large, stream_state, writer: Some(writer), is_exact: true })
    }

    async fn next(&mut self, bytes_max: usize) -> Result<Option<Bytes>> {
        let Some(writer) = &mut self.writer else { return Ok(None) };
        if let Some(value) = &mut self.large {
            writer.append(&value.read(bytes_max).await?);
            self.large.take_if(|value| value.is_done());
        } else if matches!(self.kind, Kind::List | Kind::Hash) {
            self.items.fetch_within(bytes_max).await;
        } else {
            self.items.fetch().await;
        }
        self.encode_ready().map(Some)
    }

    /// Encodes what needs no waiting, and returns all that has not been returned yet.
    fn encode_ready(&mut self) -> Result<Bytes> {
        let Some(mut writer) = self.writer.take() else { return Ok(Bytes::new()) };
        while self.large.is_none() {
            if let Some((tag, value)) = self.items.next_reference() {
                writer.begin_value((self.kind == Kind::Hash).then_some(&tag[..]), value.len());
                self.large = Some(value);
            } else if let Some(item) = self.items.next_ready() {
                emit_item(self.kind, item?, |event| writer.write(event)).map_err(invalid)?;
            } else {
                break;
            }
        }
        if self.large.is_some() || !self.items.is_done() {
            return Ok(self.writer.insert(writer).take().into());
        }
        self.stream_state.iter().for_each(|state| writer.end_stream_with(state));
        writer.write(Event::End).map_err(invalid)?;
        self.is_exact = writer.concessions() == Concessions::default();
        Ok(writer.finish().map_err(invalid)?.into())
    }
}

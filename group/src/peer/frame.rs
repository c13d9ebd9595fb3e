//! The frame around every message: its length and CRC32C, four bytes each, then the message and any
//! bytes that it carries.

use std::future::ready;

use bytes::Bytes;
use forebay_engine::replication::Slice;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf,
};

use super::Connection;
use crate::error::{Error, Result};
use crate::tuning::{BUFFER_BYTES, WINDOW_BYTES};

const HEADER_BYTES: usize = 8;
/// For a message that carries no bytes. The longest names the files of a snapshot.
const MESSAGE_BYTES_MAX: usize = 32 << 20;
/// An entry has a value whole, and the journal takes none of 4 GiB.
const CARRIER_BYTES_MAX: usize = u32::MAX as usize;

/// A connection whose two directions can be used at once.
pub(crate) struct Link {
    pub reader: Reader,
    pub writer: Writer,
}

pub(crate) struct Reader(BufReader<ReadHalf<Connection>>);
pub(crate) struct Writer(BufWriter<WriteHalf<Connection>>);

impl Link {
    pub fn new(connection: Connection) -> Self {
        let (reader, writer) = tokio::io::split(connection);
        Self {
            reader: Reader(BufReader::with_capacity(BUFFER_BYTES, reader)),
            writer: Writer(BufWriter::with_capacity(BUFFER_BYTES, writer)),
        }
    }
}

impl Reader {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        receive(&mut self.0).await
    }

    /// A message with the bytes that it carries.
    pub async fn receive_with_bytes<T: DeserializeOwned>(&mut self) -> Result<(T, Bytes)> {
        self.receive_long(|_| ready(())).await
    }

    /// The same, but `make_room` is awaited before memory is taken for a long frame.
    pub async fn receive_long<T: DeserializeOwned, F: Future<Output = ()>>(
        &mut self,
        make_room: impl FnOnce(usize) -> F,
    ) -> Result<(T, Bytes)> {
        read_frame(&mut self.0, CARRIER_BYTES_MAX, make_room).await
    }
}

impl Writer {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        send(&mut self.0, message).await
    }

    pub async fn send_with_bytes(&mut self, message: &impl Serialize, bytes: Bytes) -> Result<()> {
        self.begin(message, &[Slice::Bytes(bytes.clone())]).await?;
        self.write(&bytes).await?;
        self.flush().await
    }

    /// Begins a frame, which is whole once the bytes of `carried` have been written.
    pub async fn begin(&mut self, message: &impl Serialize, carried: &[Slice]) -> Result<()> {
        self.write(&head(message, carried)?).await
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write_all(bytes).await?)
    }

    pub async fn flush(&mut self) -> Result<()> {
        Ok(self.0.flush().await?)
    }

    /// Tells the peer that no more comes.
    pub async fn close(&mut self) {
        _ = self.0.shutdown().await;
    }
}

/// A frame without the bytes that it carries.
fn head(message: &impl Serialize, carried: &[Slice]) -> Result<Vec<u8>> {
    let mut head = postcard::to_extend(message, vec![0; HEADER_BYTES]).map_err(Error::stopped)?;
    let (header, message) = head.split_at_mut(HEADER_BYTES);
    let len = message.len() + carried.iter().map(Slice::bytes).sum::<usize>();
    let crc = carried.iter().fold(crc32c::crc32c(message), |crc, slice| slice.append_crc(crc));
    let fields = [u32::try_from(len).map_err(Error::stopped)?, crc];
    header.copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
    Ok(head)
}

pub(super) async fn send(
    writer: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> Result<()> {
    writer.write_all(&head(message, &[])?).await?;
    Ok(writer.flush().await?)
}

/// It reads nothing beyond the frame.
pub(super) async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
) -> Result<T> {
    let (message, rest) = read_frame(reader, MESSAGE_BYTES_MAX, |_| ready(())).await?;
    if rest.is_empty() { Ok(message) } else { Err(Error::malformed("message")) }
}

async fn read_frame<T: DeserializeOwned, F: Future<Output = ()>>(
    reader: &mut (impl AsyncRead + Unpin),
    bytes_max: usize,
    make_room: impl FnOnce(usize) -> F,
) -> Result<(T, Bytes)> {
    let header = reader.read_u64_le().await?;
    let (len, crc) = (header as u32 as usize, (header >> 32) as u32);
    if len > bytes_max {
        return Err(Error::malformed("frame, which is too long"));
    }
    // A length that is only claimed takes little memory.
    let mut frame = Vec::new();
    fill(reader, &mut frame, len.min(WINDOW_BYTES as usize)).await?;
    if frame.len() < len {
        make_room(len).await;
        fill(reader, &mut frame, len).await?;
    }
    if crc32c::crc32c(&frame) != crc {
        return Err(Error::malformed("frame, which fails its checksum"));
    }
    let frame = Bytes::from(frame);
    let (message, rest) =
        postcard::take_from_bytes(&frame).map_err(|_| Error::malformed("message"))?;
    Ok((message, frame.slice_ref(rest)))
}

async fn fill(
    reader: &mut (impl AsyncRead + Unpin),
    frame: &mut Vec<u8>,
    len: usize,
) -> Result<()> {
    let lacking = len - frame.len();
    frame.try_reserve_exact(lacking).map_err(|_| Error::malformed("frame, which is too long"))?;
    let mut rest = reader.take(lacking as u64);
    while frame.len() < len {
        if rest.read_buf(frame).await? == 0 {
            return Err(Error::malformed("frame, which is cut short"));
        }
    }
    Ok(())
}

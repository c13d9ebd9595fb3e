//! The frame around every message: its length and CRC32C, four bytes each, then the message and any
//! bytes that it carries.

use bytes::Bytes;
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
        read_frame(&mut self.0, CARRIER_BYTES_MAX).await
    }
}

impl Writer {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        send(&mut self.0, message, &[]).await
    }

    pub async fn send_with_bytes(
        &mut self,
        message: &impl Serialize,
        bytes: &[Bytes],
    ) -> Result<()> {
        send(&mut self.0, message, bytes).await
    }
}

pub(super) async fn send(
    writer: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
    bytes: &[Bytes],
) -> Result<()> {
    let mut head = postcard::to_extend(message, vec![0; HEADER_BYTES]).map_err(Error::stopped)?;
    let slices = || std::iter::once(&head[HEADER_BYTES..]).chain(bytes.iter().map(|it| &it[..]));
    let len = u32::try_from(slices().map(<[u8]>::len).sum::<usize>()).map_err(Error::stopped)?;
    let header = [len, slices().fold(0, crc32c::crc32c_append)].map(u32::to_le_bytes);
    head[..HEADER_BYTES].copy_from_slice(header.as_flattened());
    writer.write_all(&head).await?;
    for slice in bytes {
        writer.write_all(slice).await?;
    }
    Ok(writer.flush().await?)
}

/// It reads nothing beyond the frame.
pub(super) async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
) -> Result<T> {
    let (message, rest) = read_frame(reader, MESSAGE_BYTES_MAX).await?;
    if rest.is_empty() { Ok(message) } else { Err(Error::malformed("message")) }
}

async fn read_frame<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    bytes_max: usize,
) -> Result<(T, Bytes)> {
    let header = reader.read_u64_le().await?;
    let (len, crc) = (header as u32 as usize, (header >> 32) as u32);
    if len > bytes_max {
        return Err(Error::malformed("frame, which is too long"));
    }
    // Memory follows the bytes that arrive, and not the length that is claimed.
    let mut frame = Vec::new();
    while frame.len() < len {
        let step = (len - frame.len()).min(frame.len().max(WINDOW_BYTES as usize));
        frame.reserve_exact(step);
        let (end, mut part) = (frame.len() + step, (&mut *reader).take(step as u64));
        while frame.len() < end {
            if part.read_buf(&mut frame).await? == 0 {
                return Err(Error::malformed("frame, which is cut short"));
            }
        }
    }
    if crc32c::crc32c(&frame) != crc {
        return Err(Error::malformed("frame, which fails its checksum"));
    }
    let frame = Bytes::from(frame);
    let (message, rest) =
        postcard::take_from_bytes(&frame).map_err(|_| Error::malformed("message"))?;
    Ok((message, frame.slice_ref(rest)))
}

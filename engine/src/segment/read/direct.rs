//! Single reads for one who awaits them, without holding up its thread.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Fetcher;
use crate::error::{Error, Result};
use crate::io::Read;
use crate::segment::format::Segment;
use crate::segment::{Address, SegmentId, count};

/// Receives a segment from the thread that opens them.
pub(super) type Opened = oneshot::Sender<Result<Arc<Segment>>>;

impl Fetcher {
    /// One whole record, through the cache.
    pub(super) async fn read(self: &Arc<Self>, address: Address) -> Result<Bytes> {
        let delivery = self.request(&mut vec![address], &mut Vec::new());
        delivery.outcomes().await.swap_remove(0).1
    }

    pub(super) async fn open(self: &Arc<Self>, id: SegmentId) -> Result<Arc<Segment>> {
        if let Some(segment) = self.handles.get(id) {
            return Ok(segment);
        }
        let (sender, receiver) = oneshot::async_channel();
        self.open_for(id, sender);
        receiver.await.unwrap_or(Err(Error::Panicked))
    }

    /// Bytes of a file, unchecked and past the cache. They are fewer only where the file ends.
    pub(super) async fn read_bytes(
        self: &Arc<Self>,
        segment: &Segment,
        Range { start, end }: Range<u64>,
    ) -> Result<Vec<u8>> {
        let ((sender, receiver), at) = (oneshot::async_channel(), segment.file.at(start));
        let done = self.on_completion(move |_, read| {
            _ = sender.send(read.map(<[u8]>::to_vec).map_err(|cause| at.failed("read", cause)));
        });
        count(&self.directory.counters.read_bytes, end - start);
        let (file, len) = (segment.file.file.clone(), (end - start) as usize);
        self.start(vec![Read { file, offset: start, len, done }]);
        receiver.await.unwrap_or(Err(Error::Panicked))
    }
}

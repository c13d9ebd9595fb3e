//! Gets the engine copies of its damaged records from the other members, and gives them theirs.

use std::sync::{Arc, mpsc};

use bytes::Bytes;
use forebay_engine::replication::Peers;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::message::Purpose;
use super::{Caller, Link};
use crate::error::Result;
use crate::node::Node;
use crate::tuning::{COPY_TIMEOUT, timeout_for};

/// It needs no [`Node`], since damage may be met while the store is being opened.
pub(crate) struct Suppliers {
    pub caller: Arc<Caller>,
    pub runtime: Handle,
}

impl Peers for Suppliers {
    fn ask(&self, group: u64, request: &[u8]) -> Option<Bytes> {
        let (caller, request) = (self.caller.clone(), request.to_vec());
        let (sender, answer) = mpsc::channel();
        self.runtime.spawn(async move { sender.send(fetch(&caller, group, &request).await) });
        answer.recv().ok()?
    }
}

/// All are asked at once, so that one that is silent costs no time, but only one sends its copy.
async fn fetch(caller: &Caller, group: u64, request: &[u8]) -> Option<Bytes> {
    let addresses = caller.suppliers.lock().clone();
    let mut offers = FuturesUnordered::from_iter(addresses.iter().map(async |address| {
        let purpose = Purpose::Copy(request.to_vec());
        let mut link = Link::new(caller.open(Some(group), address, None, purpose).await.ok()?);
        let bytes: Option<u64> = timeout(COPY_TIMEOUT, link.reader.receive()).await.ok()?.ok()?;
        Some((link, bytes?))
    }));
    while let Some(offer) = offers.next().await {
        let Some((mut link, bytes)) = offer else { continue };
        let taking = async {
            link.writer.send(&()).await?;
            link.reader.receive_with_bytes::<()>().await
        };
        if let Ok(Ok(((), copy))) = timeout(timeout_for(COPY_TIMEOUT, bytes), taking).await {
            return Some(copy);
        }
    }
    None
}

pub(super) async fn supply(node: &Node, mut link: Link, request: Vec<u8>) -> Result<()> {
    let copy = node.blocking(move |replica| Ok(replica.supply(&request))).await?;
    let bytes = copy.as_ref().map(|copy| copy.len() as u64);
    let giving = async {
        link.writer.send(&bytes).await?;
        let Some(copy) = copy else { return Ok(()) };
        link.reader.receive::<()>().await?;
        link.writer.send_with_bytes(&(), copy.into()).await
    };
    timeout(timeout_for(COPY_TIMEOUT, bytes.unwrap_or(0)), giving).await?
}

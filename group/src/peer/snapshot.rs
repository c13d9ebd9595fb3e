//! A checkpoint on its way to a node that the log cannot help, one chunk at a time.
//!
//! The sender names each file, and sends it only if the receiver lacks it. So each try goes on where
//! the last one broke off.

use std::sync::Arc;

use forebay_engine as engine;
use forebay_engine::replication::{FileId, Fit, Incoming, Received, Replica, SnapshotFile};
use openraft::Snapshot;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::Target;
use super::frame::Link;
use super::message::{LogId, Purpose, Vote};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::raft::{self, engine_id, raft_id, snapshot_meta};
use crate::tuning::{CHUNK_BYTES, INSTALL_TIMEOUT, SNAPSHOT_TIMEOUT};

/// The first message. It is answered with whether the receiver has room.
#[derive(Serialize, Deserialize)]
struct Offer {
    entry: LogId,
    bytes: u64,
    names: Vec<String>,
}

/// What follows that.
#[derive(Serialize, Deserialize)]
enum Step {
    /// It is answered with whether the file is needed.
    File { name: String, tag: u64, bytes: u64 },
    /// It carries the next bytes of that file.
    Chunk,
    /// It carries the manifest, and is answered with the receiver's vote once that is in force.
    End(Vote),
}

/// Returns the receiver's vote.
pub(crate) async fn send_snapshot(
    node: &Node,
    target: &Target,
    vote: raft::Vote,
) -> Result<raft::Vote> {
    let mut link = target.open(node, Purpose::Snapshot).await?;
    let measured = |replica: &Replica| replica.snapshot().and_then(|it| Ok((it.bytes()?, it)));
    let (bytes, mut snapshot) = node.blocking(measured).await?;
    let offer = Offer { entry: raft_id(snapshot.entry()).into(), bytes, names: snapshot.names() };
    timeout(SNAPSHOT_TIMEOUT, link.writer.send(&offer)).await??;
    if !receive::<bool>(&mut link).await? {
        return Err(Error::refused("the peer has no room for the snapshot"));
    }
    tracing::info!(to = target.address, bytes, "sending a snapshot");
    loop {
        let file;
        (file, snapshot) = node.blocking(move |_| Ok((snapshot.next_file()?, snapshot))).await?;
        let Some(file) = file else { break };
        send_file(node, &mut link, Arc::new(file)).await?;
    }
    let ending = async {
        link.writer.send_with_bytes(&Step::End(vote.into()), snapshot.finish()?.into()).await?;
        link.reader.receive::<Vote>().await
    };
    timeout(INSTALL_TIMEOUT, ending).await?.map(Into::into)
}

async fn send_file(node: &Node, link: &mut Link, file: Arc<SnapshotFile>) -> Result<()> {
    let FileId { name, tag, bytes } = file.id().clone();
    timeout(SNAPSHOT_TIMEOUT, link.writer.send(&Step::File { name, tag, bytes })).await??;
    if receive(link).await? {
        for offset in (0..bytes).step_by(CHUNK_BYTES) {
            let file = file.clone();
            let chunk = node.blocking(move |_| file.read(offset, CHUNK_BYTES)).await?.into();
            timeout(SNAPSHOT_TIMEOUT, link.writer.send_with_bytes(&Step::Chunk, chunk)).await??;
        }
    }
    Ok(())
}

async fn receive<T: DeserializeOwned>(link: &mut Link) -> Result<T> {
    timeout(SNAPSHOT_TIMEOUT, link.reader.receive()).await?
}

pub(super) async fn receive_snapshot(node: &Node, mut link: Link) -> Result<()> {
    // A new sender displaces the last one, whose connection may be dead without any sign of it.
    node.snapshots.send_modify(|count| *count += 1);
    let mut newer = node.snapshots.subscribe();
    let mut has_files = node.receiving.lock().await;
    *has_files = true;
    let Offer { entry, bytes, names } = tokio::select! {
        biased;
        _ = newer.changed() => return Ok(()),
        offer = receive(&mut link) => offer?,
    };
    let begin = move |replica: &Replica| Ok((replica.receive(&names)?, replica.fit(bytes)?));
    let (incoming, fit) = node.blocking(begin).await?;
    let entry = engine_id(entry.into());
    let has_room = match fit {
        Fit::Beside => true,
        Fit::Instead => !ask_to_drop_store(node, entry),
        Fit::Nowhere => {
            *node.lacked_room.lock() = Some(Instant::now());
            false
        }
    };
    link.writer.send(&has_room).await?;
    if !has_room {
        return Ok(());
    }
    let received = receive_files(node, &mut link, incoming, &mut newer).await;
    if matches!(received, Err(Error::Store(engine::Error::DiskFull(_))))
        && !ask_to_drop_store(node, entry)
    {
        *node.lacked_room.lock() = Some(Instant::now());
    }
    let Some((files, vote)) = received? else { return Ok(()) };
    let meta = snapshot_meta(files.outline(), files.outline().last())?;
    if !vote.committed || files.outline().last().term > vote.leader_id.term {
        return Err(Error::malformed("snapshot"));
    }
    tracing::info!(entry = %files.outline().last(), "installing a snapshot");
    let snapshot = Snapshot { meta, snapshot: Some(files) };
    let installed = node.raft().await.install_full_snapshot(vote, snapshot).await;
    link.writer.send(&Vote::from(installed.map_err(Error::stopped)?.vote)).await
}

/// Has the store dropped if a snapshot at `entry` supersedes it, and says whether it will be. The sender's
/// next try then finds room.
fn ask_to_drop_store(node: &Node, entry: engine::replication::LogId) -> bool {
    // openraft cannot be stopped while it waits for a write.
    let is_superseded =
        node.replica().progress().is_some_and(|it| it.last < entry && it.synced == it.last);
    if is_superseded {
        node.superseded_by.send_replace(Some(entry));
    }
    is_superseded
}

/// `None` if a newer sender has come. That is noticed only between writes, so none of them outlasts it.
async fn receive_files(
    node: &Node,
    link: &mut Link,
    mut incoming: Incoming,
    newer: &mut tokio::sync::watch::Receiver<u64>,
) -> Result<Option<(Received, raft::Vote)>> {
    loop {
        let (step, carried) = tokio::select! {
            biased;
            _ = newer.changed() => return Ok(None),
            step = timeout(SNAPSHOT_TIMEOUT, link.reader.receive_with_bytes()) => step??,
        };
        match step {
            Step::File { name, tag, bytes } => {
                let id = FileId { name, tag, bytes };
                let is_needed;
                (is_needed, incoming) =
                    node.blocking(move |_| Ok((incoming.begin_file(id)?, incoming))).await?;
                link.writer.send(&is_needed).await?;
            }
            Step::Chunk => {
                incoming =
                    node.blocking(move |_| incoming.write(&carried).map(|()| incoming)).await?
            }
            Step::End(vote) => return Ok(Some((incoming.finish(&carried)?, vote.into()))),
        }
    }
}

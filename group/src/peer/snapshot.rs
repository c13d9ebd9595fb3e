//! A checkpoint on its way to a node that the log cannot help, one chunk at a time.
//!
//! The sender names each file, and sends it only if the receiver lacks it. So each try goes on where
//! the last one broke off.

use std::sync::Arc;

use forebay_engine::replication::{FileId, Received, Replica, SnapshotFile};
use openraft::Snapshot;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Target;
use super::frame::Link;
use super::message::{Purpose, Vote};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::raft::{self, snapshot_meta};
use crate::tuning::{CHUNK_BYTES, INSTALL_TIMEOUT, SNAPSHOT_TIMEOUT};

/// What follows the names of all the files.
#[derive(Serialize, Deserialize)]
enum Step {
    /// It is answered with whether the file is needed.
    File { name: String, salt: u64, bytes: u64 },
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
    let mut snapshot = node.blocking(Replica::snapshot).await?;
    tracing::info!(to = target.address, "sending a snapshot");
    timeout(SNAPSHOT_TIMEOUT, link.writer.send(&snapshot.names())).await??;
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
    let FileId { name, salt, bytes } = file.id().clone();
    timeout(SNAPSHOT_TIMEOUT, link.writer.send(&Step::File { name, salt, bytes })).await??;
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
    let Some((files, vote)) = receive_files(node, &mut link, &mut newer).await? else {
        return Ok(());
    };
    let meta = snapshot_meta(files.outline(), files.outline().last())?;
    if !vote.committed || files.outline().last().term > vote.leader_id.term {
        return Err(Error::malformed("snapshot"));
    }
    tracing::info!(entry = %files.outline().last(), "installing a snapshot");
    let snapshot = Snapshot { meta, snapshot: Some(files) };
    let installed = node.raft().await.install_full_snapshot(vote, snapshot).await;
    link.writer.send(&Vote::from(installed.map_err(Error::stopped)?.vote)).await
}

/// `None` if a newer sender has come. That is noticed only between writes, so none of them outlasts it.
async fn receive_files(
    node: &Node,
    link: &mut Link,
    newer: &mut tokio::sync::watch::Receiver<u64>,
) -> Result<Option<(Received, raft::Vote)>> {
    let names: Vec<String> = tokio::select! {
        biased;
        _ = newer.changed() => return Ok(None),
        names = receive(link) => names?,
    };
    let mut incoming = node.blocking(move |replica| replica.receive(&names)).await?;
    loop {
        let (step, carried) = tokio::select! {
            biased;
            _ = newer.changed() => return Ok(None),
            step = timeout(SNAPSHOT_TIMEOUT, link.reader.receive_with_bytes()) => step??,
        };
        match step {
            Step::File { name, salt, bytes } => {
                let id = FileId { name, salt, bytes };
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

//! Entries on their way from the leader's journal to a follower's.
//!
//! The leader sends without waiting for answers, up to a window of bytes. The follower answers once
//! it has synced, and stops reading while it is behind with applying.

use std::pin::pin;
use std::sync::Arc;

use forebay_engine::replication::{Entry, LogId, Replica, Slice};
use futures_util::{Stream, StreamExt, stream};
use openraft::raft::{AppendEntriesRequest, AppendResult};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::timeout;

use super::frame::{Link, Reader, Writer};
use super::message::{Append, Appended};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::raft::{self, Types, engine_id, raft_id};
use crate::tuning::{
    APPEND_BYTES, APPEND_TIMEOUT, CALL_TIMEOUT, COMMIT_NOTICE_DELAY, WINDOW_BYTES, timeout_for,
};

/// Sends requests with their entries' contents, and passes the answers to `answered`. It returns the
/// link if all were taken, and `None` after the first that was not.
pub(crate) async fn send_entries(
    node: &Node,
    mut link: Link,
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
    mut answered: impl FnMut(AppendResult<Types>),
) -> Result<Option<Link>> {
    let window = Semaphore::new(WINDOW_BYTES as usize);
    let (sent, mut unanswered) = mpsc::unbounded_channel();
    let Link { reader, writer } = &mut link;
    let sending = async {
        let (sent, mut requests) = (sent, requests.fuse());
        while let Some(mut request) = requests.next().await {
            // Word of a commit goes with the next entries if they come soon. A heartbeat does not
            // wait, since its stream has ended.
            while request.entries.is_empty()
                && let Ok(Some(later)) = timeout(COMMIT_NOTICE_DELAY, requests.next()).await
            {
                request = later;
            }
            if let Err(error) = send_request(node, writer, request, &window, &sent).await {
                // The follower may be waiting for the rest of a frame.
                writer.close().await;
                return Err(error);
            }
        }
        Ok(())
    };
    let receiving = async {
        while let Some((_share, bytes)) = unanswered.recv().await {
            let patience =
                if bytes == 0 { CALL_TIMEOUT } else { timeout_for(APPEND_TIMEOUT, bytes) };
            let answer: AppendResult<Types> =
                timeout(patience, reader.receive::<Appended>()).await??.into();
            let is_taken = answer.is_ok();
            answered(answer);
            if !is_taken {
                return Ok(false);
            }
        }
        Ok::<_, Error>(true)
    };
    let is_whole = {
        let mut receiving = pin!(receiving);
        tokio::select! {
            biased;
            is_whole = &mut receiving => is_whole?,
            sent = sending => match sent {
                Ok(()) => receiving.await?,
                // A follower hangs up after a refusal, which must still be heard.
                Err(error) => match receiving.await {
                    Ok(false) => false,
                    _ => return Err(error),
                },
            },
        }
    };
    Ok(is_whole.then_some(link))
}

/// Sends a request in as many messages as it takes, and tells `sent` of each one's share and size.
async fn send_request<'w>(
    node: &Node,
    writer: &mut Writer,
    request: AppendEntriesRequest<Types>,
    window: &'w Semaphore,
    sent: &mpsc::UnboundedSender<(SemaphorePermit<'w>, u64)>,
) -> Result<()> {
    let names = Vec::from_iter(request.entries.iter().map(|entry| engine_id(entry.log_id)));
    let (vote, committed) = (request.vote.into(), request.leader_commit.map(Into::into));
    let (mut rest, mut previous) = (&names[..], request.prev_log_id);
    loop {
        let append = Append { vote, previous: previous.map(Into::into), committed };
        let (mut slices, mut bytes) = (Vec::new(), 0);
        // Only their encoding is kept while it waits, which holds no long value.
        for entry in read(node, rest).await? {
            entry.encode(&mut slices);
            bytes += entry.journal_bytes();
            (rest, previous) = (&rest[1..], Some(raft_id(entry.id())));
        }
        let share = window.acquire_many(bytes.min(WINDOW_BYTES.into()) as u32).await;
        _ = sent.send((share.map_err(Error::stopped)?, bytes));
        writer.begin(&append, &slices).await?;
        for slice in slices {
            write_slice(node, writer, slice).await?;
        }
        writer.flush().await?;
        if rest.is_empty() {
            return Ok(());
        }
    }
}

async fn write_slice(node: &Node, writer: &mut Writer, slice: Slice) -> Result<()> {
    let mut value = match slice {
        Slice::Bytes(bytes) => return writer.write(&bytes).await,
        Slice::Long(value) => value,
    };
    loop {
        let bytes;
        (bytes, value) = node.blocking(move |it| Ok((it.read_long(&mut value)?, value))).await?;
        let Some(bytes) = bytes else { return Ok(()) };
        writer.write(&bytes).await?;
    }
}

/// The contents of the first few of these entries. It fails if the log no longer has them, so that
/// openraft starts again from what the log has now.
async fn read(node: &Node, names: &[LogId]) -> Result<Vec<Entry>> {
    let (Some(first), Some(last)) = (names.first().copied(), names.last().copied()) else {
        return Ok(Vec::new());
    };
    let entries = match node.replica().read_recent(first.index, last.index, APPEND_BYTES) {
        Some(entries) => entries,
        None => {
            node.blocking(move |replica| replica.read(first.index, last.index, APPEND_BYTES))
                .await?
        }
    };
    if entries.is_empty() || entries.iter().zip(names).any(|(entry, name)| entry.id() != *name) {
        return Err(Error::refused(format!("the log no longer has entry {first}")));
    }
    Ok(entries)
}

pub(super) async fn receive_entries(node: &Arc<Node>, link: Link) -> Result<()> {
    let (Link { reader, mut writer }, failure) = (link, Arc::new(Mutex::new(None)));
    let requests = stream::unfold((reader, node.clone(), failure.clone()), |mut state| async {
        let request = next_request(&mut state.0, &state.1).await;
        request.map_err(|error| *state.2.lock() = Some(error)).ok().map(|it| (it, state))
    });
    let mut answers = pin!(node.raft().await.stream_append(requests));
    while let Some(answer) = answers.next().await {
        writer.send(&Appended::from(answer.map_err(Error::stopped)?)).await?;
    }
    failure.lock().take().map_or(Ok(()), Err)
}

async fn next_request(reader: &mut Reader, node: &Node) -> Result<AppendEntriesRequest<Types>> {
    // A long frame takes the whole window, so the one before it has been synced and is out of memory.
    let make_room = async |bytes| {
        let make_room = move |replica: &Replica| {
            replica.make_room(bytes);
            Ok(())
        };
        _ = node.blocking(make_room).await;
    };
    let (Append { vote, previous, committed }, mut bytes) = reader.receive_long(make_room).await?;
    let (vote, prev_log_id): (raft::Vote, Option<raft::LogId>) =
        (vote.into(), previous.map(Into::into));
    // openraft takes these for granted, and would stop the node if they did not hold.
    let is_of_leader = |id: LogId| id.term <= vote.leader_id.term && id.index < u64::MAX;
    let (mut entries, mut last) = (Vec::new(), prev_log_id.map(engine_id));
    while !bytes.is_empty() {
        let follows =
            |id: LogId| last.is_some_and(|it| id.index.checked_sub(1) == Some(it.index) && id > it);
        let entry = Entry::decode(&mut bytes).filter(|entry| follows(entry.id()));
        let entry = entry.ok_or_else(|| Error::malformed("entry"))?;
        last = Some(entry.id());
        entries.push(raft::received(entry)?);
    }
    if !vote.committed || !last.is_none_or(is_of_leader) {
        return Err(Error::malformed("request"));
    }
    if !entries.is_empty() {
        let replica = node.replica();
        let has_begun =
            committed.is_some_and(|id| engine_id(id.into()).term == vote.leader_id.term);
        last.filter(|_| !has_begun).into_iter().for_each(|last| replica.tolerate_lag(last));
        replica.wait_for(|| (!replica.is_behind()).then_some(())).await;
        discard_received(node, prev_log_id.map(engine_id)).await?;
    }
    Ok(AppendEntriesRequest {
        vote,
        prev_log_id,
        entries,
        leader_commit: committed.map(Into::into),
    })
}

/// A node whose log can be continued has no use for what it has of an unfinished snapshot.
async fn discard_received(node: &Node, previous: Option<LogId>) -> Result<()> {
    if let Ok(mut has_files) = node.receiving.try_lock()
        && *has_files
        && previous.is_some_and(|id| node.replica().contains(id))
    {
        node.blocking(Replica::discard_received).await?;
        *has_files = false;
    }
    Ok(())
}

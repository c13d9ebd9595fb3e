//! openraft's way to the other nodes.

use std::sync::{Arc, Weak};
use std::task::Poll;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{BasicNode, RaftNetworkFactory};
use tokio::sync::mpsc;

use super::SnapshotData;
use super::types::{Types, Vote, engine_id};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::peer::{self, Ballot, Link, Purpose, Target};

/// It does not keep the node alive, which holds openraft.
pub(super) struct Network(pub Weak<Node>);

pub(super) struct Client {
    node: Weak<Node>,
    target: Target,
    /// For entries or heartbeats, of which each has a client of its own. It is kept only after an
    /// exchange that has ended with every request answered.
    link: Option<Link>,
    has_warned: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, id: u64, peer: &BasicNode) -> Client {
        Client {
            node: self.0.clone(),
            target: Target { id, address: peer.addr.clone() },
            link: None,
            has_warned: false,
        }
    }
}

fn unreachable(error: Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

impl Node {
    /// Refuses what openraft would have refused, had this node kept the log that it has dropped.
    pub(crate) fn check_candidate(&self, request: &VoteRequest<Types>) -> Result<()> {
        match self.replica().may_elect(request.last_log_id.map(engine_id)) {
            true => Ok(()),
            false => Err(Error::refused("the candidate lacks entries that this node has had")),
        }
    }
}

impl Client {
    fn node(&self) -> Result<Arc<Node>> {
        self.node.upgrade().ok_or_else(|| Error::stopped("the node is gone"))
    }

    async fn ask_for_vote(
        &self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>> {
        let node = self.node()?;
        // A candidate counts its own vote.
        node.check_candidate(&request)?;
        let purpose = Purpose::Vote { request: request.into(), is_trial };
        self.target.call::<Ballot>(&node, purpose).await.map(Into::into)
    }

    async fn exchange(
        &mut self,
        requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
        answers: mpsc::UnboundedSender<AppendResult<Types>>,
    ) -> Result<()> {
        let node = self.node()?;
        let link = match self.link.take() {
            Some(link) => link,
            None => self.target.open(&node, Purpose::Append).await?,
        };
        let sent = peer::send_entries(&node, link, requests, |answer| _ = answers.send(answer));
        self.link = sent.await.inspect_err(|error| self.warn(error))?;
        Ok(())
    }

    /// The probes tell of a peer that cannot be reached, but not of what this node cannot read.
    fn warn(&mut self, error: &Error) {
        if matches!(error, Error::Store(_)) && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(peer = self.target.address, %error, "cannot read what the peer needs");
        }
    }
}

impl NetStreamAppend<Types> for Client {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        // The exchange runs only while its answers are polled, so dropping them ends it.
        let (sender, mut answers) = mpsc::unbounded_channel();
        let (mut exchange, mut failure) = (Some(self.exchange(requests, sender).boxed()), None);
        let answers = stream::poll_fn(move |cx| {
            if let Some(Poll::Ready(ended)) = exchange.as_mut().map(|it| it.poll_unpin(cx)) {
                (exchange, failure) = (None, ended.err());
            }
            match answers.try_recv() {
                Ok(answer) => Poll::Ready(Some(Ok(answer))),
                Err(_) if exchange.is_some() => Poll::Pending,
                Err(_) => Poll::Ready(failure.take().map(|error| Err(unreachable(error)))),
            }
        });
        std::future::ready(Ok(answers.boxed())).boxed()
    }
}

impl NetVote<Types> for Client {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, false).await.map_err(unreachable)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, true).await.map_err(unreachable)
    }
}

impl NetTransferLeader<Types> for Client {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let node = self.node().map_err(unreachable)?;
        // openraft only logs a refusal, so one passes for a failure to get through.
        let taken =
            self.target.call::<Result<(), String>>(&node, Purpose::Transfer(request.into())).await;
        taken.and_then(|taken| taken.map_err(Error::Refused)).map(Ok).map_err(unreachable)
    }
}

impl NetSnapshot<Types> for Client {
    type SnapshotData = SnapshotData;

    /// It sends the engine's last checkpoint, which is the snapshot asked for or a later one.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sending = async { peer::send_snapshot(&*self.node()?, &self.target, vote).await };
        let sent = tokio::select! {
            biased;
            closed = cancel => return Err(closed.into()),
            sent = sending => sent.inspect_err(|error| self.warn(error)),
        };
        sent.map(SnapshotResponse::new).map_err(|error| Unreachable::new(&error).into())
    }
}

impl NetBackoff<Types> for Client {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

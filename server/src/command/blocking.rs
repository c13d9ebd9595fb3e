//! Commands that take from the first of several keys, and wait if none has anything.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forebay_engine::batch::{Interest, Served, Ticket, Waiter};
use forebay_engine::{Db, Error, Txn};

use super::table::Entry;
use super::{Caller, Context, Outcome, permissions};
use crate::acl::{Need, Scene};
use crate::resp::{Args, Block, Failure, Reply, Serve};
use crate::state::{Answer, Client, Mark, Shared, Signals};

/// What came of trying one key: `None` if it had nothing.
pub type Taken = Result<Option<Reply>, Failure>;

/// Tries `take` on each key in order, until one answers.
pub fn first<'k>(
    txn: &mut Txn,
    db: Db,
    keys: impl IntoIterator<Item = &'k [u8]>,
    mut take: impl FnMut(&mut Txn, Db, &[u8]) -> Taken,
) -> Taken {
    keys.into_iter().find_map(|key| take(txn, db, key).transpose()).transpose()
}

/// Like [`first`], but if no key answers it waits for a change of `interest` to one of them, and
/// then tries them all again. The answer on timeout is a nil array.
pub fn first_or_wait(
    cx: &mut Context,
    keys: Args,
    interest: Interest,
    timeout: Option<Duration>,
    mut take: impl FnMut(&mut Txn, Db, &[u8]) -> Taken + Send + 'static,
) -> Outcome {
    let db = cx.db;
    if let Some(reply) = first(cx.txn, db, keys.iter(), &mut take)? {
        return Ok(reply);
    }
    let keys: Vec<Bytes> = (0..keys.len()).map(|index| keys.bytes(index)).collect();
    Ok(Reply::Block(Box::new(Block {
        keys: keys.clone(),
        interest,
        timeout,
        on_timeout: Reply::NilArray,
        serve: Box::new(move |txn, _| first(txn, db, keys.iter().map(|key| &key[..]), &mut take)),
    })))
}

/// What a connection keeps while its command waits.
pub struct Waiting {
    /// `None` waits for ever.
    pub timeout: Option<Duration>,
    /// The answer when the time is up.
    pub on_timeout: Reply,
}

/// Puts a client in line for the keys of `block`.
pub(super) fn register_waiter(
    cx: &mut Context,
    entry: &'static Entry,
    args: Args,
    block: Block,
) -> Waiting {
    let keys: Vec<&[u8]> = block.keys.iter().map(|key| &key[..]).collect();
    let Caller { server, client, config_version, .. } = &*cx.caller;
    let waiter = BlockedClient {
        client: Arc::clone(client),
        shared: Arc::clone(server.shared()),
        checked_version: *config_version,
        entry,
        destination: matches!(entry.name, "blmove" | "brpoplpush").then(|| args.bytes(2)),
        serve: block.serve,
        reply: Reply::NOTHING,
    };
    client.set_waiter(cx.txn.wait(cx.db, &keys, block.interest, Box::new(waiter)));
    Waiting { timeout: block.timeout, on_timeout: block.on_timeout }
}

/// Ends a client's wait with `answer`. Returns `false` if it is not waiting.
pub fn unblock(txn: &mut Txn, client: &Client, answer: Answer) -> bool {
    let was_waiting = client.waiter().is_some_and(|waiter| txn.cancel_wait(waiter));
    if was_waiting {
        client.answer(answer);
    }
    was_waiting
}

struct BlockedClient {
    client: Arc<Client>,
    shared: Arc<Shared>,
    /// The version of the users at which its command was allowed.
    checked_version: u64,
    entry: &'static Entry,
    /// The key that it uses beside the one that it has waited for.
    destination: Option<Bytes>,
    serve: Serve,
    reply: Reply,
}

impl BlockedClient {
    /// Checks again that its user may use the keys, if that may have changed while it waited.
    fn check_permission(&self, key: &[u8]) -> Result<(), Failure> {
        if self.shared.config_version() == self.checked_version {
            return Ok(());
        }
        let keys = [key].into_iter().chain(self.destination.as_deref());
        let needs = Vec::from_iter(
            keys.zip(self.entry.key_access).map(|(key, access)| Need::Key(key, access)),
        );
        let (users, scene) = (self.shared.users(), Scene::TopLevel);
        let user =
            users.get(&self.client.username()).ok_or(Failure::line("NOPERM User is gone"))?;
        permissions::check_needs(user, self.entry, key, &needs).map_err(|lack| {
            lack.log_for(&self.shared, &self.client, self.client.activity(), scene)
                .failure(user, scene)
        })
    }
}

impl Waiter for BlockedClient {
    fn is_gone(&self) -> bool {
        let is_gone = self.client.is_gone();
        if is_gone {
            // The engine now drops this waiter. A connection that has stopped reading would not
            // see the hang-up, so it is told to close.
            self.client.signal(Signals::DRAIN);
        }
        is_gone
    }

    fn serve(&mut self, txn: &mut Txn, key: &[u8]) -> Served {
        let mark = Mark::for_client(txn, self.client.id);
        let (reply, served) = match self.check_permission(key).and_then(|()| (self.serve)(txn, key))
        {
            Ok(None) => return Served::NotYet,
            Ok(Some(reply)) => (reply, Served::Done),
            Err(failure) => (failure.into(), Served::Failed),
        };
        mark.name_rest(txn, self.entry.event);
        self.reply = reply;
        served
    }

    fn refuse(&mut self, error: Error) -> Served {
        self.reply = Failure::from(error).into();
        Served::Failed
    }

    fn finish(self: Box<Self>, ticket: Ticket) {
        self.client.answer(Answer::Reply(self.reply, ticket));
    }
}

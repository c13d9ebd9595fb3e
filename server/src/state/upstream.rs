//! The Redis that this server follows, as commands and the link to it both see it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use forebay_engine::{Db, Error, Fsync, Options, Txn};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::config::{Config, Endpoint, Setting};
use crate::resp::words;

/// The source publishes the token of a [`Source`] here to have this server take over.
pub const CUTOVER_CHANNEL: &str = "__forebay__:cutover";

/// The start of the names of the store's properties that last while it follows.
const FOLLOWER_PROPERTIES: &[u8] = b"follower:";
/// A line of quoted words: the address, the token, the password, and then the values of [`LINK_SETTINGS`].
const SOURCE: &[u8] = b"follower:source";

/// Set by a promotion, after which the setting `replicaof` must not make the store a follower again.
const PROMOTED: &[u8] = b"promoted";

/// Whether a store has keys, queues or functions.
pub fn has_data(txn: &mut Txn) -> Result<bool, Error> {
    let mut has_any = !forebay_rdb::libraries::all(txn)?.is_empty();
    for db in Db::all() {
        let next = txn.queue_scan(db, 0, 1, |_| has_any = true)?;
        has_any |= next != 0 || txn.key_count(db)? > 0;
    }
    Ok(has_any)
}

/// The server that is followed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    /// Its address.
    pub endpoint: Endpoint,
    /// See [`CUTOVER_CHANNEL`].
    pub token: String,
}

/// The settings that a follower keeps in its store, so that it can resume with what CONFIG SET gave it.
const LINK_SETTINGS: [&str; 4] =
    ["masteruser", "tls-replication", "tls-replication-verify-name", "replica-skip-unsupported"];

impl Source {
    /// One with a token of its own.
    pub fn new(endpoint: Endpoint) -> Source {
        Source { endpoint, token: format!("{:032x}", fastrand::u128(..)) }
    }

    /// Makes the store a follower of this source. One that follows already keeps its copy and its place.
    pub fn begin(&self, txn: &mut Txn, config: &Config) -> Result<(), Error> {
        if !txn.is_following() && has_data(txn)? {
            return Err(Error::Invalid(
                "this server has data, which following would replace; start with an empty \
                 directory, or give it up with FLUSHALL and FUNCTION FLUSH"
                    .into(),
            ));
        }
        txn.set_following(true)?;
        txn.remove_property(PROMOTED)?;
        txn.reconfigure(&Options { fsync: Fsync::Always, ..config.engine_options() })?;
        self.store(txn, config)
    }

    /// Makes the store one that takes writes.
    pub fn end(txn: &mut Txn) -> Result<(), Error> {
        txn.set_following(false)?;
        txn.remove_properties(FOLLOWER_PROPERTIES, u64::MAX)?;
        txn.set_property(PROMOTED, b"".into())
    }

    /// Whether the store has been a follower, and was promoted.
    pub fn has_ended(txn: &mut Txn) -> Result<bool, Error> {
        Ok(txn.property(PROMOTED)?.is_some())
    }

    /// Keeps this source in the store, with these settings.
    pub fn store(&self, txn: &mut Txn, config: &Config) -> Result<(), Error> {
        let own = [
            self.endpoint.to_string(),
            self.token.clone(),
            config.master_password.clone().unwrap_or_default(),
        ];
        let settings =
            LINK_SETTINGS.into_iter().filter_map(Setting::find).map(|it| (it.get)(config));
        let mut line = Vec::new();
        for word in own.into_iter().chain(settings) {
            words::quote(word.as_bytes(), &mut line);
            line.push(b' ');
        }
        txn.set_property(SOURCE, (&line).into())
    }

    /// The one that the store follows. Its settings fill in those that `config` leaves at their defaults.
    pub fn stored(txn: &mut Txn, config: &mut Config) -> Result<Option<Source>, Error> {
        let Some(line) = txn.property(SOURCE)? else { return Ok(None) };
        let mut read = || {
            let mut words =
                words::split(&line)?.into_iter().map_while(|it| String::from_utf8(it).ok());
            let source = Source { endpoint: words.next()?.parse().ok()?, token: words.next()? };
            let password = Some(words.next()?).filter(|password| !password.is_empty());
            config.master_password = config.master_password.take().or(password);
            for (setting, value) in LINK_SETTINGS.into_iter().filter_map(Setting::find).zip(words) {
                if (setting.get)(config) == (setting.get)(&Config::default()) {
                    (setting.set)(config, &value).ok()?;
                }
            }
            Some(source)
        };
        read().map(Some).ok_or_else(|| Error::Invalid("the stored source is malformed".into()))
    }
}

/// What the server is to be.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Order {
    /// One that takes writes, as it is.
    #[default]
    Serve,
    /// A follower.
    Follow(Source),
    /// One that takes writes, once it has applied what it has received.
    Promote,
}

/// How the link to the source is doing.
#[derive(Debug, Clone, Default)]
pub struct LinkStatus {
    /// The source, also while a promotion is under way.
    pub source: Option<Source>,
    /// Whether the source has accepted the connection that is open.
    pub is_connected: bool,
    /// How many dumps the source has begun to send in this spell of following.
    pub dumps_offered: u32,
    /// Up to which of those all is stored.
    pub dumps_stored: u32,
    /// Whether following has stopped until an operator acts.
    pub is_stopped: bool,
    /// Why it has stopped, waits or could not connect.
    pub problem: Option<String>,
    /// When the source last sent anything.
    pub heard: Option<Instant>,
    /// The source's name for the history that the offsets are in.
    pub history: String,
    /// How far that has been received.
    pub received_offset: u64,
    /// How far it is durable here.
    pub durable_offset: u64,
    /// How many keys have been left out.
    pub skipped_keys: u64,
}

impl LinkStatus {
    /// Whether the copy is whole and is being kept up.
    pub fn is_up(&self) -> bool {
        self.is_connected && !self.is_syncing()
    }

    /// Whether a whole copy is on its way or being stored.
    pub fn is_syncing(&self) -> bool {
        self.dumps_stored < self.dumps_offered
    }

    /// What has been received and is not durable yet.
    pub fn lag_bytes(&self) -> u64 {
        self.received_offset.saturating_sub(self.durable_offset)
    }
}

/// The order that the link is to carry out, and how it is doing.
#[derive(Default)]
pub struct Upstream {
    /// Changed under the engine's lock.
    pub order: watch::Sender<Order>,
    is_following: AtomicBool,
    is_loading: AtomicBool,
    status: Mutex<LinkStatus>,
}

impl Upstream {
    /// Whether clients' writes are refused.
    #[inline]
    pub fn is_following(&self) -> bool {
        self.is_following.load(Relaxed)
    }

    /// Whether the keys are only a part of the source's, so that reads are refused too.
    #[inline]
    pub fn is_loading(&self) -> bool {
        self.is_loading.load(Relaxed)
    }

    /// Publishes that.
    pub fn set_loading(&self, is_loading: bool) {
        self.is_loading.store(is_loading, Relaxed);
    }

    /// To read or change.
    pub fn status(&self) -> MutexGuard<'_, LinkStatus> {
        self.status.lock()
    }

    /// For a store that has become a follower of `source`.
    pub fn follow(&self, source: Source) {
        self.is_following.store(true, Relaxed);
        let mut status = self.status();
        (status.source, status.is_connected, status.is_stopped) =
            (Some(source.clone()), false, false);
        self.order.send_replace(Order::Follow(source));
    }

    /// For a store that follows no more.
    pub fn note_promotion(&self) {
        *self.status() = LinkStatus::default();
        self.set_loading(false);
        self.is_following.store(false, Relaxed);
        self.order.send_replace(Order::Serve);
    }
}

impl super::Server {
    /// Blocks until an engine with the options that it returns fits beside the server's own.
    pub fn make_room_for_second_engine(&self) -> Options {
        let memory_bytes = crate::tuning::DUMP_ENGINE_BYTES;
        // Beside its budget it has buffers, and so has whoever uses it.
        self.engine.block_on(self.engine.announce_memory(2 * memory_bytes as usize));
        Options { memory_bytes, memory_probe: None, ..self.config().engine_options() }
    }
}

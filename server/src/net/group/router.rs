//! Takes each client to the leader: this node's engine, or another node's socket.
//!
//! A connection belongs to one leader, and is closed when that changes. Nothing is ever sent again or
//! answered with an error in its place, since a command that was under way may have run.

use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::{Arc, Weak};

use forebay_engine::Engine;
use forebay_group::{Forwarded, Group, Leadership};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::splice::splice;
use crate::connection::Connection;
use crate::net::accept::register;
use crate::net::driver::Driver;
use crate::net::transport::Transport;
use crate::state::{Client, Endpoints, Server, Shared, Signals};
use crate::tuning;

/// Clients take this code for a failure to connect, and try again.
const NO_LEADER: &str = "-LOADING the group has no leader: this node does not reach a majority of \
    its members\r\n";

/// What the connections of a member share.
pub struct Router {
    pub(super) shared: Arc<Shared>,
    pub(super) group: Group,
    /// What the connections of the last term that this node has led run on.
    led: Mutex<(u64, Weak<Server>)>,
    is_stopping: watch::Sender<bool>,
}

enum Route {
    Here(Arc<Server>),
    There(forebay_group::Connection),
}

impl Router {
    /// For a daemon whose store is `group`'s.
    pub fn new(shared: Arc<Shared>, group: Group) -> Router {
        Router { shared, group, led: Mutex::default(), is_stopping: watch::Sender::new(false) }
    }

    /// Has each connection end once it has the replies that are owed to it.
    pub fn stop(&self) {
        self.is_stopping.send_replace(true);
    }

    pub(super) async fn stopped(&self) {
        _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    /// That of the last term that this node has led, while it has connections.
    pub fn last_server(&self) -> Option<Arc<Server>> {
        self.led.lock().1.upgrade()
    }

    /// Rolls back a script that is running when another node takes over. It could never commit, and
    /// this node cannot follow while it holds the lock.
    pub async fn interrupt_deposed_scripts(self: Arc<Self>) {
        let mut terms = self.group.term();
        while terms.changed().await.is_ok() {
            self.interrupt_if_deposed();
        }
    }

    /// Sends a client on to the next leader if its task hangs in a write, and so cannot do that itself.
    pub async fn disconnect_deposed_writers(self: Arc<Self>) {
        let mut leadership = self.group.leadership();
        while leadership.changed().await.is_ok() {
            while let Ok(Ok(())) = timeout(tuning::DEPOSED_GRACE, leadership.changed()).await {}
            if !matches!(*leadership.borrow(), Leadership::Here { .. }) {
                let clients = self.shared.clients.all();
                clients.iter().filter(|it| it.awaits_journal()).for_each(|it| it.disconnect());
            }
        }
    }

    fn interrupt_if_deposed(&self) {
        let (led_term, server) = self.led.lock().clone();
        if let Some(server) = server.upgrade().filter(|_| led_term < *self.group.term().borrow()) {
            server.busy.interrupt_for_shutdown();
        }
    }

    fn server(&self, term: u64, engine: Engine) -> Arc<Server> {
        let mut led = self.led.lock();
        let known = led.1.upgrade().filter(|_| led.0 == term);
        let server = known.unwrap_or_else(|| {
            // The last leader may have changed them.
            self.shared.refresh_member_users();
            Arc::new(Server::on(Arc::clone(&self.shared), engine))
        });
        *led = (term, Arc::downgrade(&server));
        drop(led);
        self.interrupt_if_deposed();
        server
    }

    /// Serves a client of this node's own ports. During an election it is held for a while.
    pub(in crate::net) async fn serve(
        &self,
        client: Arc<Client>,
        is_trusted: bool,
        mut transport: Transport,
    ) {
        let mut leadership = self.group.leadership();
        let origin = encode_origin(&client.endpoints, is_trusted);
        let finding = Box::pin(self.find(&mut leadership, origin));
        let route = tokio::select! {
            route = timeout(tuning::LEADER_WAIT, finding) => route,
            () = self.stopped() => return,
        };
        match route {
            Ok(Route::Here(server)) => drive(server, client, transport, leadership).await,
            Ok(Route::There(leader)) => {
                let ending = async {
                    tokio::select! {
                        _ = leadership.changed() => tuning::DEPOSED_SILENCE,
                        () = self.stopped() => tuning::SHUTDOWN_GRACE,
                    }
                };
                splice(transport, leader, self.shared.clients.buffers(), ending).await;
            }
            Err(_) => {
                self.shared.stats.rejected_connections.add(1);
                _ = transport.writer().write_all(NO_LEADER.as_bytes()).await;
                transport.linger().await;
            }
        }
    }

    /// Leaves `leadership` at the leader that it has found. None of the client's bytes has been read,
    /// so it can try any number of times.
    async fn find(&self, leadership: &mut watch::Receiver<Leadership>, origin: String) -> Route {
        loop {
            let known = leadership.borrow_and_update().clone();
            let trying = async {
                match known {
                    Leadership::Here { term, engine } => {
                        return Some(Route::Here(self.server(term, engine)));
                    }
                    Leadership::There { address, .. } => {
                        if let Ok(leader) = self.group.forward(&address, origin.clone()).await {
                            return Some(Route::There(leader));
                        }
                    }
                    Leadership::Unknown => {}
                }
                sleep(tuning::LEADER_RETRY_PAUSE).await;
                None
            };
            tokio::select! {
                biased;
                route = trying => if let Some(route) = route { return route },
                _ = leadership.changed() => {}
            }
        }
    }

    /// Serves a client of another node's. It is never passed on again.
    pub(super) async fn serve_forwarded(&self, forwarded: Forwarded, socket: Arc<OwnedFd>) {
        let Forwarded { mut connection, origin } = forwarded;
        let mut leadership = self.group.leadership();
        let Leadership::Here { term, engine } = leadership.borrow_and_update().clone() else {
            return;
        };
        let Some((endpoints, is_trusted)) = decode_origin(&origin) else { return };
        let server = self.server(term, engine);
        match register(&self.shared, socket.clone(), endpoints, is_trusted) {
            Ok(client) => {
                let (id, transport) = (client.id, Transport::Forwarded(connection, socket));
                drive(server, client, transport, leadership).await;
                self.shared.clients.unregister(id);
            }
            Err(line) => {
                _ = connection.write_all(line.as_bytes()).await;
                Transport::Forwarded(connection, socket).linger().await;
            }
        }
    }
}

/// Runs a client's commands for as long as this node leads, and then sends what it is owed.
async fn drive(
    server: Arc<Server>,
    client: Arc<Client>,
    transport: Transport,
    mut leadership: watch::Receiver<Leadership>,
) {
    let mut driver =
        Driver::new(&server, Connection::new(Arc::clone(&server), Arc::clone(&client)), transport);
    let mut serving = pin!(driver.serve());
    let is_over = tokio::select! {
        biased;
        () = &mut serving => true,
        _ = leadership.changed() => {
            client.signal(Signals::DRAIN);
            let deadline = Instant::now() + tuning::DEPOSED_SENDING;
            loop {
                let is_over = timeout(tuning::DEPOSED_GRACE, &mut serving).await.is_ok();
                // A reply that is on its way to a slow client may be a job.
                if is_over || !client.awaits_reader() || Instant::now() >= deadline {
                    break is_over;
                }
            }
        }
    };
    // The connection may be waiting for a majority that never comes, and an engine that runs no more
    // transactions cannot let go of a waiter. Neither must keep the client waiting.
    client.disconnect();
    if !is_over {
        serving.await;
    }
}

fn encode_origin(Endpoints { peer, local, is_unix }: &Endpoints, is_trusted: bool) -> String {
    format!("{is_trusted}\n{is_unix}\n{peer}\n{local}")
}

fn decode_origin(origin: &str) -> Option<(Endpoints, bool)> {
    let mut lines = origin.lines();
    let (is_trusted, is_unix) = (lines.next()?.parse().ok()?, lines.next()?.parse().ok()?);
    Some((
        Endpoints { peer: lines.next()?.into(), local: lines.next()?.into(), is_unix },
        is_trusted,
    ))
}

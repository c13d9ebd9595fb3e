//! The life of a daemon that is a member of a group.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use forebay_group::{Error, Group, Leadership, Settings};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::timeout;

use super::{Reloader, Signals, announce, cannot_open, drain, start};
use crate::acl::Users;
use crate::command::table;
use crate::config::{Config, Endpoint, read_unmarked};
use crate::net::{Certificates, Dialer, Front, Listeners, Router, listen_for_peers, serve_peers};
use crate::state::{Contact, Member, Shared, Store};
use crate::tuning;

const REMEDY: &str = "empty the directory, and the node gets all data from its group";

/// The group has a thread of its own, so that heartbeats never wait for a client's commands.
pub(super) fn runtime() -> Result<Runtime> {
    Ok(Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("forebay-raft")
        .enable_all()
        .build()?)
}

fn settings(config: &Config, own: &Endpoint) -> Result<Settings> {
    let file = config.raft_secret_file.as_ref().context("raft-listen needs raft-secret-file")?;
    let contact = Contact {
        host: config.sentinel_announce_host.clone().unwrap_or_else(|| own.host.clone()),
        port: Some(config.sentinel_announce_port)
            .filter(|&port| port != 0)
            .unwrap_or(config.client_port()),
        sentinel_port: config.sentinel_port,
    };
    Ok(Settings {
        address: own.to_string(),
        members: config.raft_members.iter().map(Endpoint::to_string).collect(),
        secret: read_unmarked(file)?.trim_ascii().into(),
        contact: contact.encode(),
    })
}

/// Returns once another member leads, the connections have been drained and the store is closed.
pub(super) async fn serve(config: Config, file: Option<PathBuf>, runtime: Handle) -> Result<()> {
    let mut signals = Signals::new()?;
    let settings = settings(&config, config.raft_address().context("raft-listen is not set")?)?;
    let certificates = Certificates::read(&config)?;
    let dialer = Arc::new(Dialer::new(certificates.clone()));
    let users = Users::configured(&config, table::acl_rows())?;
    let opening = Group::open(config.dir.clone(), config.engine_options(), settings, dialer);
    let group = runtime.spawn(opening).await?.map_err(|error| match error {
        Error::Store(error) => cannot_open(&config, error, REMEDY),
        error => error.into(),
    })?;
    let listeners = Listeners::bind(&config, &certificates)?;
    let peers = {
        let _within = runtime.enter();
        listen_for_peers(&config)?
    };
    announce(&config);

    let member = Member { group: group.clone(), runtime: runtime.clone() };
    let shared = Arc::new(Shared::new(Store::Member(member.clone()), config, file, users));
    shared.refresh_member_users();
    let router = Arc::new(Router::new(Arc::clone(&shared), group.clone()));
    let front = Front::Member(Arc::clone(&router));
    let reloader = Reloader::new(Arc::clone(&shared), front.clone(), certificates.clone());
    let peers =
        runtime.spawn(serve_peers(peers, certificates, Arc::clone(&router), Handle::current()));
    runtime.spawn(Arc::clone(&router).interrupt_deposed_scripts());
    runtime.spawn(Arc::clone(&router).disconnect_deposed_writers());
    let mut running = runtime.spawn(async move { group.run().await });
    let mut accepting = start(listeners, &shared, front);
    tokio::select! {
        () = signals.wait(&shared, reloader) => {}
        ended = &mut running => {
            let Err(error) = ended?;
            let is_damage = matches!(error, Error::Store(forebay_engine::Error::Damaged(_)));
            let remedy = if is_damage { format!("; {REMEDY}") } else { String::new() };
            return Err(anyhow!("this node cannot go on in its group: {error}{remedy}"));
        }
    }
    accepting.shutdown().await;
    let leads = matches!(*member.group.leadership().borrow(), Leadership::Here { .. });
    if leads {
        // It waits for the engine's lock, which a script may never give up.
        let handing_over = member.run(async |group| group.hand_over(None).await);
        match timeout(tuning::SHUTDOWN_GRACE, handing_over).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "stopping without a successor"),
            Err(_) => tracing::warn!("stopping without a successor, since the store is busy"),
        }
    }
    router.stop();
    drain(&shared).await;
    // A script that has outlasted the grace period is rolled back.
    router.last_server().inspect(|server| server.busy.interrupt_for_shutdown());
    peers.abort();
    running.abort();
    _ = running.await;
    member.run(async |group| group.close().await).await.context("cannot close the store")
}

//! Redis with two replicas, all of which sync every write.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::rates::{Cost, Load};
use crate::commands::scenario::stage::Stage;
use crate::load::{Ledger, Order, Session};
use crate::resp::{Client, Endpoint};
use crate::servers::{Fsync, Process, Settings, free_addresses};
use crate::system::{scratch_folder, wait_for};

pub fn measure(stage: &Stage, load: &Load) -> Result<Option<Cost>> {
    let Ok(redis) = stage.options.product("redis") else { return Ok(None) };
    let (addresses, settings) = (free_addresses::<3>()?, Settings::new(Fsync::Always, ""));
    let (mut folders, mut nodes) = (Vec::new(), Vec::new());
    for address in addresses {
        let folder = scratch_folder(&stage.options.dir)?;
        let mut command = redis.command(&settings, address.port(), folder.path());
        // With the default limit a replica that is behind is dropped, and starts all over.
        command.args(["--repl-diskless-sync-delay", "0"]);
        command.args(["--client-output-buffer-limit", "replica", "0", "0", "0"]);
        if address != addresses[0] {
            command.args(["--replicaof", "127.0.0.1", &addresses[0].port().to_string()]);
        }
        folders.push(folder);
        nodes.push(Process::spawn("redis", &mut command)?);
    }
    let endpoint = Endpoint { address: addresses[0], password: None, pid: None };
    let synced = || {
        let mut client = Client::connect(&endpoint)?;
        client.run("SET ready 1")?;
        Ok::<_, anyhow::Error>(client.run("WAITAOF 1 2 200")?.last().is_some_and(|it| it == "2"))
    };
    let (limit, pause) = (Duration::from_secs(30), Duration::from_millis(50));
    ensure!(wait_for(limit, pause, || Ok(synced().unwrap_or(false)))?, "the replicas do not sync");
    let ledger = Ledger::new(load.shape.0, Order::Queue);
    let mut session = Session::new(endpoint, "b:", load.payloads.clone(), ledger);
    // The master and one replica are a majority, which is what the others wait for.
    load.on_list(&mut session, Some("WAITAOF 1 1 0"), &nodes).map(Some)
}

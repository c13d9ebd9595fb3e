//! NATS JetStream: a work queue with three replicas, which sync every write.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use async_nats::jetstream::{self, Context};

use super::{Cost, Load, Producer, drive, once_started, runtime};
use crate::commands::scenario::stage::Stage;
use crate::servers::{Process, free_addresses};
use crate::system::scratch_folder;

const QUEUE: &str = "jobs";

pub fn measure(stage: &Stage, load: &Load) -> Result<Option<Cost>> {
    let Ok(program) = stage.options.peer_program("nats", "nats-server") else { return Ok(None) };
    let (folder, addresses) = (scratch_folder(&stage.options.dir)?, free_addresses::<6>()?);
    let (clients, peers) = addresses.split_at(3);
    let routes = Vec::from_iter(peers.iter().map(|peer| format!("nats://{peer}"))).join(", ");
    let mut nodes = Vec::new();
    for index in 0..3 {
        let data = folder.path().join(index.to_string());
        let settings = format!(
            "server_name: \"{index}\"\nlisten: \"{}\"\n\
             jetstream {{ store_dir: {data:?}, sync_interval: always }}\n\
             cluster {{ name: bench, listen: \"{}\", routes: [{routes}] }}\n",
            clients[index], peers[index],
        );
        fs::write(data.with_extension("conf"), settings)?;
        let mut command = Command::new(&program);
        nodes.push(Process::spawn("nats", command.arg("-c").arg(data.with_extension("conf")))?);
    }
    let runtime = runtime()?;
    let leader: usize = once_started(&runtime, &mut nodes, async || {
        let (name, retention) = (QUEUE.into(), RetentionPolicy::WorkQueue);
        let config = Config { name, retention, num_replicas: 3, ..Config::default() };
        let mut stream = connect(clients[0]).await?.get_or_create_stream(config).await?;
        let cluster = stream.info().await?.cluster.clone().context("the stream has no cluster")?;
        ensure!(
            cluster.replicas.iter().filter(|it| it.current).count() == 2,
            "replicas are missing"
        );
        Ok(cluster.leader.context("the stream has no leader")?.parse()?)
    })?;
    drive(&runtime, &nodes, load, async || connect(clients[leader]).await).map(Some)
}

async fn connect(address: SocketAddr) -> Result<Context> {
    Ok(jetstream::new(async_nats::connect(address.to_string()).await?))
}

impl Producer for Context {
    async fn push(&self, jobs: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let mut acknowledgements = Vec::new();
        for job in jobs {
            acknowledgements.push(self.publish(QUEUE, job.into()).await?);
        }
        for acknowledgement in acknowledgements {
            acknowledgement.await?;
        }
        Ok(())
    }

    async fn count(&self) -> Result<u64> {
        Ok(self.get_stream(QUEUE).await?.cached_info().state.messages)
    }
}

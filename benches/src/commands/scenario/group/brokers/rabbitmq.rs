//! RabbitMQ: a quorum queue on three nodes, with publisher confirms.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Result, ensure};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};

use super::{Cost, Load, Producer, drive, once_started, runtime};
use crate::commands::scenario::stage::Stage;
use crate::servers::{Process, free_addresses};
use crate::system::scratch_folder;

const QUEUE: &str = "jobs";
const PERSISTENT: u8 = 2;

pub fn measure(stage: &Stage, load: &Load) -> Result<Option<Cost>> {
    let find = |program| stage.options.peer_program("rabbitmq", program);
    let (Ok(program), Ok(mapper)) = (find("rabbitmq-server"), find("epmd")) else {
        return Ok(None);
    };
    let (folder, [names, addresses @ ..]) =
        (scratch_folder(&stage.options.dir)?, free_addresses::<7>()?);
    let ((clients, peers), names) = (addresses.split_at(3), names.port().to_string());
    // Otherwise Erlang starts a port mapper that stays behind, and listens on every interface.
    let mut command = Command::new(&mapper);
    let _mapper = Process::spawn("epmd", command.args(["-address", "127.0.0.1", "-port", &names]))?;
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let erlang = mapper.parent().map(Into::into);
    let path = std::env::join_paths(erlang.into_iter().chain(std::env::split_paths(&inherited)))?;
    let cookie = format!("-start_epmd false -setcookie {:032x}", fastrand::u128(..));

    let (runtime, mut nodes) = (runtime()?, Vec::new());
    for index in 0..3 {
        let data = folder.path().join(index.to_string());
        // Each joins the first as it starts, so the queue is made only once all three are members.
        let settings = format!(
            "listeners.tcp.1 = {}\ndistribution.listener.interface = 127.0.0.1\n\
             cluster_formation.peer_discovery_backend = classic_config\n\
             cluster_formation.classic_config.nodes.1 = node0@localhost\n",
            clients[index],
        );
        fs::create_dir(&data)?;
        fs::write(data.join("rabbitmq.conf"), settings)?;
        let mut command = Command::new(&program);
        command.env("PATH", &path).env("HOME", &data).env("ERL_EPMD_PORT", &names);
        command.env("RABBITMQ_NODENAME", format!("node{index}@localhost"));
        command.env("RABBITMQ_DIST_PORT", peers[index].port().to_string());
        command.env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", &cookie);
        command.env("RABBITMQ_CONFIG_FILE", data.join("rabbitmq.conf"));
        command.env("RABBITMQ_ENABLED_PLUGINS_FILE", data.join("plugins"));
        command.env("RABBITMQ_MNESIA_BASE", &data).env("RABBITMQ_LOG_BASE", &data);
        nodes.push(Process::spawn("rabbitmq", &mut command)?);
        once_started(&runtime, &mut nodes, async || connect(clients[index]).await.map(drop))?;
    }
    // The node on which a queue is declared leads it.
    runtime.block_on(async { connect(clients[0]).await?.count().await })?;
    let has_replica = |index: usize| {
        let queues = folder
            .path()
            .join(format!("{index}/node{index}@localhost/quorum/node{index}@localhost"));
        fs::read_dir(queues).is_ok_and(|mut it| it.any(|it| it.is_ok_and(|it| it.path().is_dir())))
    };
    let cost = drive(&runtime, &nodes, load, async || connect(clients[0]).await)?;
    ensure!((0..3).all(has_replica), "the queue is not on all three nodes");
    Ok(Some(cost))
}

struct Publisher {
    channel: Channel,
    _connection: Connection,
}

async fn connect(address: SocketAddr) -> Result<Publisher> {
    let url = format!("amqp://{address}/%2f");
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(ConfirmSelectOptions::default()).await?;
    Ok(Publisher { channel, _connection: connection })
}

impl Producer for Publisher {
    async fn push(&self, jobs: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let mut confirms = Vec::new();
        for job in jobs {
            let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
            let options = BasicPublishOptions::default();
            confirms.push(
                self.channel
                    .basic_publish("".into(), QUEUE.into(), options, &job, properties)
                    .await?,
            );
        }
        for confirm in confirms {
            ensure!(confirm.await?.is_ack(), "a job was refused");
        }
        Ok(())
    }

    /// It makes the queue if that is not there yet.
    async fn count(&self) -> Result<u64> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        let queue =
            self.channel.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), arguments);
        Ok(queue.await?.message_count().into())
    }
}

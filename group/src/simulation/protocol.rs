//! What a node does with callers that it cannot trust, or cannot understand.

use forebay_engine::replication::Slice;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, address};
use super::network::Port;
use super::{check, ms, simulate};
use crate::peer::{self, Purpose};
use crate::{Connection, Transport};

/// Sends bytes, and returns what comes back before the node hangs up.
async fn answer_to(mut connection: Connection, bytes: &[u8]) -> Vec<u8> {
    _ = connection.write_all(bytes).await;
    _ = connection.shutdown().await;
    let mut answer = Vec::new();
    _ = timeout(ms(3000), connection.read_to_end(&mut answer)).await.expect("it hangs up");
    answer
}

#[test]
fn a_node_with_another_secret_stays_outside() {
    simulate(1, async {
        let cluster = Cluster::new(1, 3);
        cluster.machine(1).secret = b"not what the others know".into();
        cluster.heal();
        sleep(ms(3000)).await;
        let status = cluster.group(0).unwrap().status();
        assert!(status.group.is_none());
        assert!(status.members[1].problem.as_ref().unwrap().contains("secret"));
        assert_eq!(status.members[2].problem, None);
    });
}

#[test]
fn a_caller_without_the_secret_gets_only_the_greeting() {
    simulate(2, async {
        let cluster = Cluster::start(2, 1);
        let (port, _) = Port::listen(&cluster.network, "stranger");
        for bytes in [&b""[..], b"PING\r\n", &[0; 48], &[0xff; 5000]] {
            assert_eq!(answer_to(port.connect(&address(0)).await.unwrap(), bytes).await.len(), 32);
        }
    });
}

#[test]
fn a_malformed_frame_costs_only_its_connection() {
    simulate(3, async {
        let (cluster, mut rng) = (Cluster::start(3, 3), fastrand::Rng::with_seed(3));
        let leader = cluster.settled().await.unwrap();
        leader.push(0..20).await.unwrap();
        let follower = cluster.group((leader.index + 1) % 3).unwrap().node;
        let mut slices = Vec::new();
        leader
            .group
            .replica()
            .read(2, 2, 1)
            .unwrap()
            .iter()
            .for_each(|entry| entry.encode(&mut slices));
        let [Slice::Bytes(entry)] = &slices[..] else { panic!("the entry is small") };
        for round in 0..300 {
            let purpose = [Purpose::Probe, Purpose::Append, Purpose::Snapshot]
                .into_iter()
                .nth(round % 3)
                .unwrap();
            let opened = peer::open(
                &leader.group.node,
                &follower.settings.address,
                Some(follower.id),
                purpose,
            )
            .await;
            // A vote of the first term that has won, no previous entry, and then part of a real one.
            let mut body = [&[0, 0, 1, 0, 0], &entry[..]].concat();
            body.truncate(rng.usize(6..body.len()));
            if rng.bool() {
                rng.fill(&mut body[1..]);
            }
            let len = [body.len() as u32, body.len() as u32, u32::MAX, 7][rng.usize(..4)];
            let frame =
                [&len.to_le_bytes(), &crc32c::crc32c(&body).to_le_bytes(), &body[..]].concat();
            assert_eq!(answer_to(opened.unwrap(), &frame).await, b"");
        }
        leader.push(20..30).await.unwrap();
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..30));
    });
}

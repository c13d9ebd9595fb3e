//! The metrics of queues, streams and sorted sets.

use forebay_engine::{Db, Error, GroupInfo, QueueInfo, Txn};

use super::key_scan::{Ranking, Totals};
use super::page::{Page, key_labels, label};
use crate::state::Server;
use crate::tuning::METRICS_GROUPS_MAX;

/// A name, its help, and how to read its value.
type Gauge<T, V> = (&'static str, &'static str, fn(&T) -> V);

#[rustfmt::skip]
const QUEUE_GAUGES: [Gauge<Backlog, f64>; 8] = [
    ("queue_length", "Ready jobs.", |it| it.info.ready as f64),
    ("queue_bytes", "Their total length.", |it| it.info.bytes as f64),
    ("queue_oldest_seconds", "The age of the oldest.", |it| it.info.oldest_age_ms as f64 / 1e3),
    ("queue_leased", "Jobs that workers have claimed.", |it| it.info.leased as f64),
    ("queue_delayed", "Jobs whose time has not come.", |it| it.info.delayed as f64),
    ("queue_parked", "Jobs that wait for a key that can take them.", |it| it.info.parked as f64),
    ("queue_waiting", "Jobs that wait for an earlier one of their group.", |it| it.waiting as f64),
    ("queue_paused", "1 while it hands out no jobs.", |it| u8::from(it.is_paused).into()),
];

const GROUP_GAUGES: [Gauge<GroupInfo, Option<i64>>; 2] = [
    ("group_lag", "Entries that a group has yet to deliver.", |info| info.lag),
    ("group_pending", "Entries not yet acknowledged.", |info| info.pending.try_into().ok()),
];

struct Backlog {
    info: QueueInfo,
    waiting: u64,
    is_paused: bool,
}

struct StreamInfo {
    len: u64,
    /// The groups that are furthest behind, by name.
    groups: Vec<(Vec<u8>, GroupInfo)>,
}

pub(super) async fn render(page: &mut Page, server: &Server, totals: Totals) {
    page.single("queues", "All lists.", totals.lists);
    page.single("queued_jobs", "Elements in all lists.", totals.jobs);
    let queues = read(server, "queue", totals.queues, backlog).await;
    for (name, help, value) in QUEUE_GAUGES {
        page.describe(name, "gauge", help);
        queues.iter().for_each(|(labels, info)| page.sample(name, labels, value(info)));
    }

    let len = |txn: &mut Txn, db, key: &[u8]| txn.sorted_set_len(db, key);
    page.describe("sorted_set_length", "gauge", "Members of a sorted set.");
    for (labels, len) in read(server, "sorted_set", totals.sorted_sets, len).await {
        page.sample("sorted_set_length", &labels, len);
    }

    let streams = read(server, "stream", totals.streams, stream_info).await;
    page.describe("stream_length", "gauge", "Entries in a stream.");
    streams.iter().for_each(|(labels, stream)| page.sample("stream_length", labels, stream.len));
    for (name, help, value) in GROUP_GAUGES {
        page.describe(name, "gauge", help);
        for (labels, stream) in &streams {
            for (group, info) in &stream.groups {
                if let Some(value) = value(info) {
                    page.sample(name, &format!("{labels},{}", label("group", group)), value);
                }
            }
        }
    }
}

/// The labels and the present state of each ranked key.
async fn read<T>(
    server: &Server,
    noun: &str,
    ranking: Ranking,
    info: fn(&mut Txn, Db, &[u8]) -> Result<T, Error>,
) -> Vec<(String, T)> {
    let mut found = Vec::new();
    for (db, key) in ranking.keys() {
        // A key that has changed type or cannot be read is left out, and the page is still served.
        if let Ok(info) = server.look(|txn| info(txn, db, &key)).await {
            found.push((key_labels(noun, db, &key), info));
        }
        tokio::task::coop::consume_budget().await;
    }
    found
}

fn backlog(txn: &mut Txn, db: Db, key: &[u8]) -> Result<Backlog, Error> {
    let (info, waiting) = (txn.queue_info(db, key)?, txn.queue_waiting_len(db, key)?);
    Ok(Backlog { info, waiting, is_paused: txn.queue_controls(db, key)?.is_paused })
}

fn stream_info(txn: &mut Txn, db: Db, key: &[u8]) -> Result<StreamInfo, Error> {
    let (mut stream, mut groups) = (txn.stream(db, key)?.ok_or(Error::NoSuchKey)?, Vec::new());
    stream.each_group(|group| {
        let name = group.name().to_vec();
        group.info().map(|info| groups.push((name, info)))
    })?;
    groups.sort_by_key(|(_, info)| info.last_id);
    groups.truncate(METRICS_GROUPS_MAX);
    Ok(StreamInfo { len: stream.len(), groups })
}

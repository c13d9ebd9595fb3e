//! The counters of the busiest lists and streams.

use forebay_engine::JobEvent::{self, Acknowledged, DeadLettered, Popped, Pushed, Retried};
use forebay_engine::QueueTraffic;

use super::page::{Page, key_labels};

/// What is counted, its word in the metric's name, and its help.
type Counter = (JobEvent, &'static str, &'static str);

const OF_LISTS: &[Counter] = &[
    (Pushed, "pushed", "New jobs."),
    (Popped, "popped", "Jobs popped, claimed or moved elsewhere."),
    (Acknowledged, "acknowledged", "Jobs finished by QACK or removed by LREM."),
    (Retried, "retried", "Failed attempts after which the job gets another."),
    (DeadLettered, "dead_lettered", "Jobs moved to the dead-letter list."),
];

const OF_STREAMS: &[Counter] = &[
    (Pushed, "pushed", "Entries added."),
    (Popped, "popped", "First deliveries, of all groups together."),
    (Acknowledged, "acknowledged", "Pending entries acknowledged."),
    (Retried, "retried", "Pending entries taken over by a claim."),
];

pub(super) fn render(page: &mut Page, all: &[QueueTraffic]) {
    for (noun, counters, is_stream) in [("queue", OF_LISTS, false), ("stream", OF_STREAMS, true)] {
        let queues = all.iter().filter(|queue| queue.is_stream == is_stream);
        let queues = Vec::from_iter(queues.map(|it| (key_labels(noun, it.db, &it.key), it)));
        for &(event, word, help) in counters {
            let name = format!("{noun}_{word}_total");
            page.describe(&name, "counter", help);
            queues
                .iter()
                .for_each(|(labels, queue)| page.sample(&name, labels, queue.count(event)));
        }
    }
}

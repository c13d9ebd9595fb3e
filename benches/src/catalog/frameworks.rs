//! The commands with which Celery, Sidekiq and RQ add a job and work it off, without a kept result.

use super::{Judged, Workload, jobs};
use crate::load::{Crew, Expect, Jobs, Order, Phase};
use crate::options::{Label, Scale};

const ANY: Expect = Expect::Success;
/// Their producers and workers each have one job under way.
const CONNECTIONS: usize = 50;

pub fn workloads(scale: Scale) -> Vec<Workload> {
    let row = |name, about: &str, bytes, add: Crew, work: Crew| {
        let one_each = |crew| Crew { connections: CONNECTIONS, depth: 1, ..crew };
        let add = Phase::new("add", one_each(add), Jobs::Count(scale.count(100_000)));
        let work = Phase::new("work", one_each(work), Jobs::Outstanding);
        let label = Label::new("frameworks", name, format!("{about}, {CONNECTIONS} x 1"));
        Workload {
            target: 1.5,
            judged: Judged::Together,
            order: Order::Any,
            ..Workload::new(label, bytes, [add.within(scale.seconds(0.5)), work])
        }
    };
    let crew = || Crew::new(CONNECTIONS, 1);
    let transaction = |crew: Crew, [first, second]: [&str; 2]| {
        crew.then("MULTI", ANY).send(first, ANY).send(second, ANY).send("EXEC", ANY)
    };
    // Celery keeps a job in a hash from its delivery until it is acknowledged.
    let celery_work = [
        ["ZADD @unacked_index 1767225600.5 {uuid}", "HSET @unacked {uuid} {value}"],
        ["ZREM @unacked_index {uuid}", "HDEL @unacked {uuid}"],
    ];
    let celery_take = crew().send("BRPOP @queue @queue:3 @queue:6 @queue:9 1", Expect::job_at(1));
    let celery_work = celery_work.into_iter().fold(celery_take, transaction);
    let sidekiq_add = ["MULTI", "SADD @queues default", "LPUSH @queue {new}", "EXEC"];
    let sidekiq_add = sidekiq_add.into_iter().fold(crew(), |crew, line| crew.send(line, ANY));
    let sidekiq_work = crew().send("BRPOP @queue 2", Expect::job_at(1));
    let rq = jobs::rq();
    vec![
        row("celery", "Celery's, 1 kB", 1000, crew().send("LPUSH @queue {new}", ANY), celery_work),
        row("sidekiq", "Sidekiq's, 250 B", 250, sidekiq_add, sidekiq_work),
        Workload {
            length: Some("LLEN @rq:queue"),
            ..row("rq", "RQ's, 100 B", 100, rq.add, rq.work)
        },
    ]
}

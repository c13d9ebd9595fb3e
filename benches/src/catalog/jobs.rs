//! Frameworks that keep a key for each job: the commands that they send to add one and to work it
//! off, when it has no result to keep. Workers' heartbeats are left out.

use crate::load::{Crew, Expect};

const ANY: Expect = Expect::Success;
const CONNECTIONS: usize = 16;
const DEPTH: usize = 16;

pub struct Framework {
    /// What `{script}` stands for.
    pub script: Option<&'static str>,
    pub add: Crew,
    pub work: Crew,
    /// The list of the waiting jobs' IDs.
    pub waiting: &'static str,
}

/// BullMQ does each step of a job in a script. The arguments are the step, the queue's prefix, and
/// the job's data or ID.
const BULLMQ_STEPS: &str = r#"
    local call, step, q, job = redis.call, ARGV[1], ARGV[2], ARGV[3]
    local now, token = '1767225600000', '07cd49ed-9716-4ad4-97c0-38438afd7733:0'
    local meta, events, active, marker = q .. 'meta', q .. 'events', q .. 'active', q .. 'marker'
    if step == 'add' then
        local id = call('INCR', q .. 'id')
        call('HGET', meta, 'opts.maxLenEvents')
        call('HMSET', q .. id, 'name', 'report', 'data', job, 'opts',
            cjson.encode({removeOnComplete = true, attempts = 0}),
            'timestamp', now, 'delay', 0, 'priority', 0)
        call('XADD', events, '*', 'event', 'added', 'jobId', id, 'name', 'report')
        call('HMGET', meta, 'paused', 'concurrency')
        call('LPUSH', q .. 'wait', id)
        call('ZADD', marker, 0, 0)
        call('XADD', events, 'MAXLEN', '~', 10000, '*', 'event', 'waiting', 'jobId', id)
        return id
    elseif step == 'take' then
        call('HMGET', meta, 'paused', 'concurrency', 'max', 'duration')
        call('ZRANGEBYSCORE', q .. 'delayed', 0, now, 'LIMIT', 0, 1000)
        local id = call('RPOPLPUSH', q .. 'wait', active)
        call('SET', q .. id .. ':lock', token, 'PX', 30000)
        call('XADD', events, '*', 'event', 'active', 'jobId', id, 'prev', 'waiting')
        call('HMSET', q .. id, 'processedOn', now)
        call('HINCRBY', q .. id, 'ats', 1)
        call('ZADD', marker, 0, 0)
        return {id, call('HGETALL', q .. id)}
    end
    local key = q .. job
    call('EXISTS', key)
    call('SCARD', key .. ':dependencies')
    call('ZCARD', key .. ':unsuccessful')
    call('GET', key .. ':lock')
    call('DEL', key .. ':lock')
    call('SREM', q .. 'stalled', job)
    call('HMGET', key, 'parentKey', 'parent', 'deid')
    call('LREM', active, -1, job)
    call('HGET', meta, 'opts.maxLenEvents')
    call('XTRIM', events, 'MAXLEN', '~', 10000)
    call('HINCRBY', key, 'atm', 1)
    local removed = call('DEL', key, key .. ':logs', key .. ':dependencies', key .. ':processed',
        key .. ':failed', key .. ':unsuccessful')
    call('XADD', events, '*', 'event', 'completed', 'jobId', job, 'returnvalue', 1, 'prev', 'active')
    return removed"#;

/// Its IDs count up.
pub fn bullmq() -> Framework {
    let step = |name, job| format!("EVALSHA {{script}} 1 @bull:wait {name} @bull: {job}");
    let crew = || Crew::new(CONNECTIONS, DEPTH);
    Framework {
        script: Some(BULLMQ_STEPS),
        add: crew().send(step("add", "{new}"), ANY),
        work: crew()
            .send(step("take", ""), Expect::Record { receipt: Some(0) })
            .then(step("finish", "{receipt}"), Expect::Integer(1)),
        waiting: "@bull:wait",
    }
}

/// Its IDs are random.
pub fn rq() -> Framework {
    const NOW: &str = "2026-01-01T00:00:00.000000Z";
    const RUN: &str = "638832be127a493ca74f583e3da1b63e";
    let (job, runs) = ("@rq:job:{receipt}", "@rq:executions:{receipt}");
    let run = format!("@rq:execution:{{receipt}}:{RUN}");
    let crew = || Crew::new(CONNECTIONS, DEPTH);
    let add = format!(
        "MULTI
         HSET @rq:job:{{uuid}} status queued
         HSET @rq:job:{{uuid}} created_at {NOW} data {{new}} origin default timeout 180 \
             description tasks.send_report(42) enqueued_at {NOW} result_ttl 0 status queued
         RPUSH @rq:queue {{uuid}}
         EXEC"
    );
    let start = format!(
        "MULTI
         HSET {run} id {RUN} job_id {{receipt}} created_at {NOW} last_heartbeat {NOW}
         EXPIRE {run} 240
         ZADD {runs} 1767225900 {RUN}
         EXPIRE {runs} 300
         ZADD @rq:wip 1767225840 {{receipt}}:{RUN}
         HSET {job} last_heartbeat {NOW} status started started_at {NOW}
         PERSIST {job}
         LREM @rq:intermediate 1 {{receipt}}
         EXEC"
    );
    let finish = format!(
        "SMEMBERS {job}:dependents
         MULTI
         ZREM @rq:wip {{receipt}}:{RUN}
         DEL {run}
         ZREM {runs} {RUN}
         DEL {job} {job}:dependents {job}:dependencies @rq:results:{{receipt}}
         EXEC"
    );
    let work = crew()
        .send("LMOVE @rq:queue @rq:intermediate LEFT RIGHT", Expect::Receipt)
        .then(format!("HGETALL {job}"), Expect::Record { receipt: None });
    Framework {
        script: None,
        add: add.lines().fold(crew(), |crew, command| crew.send(command, ANY)),
        work: [start, finish].iter().fold(work, |mut crew, commands| {
            crew.stages.push(commands.lines().map(|command| (command.into(), ANY)).collect());
            crew
        }),
        waiting: "@rq:queue",
    }
}

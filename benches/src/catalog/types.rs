//! The commands that job frameworks use around their lists.

use super::Workload;
use super::lists::{Shape, brief, single};
use crate::load::{Crew, Expect, Jobs, Pick};
use crate::options::{Label, Scale};

const SHAPE: Shape = (16, 16);
const ANY: Expect = Expect::Success;
const ONE: Expect = Expect::Integer(1);

/// A job's way through a framework: a queue, a record, an index and a counter.
const JOB_SCRIPT: &str = "
    redis.call('RPUSH', KEYS[1], ARGV[1])
    redis.call('HSET', KEYS[2], 'state', cjson.encode({attempt = 1, id = ARGV[2]}))
    redis.call('ZADD', KEYS[3], ARGV[2], ARGV[2])
    redis.call('INCR', KEYS[4])
    redis.call('ZREM', KEYS[3], ARGV[2])
    redis.call('DEL', KEYS[2])
    return redis.call('LPOP', KEYS[1])";

pub fn workloads(scale: Scale) -> Vec<Workload> {
    // The first command runs on as many numbers as it has time for, and the others on the same.
    let family = |name, about: &str, bytes, commands: &[(&str, Expect)]| {
        let count = 100_000.min((160 << 20) / bytes as u64);
        let phases = commands.iter().enumerate().map(|(index, &(command, expect))| match index {
            0 => brief(scale, SHAPE, command, expect, count),
            _ => single(SHAPE, command, expect, Jobs::Again).picking(Pick::Shuffled),
        });
        let label = Label::new("types", name, format!("{about}, 16 x 16"));
        Workload { length: None, ..Workload::new(label, bytes, phases.collect::<Vec<_>>()) }
    };
    let strings = [
        ("SET @key:{n} {value}", ANY),
        ("GET @key:{n}", Expect::VALUE),
        ("EXPIRE @key:{n} 3600", ONE),
        ("DEL @key:{n}", ONE),
    ];
    let subscriber = Crew {
        greeting: Some("SUBSCRIBE @channel"),
        ..Crew::new(1, 1).send("", Expect::job_at(2))
    };
    let publish =
        brief(scale, SHAPE, "PUBLISH @channel {new}", ONE, 500_000).followed_by(subscriber);

    vec![
        family("string", "100 B strings", 100, &strings),
        family("string-16kb", "16 KiB strings", 16 << 10, &strings),
        family(
            "counter",
            "100 counters",
            10,
            &[("INCR @count:{n%100}", ANY), ("HINCRBY @counts field{n%100} 1", ANY)],
        ),
        family(
            "bitmap",
            "one bitmap",
            10,
            &[
                ("SETBIT @seen {n} 1", Expect::Integer(0)),
                ("GETBIT @seen {n}", ONE),
                ("BITCOUNT @seen", ANY),
            ],
        ),
        family(
            "hyperloglog",
            "one HyperLogLog",
            10,
            &[("PFADD @users user{n}", ANY), ("PFCOUNT @users", ANY)],
        ),
        family(
            "hash",
            "a small hash per job",
            100,
            &[
                ("HSET @job:{n} data {value} status queued attempts 0", Expect::Integer(3)),
                ("HGET @job:{n} data", Expect::VALUE),
                ("HINCRBY @job:{n} attempts 1", ONE),
                ("HGETALL @job:{n}", ANY),
                ("DEL @job:{n}", ONE),
            ],
        ),
        family(
            "hash-large",
            "one hash of 100 B values",
            100,
            &[
                ("HSET @hash field{n} {value}", ONE),
                ("HGET @hash field{n}", Expect::VALUE),
                ("HDEL @hash field{n}", ONE),
            ],
        ),
        family(
            "set",
            "one set",
            10,
            &[
                ("SADD @set member{n}", ONE),
                ("SISMEMBER @set member{n}", ONE),
                ("SREM @set member{n}", ONE),
            ],
        ),
        family(
            "zset",
            "one sorted set of 100 B members",
            100,
            &[
                ("ZADD @due {n} {value}", ONE),
                ("ZSCORE @due {value}", Expect::Number),
                ("ZRANGEBYSCORE @due {n} +inf LIMIT 0 1", Expect::VALUE),
                ("ZREM @due {value}", ONE),
            ],
        ),
        family(
            "zset-pop",
            "a priority queue of 100 B members",
            100,
            &[("ZADD @due {n%1000} {value}", ONE), ("ZPOPMIN @due", ANY)],
        ),
        Workload {
            length: None,
            ..Workload::new(
                Label::new("types", "pubsub", "100 B PUBLISH, 16 x 16, to one subscriber"),
                100,
                [publish],
            )
        },
        Workload {
            script: Some("return ARGV[1]"),
            ..family(
                "script-empty",
                "a script that returns its argument",
                100,
                &[("EVALSHA {script} 0 {value}", Expect::VALUE)],
            )
        },
        Workload {
            script: Some(JOB_SCRIPT),
            ..family(
                "script-job",
                "a script of seven commands",
                100,
                &[("EVALSHA {script} 4 @queue @job:{n} @active @done {new} {n}", Expect::JOB)],
            )
        },
    ]
}

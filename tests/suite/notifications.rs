//! Keyspace notifications.

use std::collections::BTreeSet;

use forebay_tests::{Client, Server, TINY, same_as_redis, wait_until};

/// A client, and a subscriber to all events.
struct Listener {
    client: Client,
    subscriber: Client,
}

impl Listener {
    fn new(server: &Server) -> Listener {
        let (mut client, mut subscriber) = (server.client(), server.client());
        client.check("CONFIG SET notify-keyspace-events EAnoc", "OK");
        subscriber.check("PSUBSCRIBE *", r#"["psubscribe", "*", 1]"#);
        Listener { client, subscriber }
    }

    /// The next event, as `name key`.
    fn next(&mut self) -> String {
        let message = self.subscriber.read();
        let [.., channel, key] = message.items() else { panic!("{message:?}") };
        format!("{} {}", channel.text().rsplit(':').next().unwrap(), key.text())
    }

    /// Runs commands that `;` separates, and returns the events since the last call.
    fn events_of(&mut self, commands: &str) -> String {
        commands.split(';').for_each(|command| _ = self.client.run(command.trim()));
        self.client.check("PUBLISH the end", "1");
        Vec::from_iter(std::iter::repeat_with(|| self.next()).take_while(|it| it != "the end"))
            .join(", ")
    }
}

/// Each line starts from no keys.
const STORIES: &str = "
SET a 1; SET a 2 EX 100; SET a 3 KEEPTTL; SET a 4 NX; GETSET a 5; SETEX a 100 6; GETDEL a; DEL a
MSET a 1 b 2; APPEND a 1; SETRANGE a 0 2; INCR a; DECRBY a 2; INCRBYFLOAT a 0.5; UNLINK b a
INCREX a EX 100; INCREX a BYFLOAT 0.5; GETEX a PERSIST; GETEX a EX 100; GETEX a PXAT 1
SET a 1; EXPIRE a 100; PERSIST a; PERSIST a; PEXPIREAT a 1
SETBIT a 1 1; SETBIT a 1 1; BITFIELD a SET u8 0 9; BITOP NOT b a; PFADD c x; PFADD c x; PFMERGE d c
SET a 1 EX 100; RENAME a b; COPY b a; RPUSH c x; RENAME c a; COPY a b REPLACE; MOVE b 1; SET a 1
RPUSH a 1 2 3 4 5; LPUSHX a 0; LSET a 0 9; LINSERT a AFTER 9 8; LREM a 0 8; LTRIM a 0 -1; LTRIM a 0 3
RPUSH a 1 2 3 4; LMOVE a a LEFT RIGHT; RPOPLPUSH a b; SORT a STORE c; BRPOP a 0; LMPOP 1 a LEFT COUNT 9
HSET a f 1 g 1; HSETNX a f 2; HINCRBY a f 1; HINCRBYFLOAT a f 0.5; HGETDEL a FIELDS 1 g; HDEL a f
SADD a 1 2; SADD a 1; SMOVE a b 1; SUNIONSTORE c a b; SINTERSTORE c a b; SREM b 1; SPOP a
ZADD a 1 x 2 y 3 z; ZADD a 1 x; ZINCRBY a 1 x; ZRANGESTORE b a 0 -1; ZREM a x; ZMPOP 1 a MAX; ZPOPMIN a
ZADD a 1 x 2 y; ZUNIONSTORE b 1 a; ZREMRANGEBYSCORE a 1 1; ZREMRANGEBYRANK a 0 -1; ZDIFFSTORE b 1 a
XADD a 1-1 f v; XADD a MAXLEN 1 2-1 f v; XSETID a 3-1; XDEL a 2-1; XTRIM a MAXLEN 0
XGROUP CREATE a g 0 MKSTREAM; XADD a 1-1 f v; XREADGROUP GROUP g c STREAMS a >; XCLAIM a g d 0 1-1
XGROUP CREATE a g 0 MKSTREAM; XGROUP CREATECONSUMER a g c; XGROUP DELCONSUMER a g c; XGROUP DESTROY a g
MULTI; RPUSH a 1; INCR a; LPOP a; EXEC; EVAL \"redis.call('SET', 'b', 1) redis.call('LPOP', 'b')\" 0
";

#[test]
fn commands_have_the_events_that_they_do_in_redis() {
    let servers = [Server::redis(), Server::start()];
    let mut listeners = servers.each_ref().map(Listener::new);
    for story in STORIES.trim().lines() {
        let [expected, found] =
            listeners.each_mut().map(|it| it.events_of(&format!("FLUSHALL; {story}")));
        assert!(!expected.is_empty());
        assert_eq!(found, expected, "{story}");
    }
}

#[test]
fn the_setting_chooses_classes_and_channels() {
    same_as_redis(
        r#"
        sub: PSUBSCRIBE __key* => ["psubscribe", "__key*", 1]
        RPUSH unseen a => 1
        CONFIG SET notify-keyspace-events KE? => -ERR ..
        CONFIG SET notify-keyspace-events mlEK => OK
        CONFIG GET notify-keyspace-events => ["notify-keyspace-events", "lKEm"]
        SELECT 2 => OK
        SET unseen 1 => OK
        RPUSH q a => 1
        sub: => ["pmessage", "__key*", "__keyspace@2__:q", "rpush"]
        sub: => ["pmessage", "__key*", "__keyevent@2__:rpush", "q"]
        GET none => nil
        sub: => ["pmessage", "__key*", "__keyspace@2__:none", "keymiss"]
        "#,
    );
}

#[test]
fn a_waiters_events_follow_those_of_the_push() {
    for server in [Server::redis(), Server::start()] {
        let (mut listener, mut worker) = (Listener::new(&server), server.client());
        worker.send("BLMOVE q busy RIGHT LEFT 0");
        listener.client.wait_for_blocked(1);
        assert_eq!(
            listener.events_of("RPUSH q a"),
            "new q, rpush q, new busy, lpush busy, rpop q, del q"
        );
    }
}

#[test]
fn a_lease_that_runs_out_announces_its_job() {
    let server = Server::start();
    let mut listener = Listener::new(&server);
    listener.client.check("QPUSH q RIGHT ELEMENTS a b", "2");
    listener.client.run("QCLAIM 1 q LEFT LEASE 1");
    assert_eq!([(); 4].map(|()| listener.next()), ["new q", "qpush q", "qclaim q", "qready q"]);
}

#[test]
fn what_is_rolled_back_has_no_events() {
    let server = Server::with_flags("--maxmemory 32mb");
    let mut listener = Listener::new(&server);
    let greedy = "redis.call('SET', 'a', 1) return string.rep('x', 1e8)";
    assert!(listener.client.call(&["EVAL", greedy, "0"]).is_error());
    listener.client.check("EXISTS a", "0");
    assert_eq!(listener.events_of("QCONFIG q MAXLEN 1; RPUSH q a b"), "");
}

#[test]
fn an_event_that_was_heard_outlasts_a_crash() {
    Server::with_flags("--notify-keyspace-events El").converse(
        r#"
        sub: SUBSCRIBE __keyevent@0__:rpush => ["subscribe", "__keyevent@0__:rpush", 1]
        RPUSH q job
        sub: => ["message", "__keyevent@0__:rpush", "q"]
        ! crash
        LLEN q => 1
        "#,
    );
}

#[test]
fn keys_on_disk_are_announced_when_they_expire() {
    const KEYS: usize = 3000;
    let server = Server::with_flags(&format!("{TINY} --notify-keyspace-events Ex"));
    let (mut client, mut subscriber) = (server.client(), server.client());
    subscriber.run("SUBSCRIBE __keyevent@0__:expired");
    let keys = BTreeSet::from_iter((0..KEYS).map(|n| format!("{}{n}", "k".repeat(200))));
    // One transaction makes all of them and outgrows memory, so none can expire before it is on disk.
    let script =
        "for n = 0, ARGV[1] - 1 do redis.call('SET', string.rep('k', 200) .. n, n, 'PX', 1) end
                  return redis.call('INFO', 'storage')";
    let info = client.call(&["EVAL", script, "0", &KEYS.to_string()]);
    assert!(info.matches("..keys_on_disk:..") && !info.matches("..keys_on_disk:0.."), "{info}");
    let heard =
        BTreeSet::from_iter((0..KEYS).map(|_| subscriber.read().items()[2].text().to_owned()));
    assert!(heard == keys);
}

#[test]
fn those_who_would_miss_events_for_lack_of_memory_are_told() {
    let server = Server::with_flags("--maxmemory 32mb --notify-keyspace-events KEA");
    let (mut cache, mut other) = (server.client(), server.client());
    let mut subscribers = [(); 40].map(|()| server.client());
    subscribers.iter_mut().for_each(|it| _ = it.run("PSUBSCRIBE __key*"));
    other.run("SUBSCRIBE news");
    cache.run("HELLO 3");
    cache.check("CLIENT TRACKING ON", "OK");
    cache.check("GET 5000", "null");

    let script = "for n = 1, 5000 do redis.call('SET', n, n) end return 1";
    assert!(server.client().call(&["EVAL", script, "0"]).matches("1"));
    assert!(cache.read().matches(r#"push["invalidate", null]"#));
    wait_until("the subscribers to be closed", || cache.run("PUBSUB NUMPAT").matches("0"));
    cache.check("PUBLISH news x", "1");
}

//! What list commands promise, one statement at a time.

use std::thread;

use forebay_tests::{Reply, Server, TINY, same_as_redis};

#[test]
fn keys_and_values_are_binary() {
    same_as_redis(
        r#"
        RPUSH "\x00 \xff\r\n" "\r\n$1\r\n" "" "\x00" "\xc3\x28" => 4
        LLEN "\x00" => 0
        RPUSH "" nameless => 1
        ! crash
        LRANGE "\x00 \xff\r\n" 0 -1 => ["\r\n$1\r\n", "", "\x00", "\xc3("]
        LPOP "" => "nameless"
        "#,
    );
}

#[test]
fn elements_of_every_size_come_back_whole() {
    let mut server = Server::start();
    let mut rng = fastrand::Rng::with_seed(1);
    let sizes = (0..=21).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let mut elements: Vec<_> = sizes.map(|len| vec![0; len]).collect();
    let mut client = server.client();
    for element in &mut elements {
        rng.fill(element);
        assert!(client.call(&[b"RPUSH", &b"q"[..], element]).integer() > 0);
    }
    server.crash_and_restart();
    let mut client = server.client();
    for element in elements {
        assert_eq!(client.run("LPOP q"), Reply::Bulk(element));
    }
}

#[test]
fn duplicates_are_kept_and_removed_only_as_asked() {
    same_as_redis(
        r#"
        RPUSH q cut x a x x b x c x cut => 10
        LTRIM q 1 -2 => OK
        LPOS q x COUNT 0 => [0, 2, 3, 5, 7]
        LPOS q x RANK -2 => 5
        LREM q 2 x => 2
        LRANGE q 0 -1 => ["a", "x", "b", "x", "c", "x"]
        LREM q -1 x => 1
        LINSERT q AFTER x y => 6
        ! crash
        LRANGE q 0 -1 => ["a", "x", "y", "b", "x", "c"]
        LREM q 0 x => 2
        LREM q 0 x => 0
        LRANGE q 0 -1 => ["a", "y", "b", "c"]
        "#,
    );
}

#[test]
fn ranges_are_inclusive_and_negative_indexes_count_from_the_tail() {
    same_as_redis(
        r#"
        RPUSH q a b c d e => 5
        LRANGE q 1 3 => ["b", "c", "d"]
        LRANGE q 2 2 => ["c"]
        LRANGE q -2 -1 => ["d", "e"]
        LRANGE q -100 0 => ["a"]
        LRANGE q 4 100 => ["e"]
        LRANGE q 3 1 => []
        LRANGE q 5 9 => []
        LRANGE q 0 -6 => []
        LINDEX q -5 => "a"
        LINDEX q -6 => nil
        LSET q -1 z => OK
        LSET q 5 z => -ERR index out of range
        LSET missing 0 z => -ERR no such key
        LTRIM q -3 4 => OK
        LRANGE q 0 -1 => ["c", "d", "z"]
        "#,
    );
}

#[test]
fn a_pop_gives_one_value_and_with_a_count_an_array() {
    same_as_redis(
        r#"
        RPUSH q a b c d e => 5
        LPOP q => "a"
        LPOP q 1 => ["b"]
        LPOP q -1 => -ERR value is out of range, must be positive
        RPOP q 0 => []
        RPOP q 9 => ["e", "d", "c"]
        RPOP q => nil
        RPOP q 0 => nil-array
        RPOP q 1 => nil-array
        LMPOP 1 q LEFT => nil-array
        SET text x => OK
        RPOP text 0 => -WRONGTYPE ..
        HELLO 3 => {..}
        RPOP q => null
        RPOP q 1 => null
        "#,
    );
}

#[test]
fn pushes_and_partial_pops_keep_the_ttl() {
    same_as_redis(
        r#"
        RPUSH q a b c => 3
        EXPIREAT q 9000000000 => 1
        LPUSH q d => 4
        RPOP q => "c"
        LTRIM q 0 1 => OK
        LREM q 1 d => 1
        LMOVE q q LEFT RIGHT => "a"
        ! crash
        EXPIRETIME q => 9000000000
        "#,
    );
}

#[test]
fn removing_the_last_element_removes_the_key_and_its_ttl() {
    let removals = [
        "LPOP q",
        "RPOP q 5",
        "BLPOP q 0",
        "LMPOP 1 q LEFT",
        "LREM q 0 a",
        "LTRIM q 1 0",
        "LMOVE q other LEFT LEFT",
    ];
    let cases = removals.map(|removal| {
        format!(
            "RPUSH q a => 1
            TTL q => -1
            EXPIRE q 1000 => 1
            {removal} => ..
            EXISTS q => 0
            TTL q => -2
            "
        )
    });
    same_as_redis(&format!("{}TTL other => -1", cases.concat()));
}

#[test]
fn every_list_command_refuses_another_type() {
    let commands = "LPUSH k a,RPUSH k a,LPUSHX k a,RPUSHX k a,LPOP k,RPOP k 2,LMPOP 1 k LEFT,\
        LLEN k,LRANGE k 0 -1,LINDEX k 0,LSET k 0 a,LINSERT k BEFORE a b,LREM k 0 a,LTRIM k 0 0,\
        LPOS k a,LMOVE k q LEFT LEFT,RPOPLPUSH k q,BLPOP q k 0,BRPOP k 0,BLMPOP 0 1 k LEFT,\
        BLMOVE k q LEFT LEFT 0,BRPOPLPUSH k q 0";
    let refusal = " => -WRONGTYPE Operation against a key holding the wrong kind of value\n";
    let refusals = commands.replace(',', refusal) + refusal;
    same_as_redis(&format!("SET k text => OK\n{refusals}GET k => \"text\""));
}

#[test]
fn a_move_to_another_type_leaves_the_element_where_it_was() {
    same_as_redis(
        r#"
        RPUSH q only => 1
        SET text x => OK
        LMOVE q text LEFT LEFT => -WRONGTYPE ..
        BRPOPLPUSH q text 0 => -WRONGTYPE ..
        LMOVE missing text LEFT LEFT => nil
        ! crash
        LRANGE q 0 -1 => ["only"]
        GET text => "x"
        "#,
    );
}

#[test]
fn a_rotation_shows_in_the_next_read_on_any_connection() {
    same_as_redis(
        r#"
        RPUSH ring a b c d => 4
        reader: LRANGE ring 0 -1 => ["a", "b", "c", "d"]
        LMOVE ring ring LEFT RIGHT => "a"
        reader: LRANGE ring 0 -1 => ["b", "c", "d", "a"]
        BRPOPLPUSH ring ring 0 => "a"
        reader: LINDEX ring -1 => "d"
        LMOVE ring ring LEFT LEFT => "a"
        LMOVE ring ring RIGHT RIGHT => "d"
        ! crash
        LRANGE ring 0 -1 => ["a", "b", "c", "d"]
        "#,
    );
}

#[test]
fn each_element_goes_to_exactly_one_of_many_consumers() {
    const JOBS: usize = 3000;
    let takes = [
        "BLPOP q 0",
        "BRPOP none q 0",
        "BLMPOP 0 1 q LEFT",
        "BLMOVE q doing LEFT RIGHT 0",
        "BRPOPLPUSH q doing 0",
    ];
    let job = |n: usize| format!("{n:05}").repeat(1 + n % 40);
    let server = Server::with_flags(TINY);
    let consume = |take: &str| {
        let mut client = server.client();
        let mut next = || {
            let mut reply = client.run(take);
            while let Reply::Array(mut items) = reply {
                reply = items.pop().unwrap();
            }
            reply.text().to_owned()
        };
        (0..JOBS / (2 * takes.len())).map(|_| next()).collect()
    };
    let mut taken: Vec<String> = thread::scope(|scope| {
        let twice = takes.iter().chain(&takes);
        let consumers: Vec<_> = twice.map(|take| scope.spawn(|| consume(take))).collect();
        let mut producer = server.client();
        for first in (0..JOBS).step_by(20) {
            producer.pipeline((first..first + 20).map(|n| ["RPUSH".into(), "q".into(), job(n)]));
        }
        let results = consumers.into_iter().map(|c| c.join().unwrap());
        results.flat_map(|jobs: Vec<_>| jobs).collect()
    });
    taken.sort();
    assert!(taken.into_iter().eq((0..JOBS).map(job)));
    server.client().check("EXISTS q", "0");
}

#[test]
fn a_pop_past_the_reply_budget_removes_nothing() {
    let job = "j".repeat(400);
    Server::with_flags("--max-pop-reply 1kb").converse(&format!(
        r#"
        RPUSH q {job} {job} {job} => 3
        LPOP q 3 => -..max-pop-reply..
        LMPOP 1 q RIGHT COUNT 9 => -..max-pop-reply..
        BLMPOP 0 1 q LEFT COUNT 3 => -..max-pop-reply..
        worker: BLMPOP 0 1 later LEFT COUNT 3 => blocks
        RENAME q later => OK
        worker: => -..max-pop-reply..
        ! crash
        LLEN later => 3
        LPOP later 2 => ["{job}", "{job}"]
        # One element can always leave, or it would wedge its queue.
        LPUSH later {job}{job}{job} => 2
        LPOP later => "{job}{job}{job}"
        "#
    ));
}

//! `forebay-tool cutover`, under writes and when it is cut short.

use std::process::Command;
use std::thread;

use forebay_tests::{Client, Group, Process, Relay, Reply, Server, binary, stdout_of, wait_until};

use super::{assert_copied, catch_up, follower, source};

pub fn cutover(old: u16, new: u16) -> Command {
    let mut command = Command::new(binary("forebay-tool"));
    command.arg("cutover").args([old, new].map(|port| format!("127.0.0.1:{port}")));
    command
}

fn takes_writes(server: &Server) -> bool {
    let probes = ["INCR probes", r#"EVAL "return redis.call('incr', 'probes')" 0"#];
    probes.iter().any(|probe| !server.client().run(probe).is_error())
}

/// Pushes numbers until it is turned away, and returns how many were acknowledged.
fn push_until_refused(mut client: Client, list: &str) -> i64 {
    let mut push = |number: &i64| client.try_call(&["RPUSH", list, &number.to_string()]);
    (0..).find(|number| !matches!(push(number), Ok(Reply::Integer(_)))).unwrap()
}

#[test]
fn no_acknowledged_write_is_lost() {
    for name in ["redis-6.2", "redis", "valkey"] {
        let old = source(name, "");
        let new = follower(old.port(), "");
        catch_up(&old, &new);
        let writers = ["a", "b", "c"].map(|list| {
            let client = old.client();
            (list, thread::spawn(move || push_until_refused(client, list)))
        });
        wait_until("the writers", || old.client().run("EXISTS a b c").integer() == 3);
        let report = stdout_of(&mut cutover(old.port(), new.port()));
        assert!(report.contains("takes the writes"), "{report}");
        for (list, writer) in writers {
            let (acknowledged, read) = (writer.join().unwrap(), format!("LRANGE {list} 0 -1"));
            let stored = new.client().run(&read);
            assert!(stored.items().len() as i64 >= acknowledged);
            assert!(stored == old.client().run(&read));
        }
        assert!(takes_writes(&new) && !takes_writes(&old));
    }
}

#[test]
fn wherever_it_is_cut_short_exactly_one_server_takes_writes() {
    let old = source("redis", "");
    let new = follower(old.port(), "");
    catch_up(&old, &new);
    let relay = Relay::to(old.port());
    // The tool learns less and less late that it has lost the old server, until it gets through.
    for bytes in (0..).step_by(1500) {
        relay.cut_now_and_after(bytes);
        _ = cutover(relay.port(), new.port()).output().unwrap();
        if !takes_writes(&old) {
            break;
        }
        assert!(!takes_writes(&new));
    }
    wait_until("the new server to take writes", || takes_writes(&new));
    assert!(stdout_of(&mut cutover(old.port(), new.port())).contains("already takes"));
}

#[test]
fn a_follower_that_is_down_at_the_handover_takes_over_when_it_is_back() {
    let old = source("redis", "");
    let mut new = follower(old.port(), "");
    catch_up(&old, &new);
    let handover = new.client().run("CUTOVER");
    new.kill();
    let [channel, token] = [0, 1].map(|index| handover.items()[index].text());
    old.client().check("RPUSH jobs last", "1");
    old.client().check(&format!("PUBLISH {channel} {token}"), "0");
    new.launch();
    new.converse("! until LPOP jobs => \"last\"");
}

#[test]
fn a_crash_just_after_the_handover_does_not_lose_it() {
    let old = source("redis", "");
    for delay_us in (0..3000).step_by(300) {
        let mut new = follower(old.port(), "");
        catch_up(&old, &new);
        let handover = new.client().run("CUTOVER");
        let [channel, token] = [0, 1].map(|index| handover.items()[index].text());
        old.client().check(&format!("PUBLISH {channel} {token}"), "0");
        thread::sleep(std::time::Duration::from_micros(delay_us));
        new.crash_and_restart();
        wait_until("the promotion", || takes_writes(&new));
    }
}

#[test]
fn it_changes_nothing_where_forebay_follows_another_server() {
    let (old, other) = (source("redis", ""), source("redis", ""));
    let new = follower(other.port(), "");
    catch_up(&other, &new);
    for (first, second, cause) in [(&old, &new, "follows another"), (&new, &old, "is not forebay")]
    {
        let mut tool = Process::spawn(&mut cutover(first.port(), second.port()));
        assert!(!tool.wait().success());
        assert!(tool.log().contains(cause), "{}", tool.log());
    }
    assert!(takes_writes(&old) && takes_writes(&other) && !takes_writes(&new));
}

#[test]
fn the_new_server_grows_into_a_group() {
    let old = source("redis", "");
    old.client().check("RPUSH jobs a b", "2");
    let mut new = follower(old.port(), "");
    assert_copied(&old, &new);
    stdout_of(&mut cutover(old.port(), new.port()));
    new.stop();

    let mut group = Group::stopped(3, "");
    group[0].dir = new.dir.clone();
    (0..3).for_each(|index| group.launch(index));
    let leader = group.settle(3);
    group[leader].kill();
    group[group.leader()].client().check("LPOP jobs 2", r#"["a", "b"]"#);
}

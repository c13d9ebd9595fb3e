//! Any node serves any client.

use std::net::Shutdown;
use std::process::Command;

use forebay_tests::{Client, Group, Port, Reply, Server, binary, http, stdout_of, wait_until};

#[test]
fn a_follower_passes_on_every_kind_of_command() {
    let group = Group::start("--requirepass sesame");
    let leader = group.leader();
    let [mut first, mut second] = [1, 2].map(|step| group[(leader + step) % 3].client());
    first.check("GET a", "-NOAUTH ..");
    [&mut first, &mut second].into_iter().for_each(|client| client.check("AUTH sesame", "OK"));
    assert_eq!(first.info("raft_leader"), group.address(leader));
    let own = first.socket().local_addr().unwrap();
    assert!(first.run("CLIENT INFO").text().contains(&format!(" addr={own} ")));

    first.send("BRPOP jobs 0");
    second.wait_for_blocked(1);
    for (line, reply) in [("MULTI", "OK"), ("RPUSH jobs a b", "QUEUED"), ("EXEC", "[2]")] {
        second.check(line, reply);
    }
    assert_eq!(first.read().items()[1].text(), "b");
    assert_eq!(second.call(&["EVAL", "return redis.call('LPOP', 'jobs')", "0"]).text(), "a");

    let large = vec![7; 5 << 20];
    assert_eq!(first.call(&[&b"SET"[..], b"large", &large]).to_string(), "OK");
    assert_eq!(second.run("GET large"), Reply::bulk(&large));
    let counts = first.pipeline((0..20_000).map(|_| vec!["INCR", "count"]));
    assert_eq!(counts.last().unwrap().integer(), 20_000);

    first.run("SUBSCRIBE news");
    second.check("PUBLISH news hello", "1");
    assert_eq!(first.read().items()[2].text(), "hello");
}

#[test]
fn a_waiter_that_hangs_up_behind_a_follower_takes_no_job() {
    let group = Group::start("");
    let leader = group.leader();
    let (mut waiter, mut producer) = (group[(leader + 1) % 3].client(), group[leader].client());
    waiter.send("BRPOP jobs 0");
    producer.wait_for_blocked(1);
    waiter.socket().shutdown(Shutdown::Both).unwrap();
    producer.wait_for_blocked(0);
    producer.check("RPUSH jobs a", "1");
    producer.check("LLEN jobs", "1");
}

#[test]
fn waiting_for_replicas_counts_those_that_have_synced() {
    let mut group = Group::start("");
    let leader = group.leader();
    let mut client = group[leader].client();
    client.check("SET a 1", "OK");
    client.check("WAIT 2 0", "2");
    client.check("WAITAOF 1 2 0", "[1, 2]");
    assert_eq!(client.run("ROLE").items()[2].items().len(), 2);
    group[(leader + 1) % 3].kill();
    client.check("SET a 2", "OK");
    client.check("WAIT 1 0", "1");
    client.check("WAIT 2 100", "1");
    wait_until("the loss to be noticed", || client.info("connected_slaves") == "1");
}

#[test]
fn a_single_node_has_no_replicas_to_wait_for() {
    let server = Server::with_flags("--appendfsync everysec");
    let mut client = server.client();
    client.check("SET a 1", "OK");
    client.check("WAITAOF 0 0 0", "[0, 0]");
    client.check("WAITAOF 1 1 20", "[1, 0]");
    client.check("WAITAOF 2 0 0", "-ERR value is out of range..");
    client.check("CONFIG SET appendfsync always", "OK");
    client.check("WAITAOF 1 1 20", "[1, 0]");
}

#[test]
fn monitoring_shows_each_member_and_works_without_a_leader() {
    let (mut group, port) = (Group::stopped(3, ""), Port::reserve());
    let get = |path| http(port.number(), &format!("GET {path}")).unwrap();
    group[0].flags.extend(["--http-port".into(), port.number().to_string()]);
    group.launch(0);
    assert!(get("/readyz").body.contains("not in its group yet"));
    assert!(get("/metrics").body.contains("forebay_raft_role{role=\"joining\"} 1"));
    (1..3).for_each(|index| group.launch(index));
    group.settle(3);
    wait_until("readiness", || get("/readyz").status == 200);
    let rooms = || get("/metrics").body.matches("forebay_raft_member_room_bytes{").count();
    wait_until("the room of each member", || rooms() == 3);
    let top =
        stdout_of(Command::new(binary("forebay-tool")).args(["top", "--once", &group[1].url()]));
    assert!(
        (0..3).all(|index| top.contains(&group.address(index))) && top.contains("follower"),
        "{top}"
    );

    (1..3).for_each(|index| group[index].kill());
    wait_until("the loss of the leader", || get("/readyz").body.contains("no leader"));
    assert!(get("/metrics").body.contains("forebay_raft_has_leader 0"));
    Client::connect(group[0].port()).unwrap().check("GET a", "-LOADING the group has no leader..");
}

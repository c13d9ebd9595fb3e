//! Sentinel's protocol, and the commands for one node that share its port.

use std::collections::BTreeMap;

use forebay_tests::{Client, Group, Reply};

fn fields(reply: &Reply) -> BTreeMap<&str, &str> {
    reply.items().chunks(2).map(|pair| (pair[0].text(), pair[1].text())).collect()
}

#[test]
fn every_member_names_the_leader_and_tells_of_the_next() {
    let mut group = Group::start("--sentinel-name jobs --requirepass sesame");
    let old = group.leader();
    let (watcher, old_port) = ((old + 1) % 3, group[old].port().to_string());
    let connect = || Client::connect(group.sentinel_port(watcher)).unwrap();
    let (mut client, mut by_name, mut by_pattern) = (connect(), connect(), connect());
    client
        .check("SENTINEL GET-MASTER-ADDR-BY-NAME jobs", &format!(r#"["127.0.0.1", "{old_port}"]"#));
    client.check("SENTINEL MASTER other", "-ERR No such master..");
    client.check("SENTINEL REPLICAS jobs", "[]");
    client.check("SENTINEL CKQUORUM jobs", "OK the group has a majority");
    client.check("ROLE", r#"["sentinel", ["jobs"]]"#);
    assert_eq!(client.info("redis_mode"), "sentinel");
    let masters = client.run("SENTINEL MASTERS");
    let master = fields(&masters.items()[0]);
    let shown = ["name", "port", "flags", "num-other-sentinels"].map(|name| master[name]);
    assert_eq!(shown, ["jobs", &old_port, "master", "2"]);
    let sentinels = client.run("SENTINEL SENTINELS jobs");
    assert!(
        sentinels
            .items()
            .iter()
            .any(|it| fields(it)["port"] == group.sentinel_port(old).to_string())
    );

    by_name.run("SUBSCRIBE +switch-master");
    by_pattern.run("HELLO 3");
    by_pattern.run("PSUBSCRIBE [-+]sdown");
    group[old].kill();
    let new_port = group[group.leader()].port();
    assert_eq!(
        by_name.read().items()[2].text(),
        format!("jobs 127.0.0.1 {old_port} 127.0.0.1 {new_port}")
    );
    assert_eq!(by_pattern.read().items()[3].text(), format!("master jobs 127.0.0.1 {old_port}"));
}

#[test]
fn one_node_is_administered_by_itself_with_the_password() {
    let mut group = Group::start("--requirepass sesame");
    let (leader, follower) = (group.leader(), (group.leader() + 1) % 3);
    let mut stranger = Client::connect(group.sentinel_port(follower)).unwrap();
    for line in ["RAFT STATUS", "CONFIG GET dir", "CONFIG SET maxdisk 1gb", "SHUTDOWN"] {
        stranger.check(line, "-NOAUTH ..");
    }
    stranger.check("AUTH guess", "-WRONGPASS ..");
    stranger.check("GET key", "-ERR unknown command ..");

    let mut client = group.node_client(follower);
    assert_eq!(client.run("RAFT STATUS").items()[3].text(), "follower");
    client.check("CONFIG SET appendfsync everysec", "-ERR appendfsync must be always..");
    client.check("CONFIG SET maxmemory 64mb", "OK");
    client.check("CONFIG GET maxmemory", r#"["maxmemory", "67108864"]"#);
    assert_ne!(group.node_client(leader).run("CONFIG GET maxmemory").items()[1].text(), "67108864");
    client.check("SHUTDOWN LATER", "-ERR syntax error");
    client.send("SHUTDOWN NOSAVE");
    assert!(group[follower].process().wait().success());
    assert_eq!(group.leader(), leader);
}

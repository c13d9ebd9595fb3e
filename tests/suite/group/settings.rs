//! Settings that are refused, TLS between members, and bad input on their port.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Command;

use forebay_tests::{Group, Port, Server, peer, stdout_of, wait_until};
use tempfile::TempDir;

#[test]
fn settings_that_would_be_unsafe_or_useless_are_refused() {
    for (flags, reason) in [
        ("--appendfsync everysec", "appendfsync must be always"),
        ("--raft-announce elsewhere:1", "raft-members must include this node"),
        ("--raft-secret-file /dev/null", "at least 16 bytes"),
        ("--raft-members nowhere", "not a host and a port"),
    ] {
        let log = Group::stopped(3, flags)[0].refusal();
        assert!(log.contains(reason), "{log}");
    }
    assert!(Server::stopped("--sentinel-port 1").refusal().contains("needs raft-listen"));
    assert!(Server::stopped("--raft-listen localhost:1").refusal().contains("needs raft-members"));
    Server::start().client().check("RAFT STATUS", "-ERR this node is in no group..");
}

#[test]
fn the_member_with_the_least_memory_limits_the_size_of_a_job() {
    let group = Group::start("--maxmemory 128mb");
    let leader = group.leader();
    let push = || group[leader].client().call(&[b"RPUSH", &b"q"[..], &vec![7; 17 << 20]]);
    group.node_client((leader + 1) % 3).check("CONFIG SET maxmemory 32mb", "OK");
    // The refusal follows the request's header, so the value need not be sent.
    let is_refused = || {
        let mut socket = TcpStream::connect(("127.0.0.1", group[leader].port())).unwrap();
        write!(socket, "*3\r\n$5\r\nRPUSH\r\n$1\r\nq\r\n${}\r\n", 17 << 20).unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        std::io::read_to_string(socket).unwrap().contains("maxmemory of another member")
    };
    wait_until("the lower limit", is_refused);
    group.node_client((leader + 1) % 3).check("CONFIG SET maxmemory 64mb", "OK");
    wait_until("the higher limit", || !is_refused());
    assert_eq!(push().integer(), 1);
}

#[test]
fn the_members_port_hangs_up_on_anything_but_a_member() {
    let group = Group::start("");
    let leader = group.leader();
    let (mut socket, mut answer) = (TcpStream::connect(group.address(leader)).unwrap(), Vec::new());
    socket.write_all(&[0xff; 48]).unwrap();
    socket.read_to_end(&mut answer).unwrap();
    assert_eq!(answer.len(), 32);
    wait_until("the warning", || group[leader].log().contains("does not know the group's secret"));
    group[leader].client().check("SET a 1", "OK");
}

/// Flags for a self-signed certificate, which is its own authority.
fn certificate(files: &TempDir, name: &str, host: &str) -> String {
    let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    let [cert, key] = ["crt", "key"].map(|ending| files.path().join(format!("{name}.{ending}")));
    fs::write(&cert, pem::encode(&pem::Pem::new("CERTIFICATE", made.cert.der().to_vec()))).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let (cert, key) = (cert.display(), key.display());
    format!("--tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {cert}")
}

#[test]
fn members_with_names_use_tls_and_check_each_others_certificates() {
    let files = TempDir::new().unwrap();
    let mut group = Group::stopped(3, &certificate(&files, "group", "localhost"));
    let names =
        Vec::from_iter((0..3).map(|index| group.address(index).replace("127.0.0.1", "localhost")));
    let ports = [(); 3].map(|()| Port::reserve());
    for (index, name) in names.iter().enumerate() {
        let (members, port) = (names.join(","), ports[index].number().to_string());
        let flags = ["--raft-announce", name, "--raft-members", &members, "--tls-port", &port];
        group[index].flags.extend(flags.map(String::from));
        group.launch(index);
    }
    let follower = (group.leader() + 1) % 3;
    let mut client = group[follower].client();
    assert_eq!(client.call(&[&b"RPUSH"[..], b"jobs", &[7; 1 << 20]]).integer(), 1);
    client.check("WAIT 2 0", "2");
    assert!(names.contains(&client.info("raft_leader")));
    let mut cli = Command::new(peer("redis/bin/redis-cli"));
    let flags = "--tls --cacert group.crt --cert group.crt --key group.key -p";
    cli.current_dir(&files).args(flags.split(' ')).arg(ports[follower].number().to_string());
    assert_eq!(stdout_of(cli.args(["LLEN", "jobs"])).trim(), "1");

    group[follower].stop();
    group[follower]
        .flags
        .extend(certificate(&files, "other", "localhost").split(' ').map(String::from));
    group.launch(follower);
    let status = || group.node_client(group.leader()).run("RAFT STATUS").to_string();
    wait_until("the certificate to be refused", || status().contains("certificate"));
}

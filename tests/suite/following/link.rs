//! A link that breaks, and one that needs credentials.

use std::fs;

use forebay_tests::{Port, Relay, Server, wait_until};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use super::{assert_copied, catch_up, follower, source};
use crate::tool::sample;

#[test]
fn a_link_that_breaks_within_a_dump_or_a_transaction_resumes() {
    for diskless in ["yes", "no"] {
        let source = source("redis", &format!("--repl-diskless-sync {diskless}"));
        let (mut client, relay) = (source.client(), Relay::to(source.port()));
        sample::fill(&mut client);
        relay.cut_now_and_after(100_000);
        let follower = follower(relay.port(), "");
        assert_copied(&source, &follower);
        assert_eq!(client.info_number("sync_full"), 2);

        relay.cut_now_and_after(5000);
        let pushes = (0..300).map(|number| format!("RPUSH jobs {number}"));
        let lines =
            Vec::from_iter(["MULTI".into()].into_iter().chain(pushes).chain(["EXEC".into()]));
        client.pipeline(lines.iter().map(|line| Vec::from_iter(line.split(' '))));
        assert_copied(&source, &follower);
        assert_eq!(client.info_number("sync_full"), 2);
    }
}

#[test]
fn a_follower_that_has_missed_too_much_starts_over() {
    let source = source("redis", "--repl-backlog-size 16kb");
    let mut client = source.client();
    client.check("SET gone v", "OK");
    let mut follower = follower(source.port(), "");
    catch_up(&source, &follower);
    follower.client().check("BACKUP before-resync", r#""..before-resync""#);
    follower.kill();
    client.check("DEL gone", "1");
    sample::fill(&mut client);
    wait_until("the source to forget", || {
        client.check("SET last v", "OK");
        client.info_number("repl_backlog_histlen") < 200_000
    });
    follower.launch();
    assert_copied(&source, &follower);
    assert_eq!(client.info_number("sync_full"), 2);
    assert!(follower.log().contains("kept as a backup"));
    wait_until("the backup to go", || !follower.dir.join("backups/@before-resync").exists());
    assert!(follower.dir.join("backups/before-resync/MANIFEST").exists());
}

#[test]
fn half_a_dump_does_not_promote_an_empty_server_while_the_earlier_copy_is_kept() {
    let first = source("redis", "");
    first.client().check("RPUSH jobs a", "1");
    let mut follower = follower(first.port(), "");
    catch_up(&first, &follower);
    let mut second = source("redis", "--rdbcompression no --rdb-key-save-delay 200000");
    let fill = "for i = 1, 300 do redis.call('SET', i, ('x'):rep(100000)) end";
    second.client().call(&["EVAL", fill, "0"]);
    let mut client = follower.client();
    client.check(&format!("REPLICAOF 127.0.0.1 {}", second.port()), "OK");
    wait_until("the dump to begin", || client.info("loading") == "1");
    second.kill();
    follower.converse(
        r#"
        REPLICAOF NO ONE => -ERR the source's new dump is not whole..
        ! crash
        REPLICAOF NO ONE => -ERR the source's new dump is not whole..
        ROLE => ["slave", ..]
        "#,
    );
    let mut client = follower.client();
    let name = client.run("BACKUPS LIST").items()[0].items()[1].text().to_owned();
    client.check(&format!("BACKUPS REMOVE {name}"), "1");
    follower.converse("REPLICAOF NO ONE => OK\nDBSIZE => 0");
}

#[test]
fn credentials_can_be_mended_and_last_across_a_crash() {
    let source = source("redis", "");
    let mut client = source.client();
    client.check("ACL SETUSER copier on >secret +psync +replconf +ping", "OK");
    client.check("CONFIG SET requirepass other", "OK");
    let mut follower = follower(source.port(), "--masteruser copier --masterauth wrong");
    let mut observer = follower.client();
    wait_until("a refusal", || observer.info("master_link_error").contains("WRONGPASS"));
    observer.check("CONFIG SET masterauth secret", "OK");
    client.check("RPUSH jobs a", "1");
    follower.converse("! until LLEN jobs => 1");
    assert!(!follower.log().contains("secret"));

    follower.flags.clear();
    follower.crash_and_restart();
    client.check("RPUSH jobs b", "2");
    follower.converse("! until LLEN jobs => 2");
}

#[test]
fn the_link_can_use_tls_with_certificates_on_both_sides() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let (key, params) =
        (KeyPair::generate().unwrap(), CertificateParams::new(["localhost".into()]));
    let certificate = params.unwrap().signed_by(&key, &authority).unwrap();
    let (folder, port, mut flags) = (tempfile::tempdir().unwrap(), Port::reserve(), String::new());
    for (setting, pem) in [
        ("tls-cert-file", certificate.pem()),
        ("tls-key-file", key.serialize_pem()),
        ("tls-ca-cert-file", authority.pem()),
    ] {
        fs::write(folder.path().join(setting), pem).unwrap();
        flags += &format!(" --{setting} {}", folder.path().join(setting).display());
    }
    let source = source("redis", &format!("{flags} --tls-port {}", port.number()));
    sample::fill_small(&mut source.client());

    let follower = follower(port.number(), &format!("{flags} --tls-replication yes"));
    let mut client = follower.client();
    wait_until("a refusal", || client.info("master_link_error").contains("127.0.0.1"));
    client.check(&format!("REPLICAOF localhost {}", port.number()), "OK");
    assert_copied(&source, &follower);
}

#[test]
fn the_setting_has_no_effect_after_a_promotion() {
    let source = source("redis", "");
    source.client().check("RPUSH jobs a", "1");
    let mut follower = Server::stopped("--replicaof");
    follower.flags.push(format!("127.0.0.1 {}", source.port()));
    follower.launch();
    catch_up(&source, &follower);
    follower.converse("REPLICAOF NO ONE => OK\nRPUSH jobs b => 2\n! crash\nRPUSH jobs c => 3");
}

#[test]
fn a_sentinels_transaction_moves_a_follower_but_makes_none() {
    let first = source("redis", "");
    let second = source("redis", &format!("--replicaof 127.0.0.1 {}", first.port()));
    let mut follower = follower(first.port(), "");
    catch_up(&first, &follower);
    let order = |outcome| {
        format!(
            "MULTI => OK
            SLAVEOF 127.0.0.1 {} => QUEUED
            CONFIG REWRITE => QUEUED
            CLIENT KILL TYPE normal => QUEUED
            CLIENT KILL TYPE pubsub => QUEUED
            EXEC => [{outcome}, -ERR ..]",
            second.port()
        )
    };
    second.client().check("REPLICAOF NO ONE", "OK");
    follower.converse(&order("OK"));
    catch_up(&second, &follower);
    follower.converse("REPLICAOF NO ONE => OK");
    follower.converse(&(order("-ERR in a transaction..") + "\nRPUSH jobs a => 1"));
}

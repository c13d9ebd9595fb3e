//! What a follower does with data that it cannot store, must not lose, or has no room for.

use forebay_tests::{Reply, Server, wait_until};

use super::{assert_copied, catch_up, follower, source, stop_cause};
use crate::jobs::{job, number_of};

const MB: u64 = 1 << 20;

#[test]
fn a_server_with_data_does_not_follow() {
    let source = source("redis", "");
    let mut server = Server::start();
    server.converse(&format!(
        "RPUSH jobs a => 1
        REPLICAOF 127.0.0.1 {} => -ERR this server has data..
        RPUSH jobs b => 2",
        source.port()
    ));
    server.stop();
    server.flags.extend(["--replicaof".into(), format!("127.0.0.1 {}", source.port())]);
    assert!(server.refusal().contains("this server has data"));
}

#[test]
fn a_source_that_restarts_empty_does_not_empty_the_copy() {
    let mut source = source("redis", "");
    source.client().check("RPUSH jobs a", "1");
    let mut follower = follower(source.port(), "");
    catch_up(&source, &follower);
    source.crash_and_restart();
    assert!(stop_cause(&follower).contains("the copy here is kept"));
    follower.converse("REPLICAOF NO ONE => OK\nLPOP jobs => \"a\"");
}

#[test]
fn a_copy_of_another_history_is_kept_as_a_backup() {
    let (first, second) = (source("redis", ""), source("redis", ""));
    first.client().check("RPUSH jobs a", "1");
    second.client().check("RPUSH others b", "1");
    let mut follower = follower(first.port(), "");
    catch_up(&first, &follower);
    follower.client().check(&format!("REPLICAOF 127.0.0.1 {}", second.port()), "OK");
    assert_copied(&second, &follower);

    follower.stop();
    let backup = follower.dir.join("backups").read_dir().unwrap().next().unwrap();
    follower.dir = backup.unwrap().path();

    follower.launch();
    follower.converse("LPOP jobs => \"a\"");
}

#[test]
fn a_key_that_cannot_be_stored_is_named_or_skipped() {
    for is_in_dump in [true, false] {
        let mut source = source("redis", "");
        let script = "RPUSH jobs a => 1
            HSET session token t => 1
            HEXPIRE session 1000 FIELDS 1 token => [1]
            RPUSH jobs b => 2";
        if is_in_dump {
            source.converse(script);
        }
        let mut follower = follower(source.port(), "");
        if !is_in_dump {
            catch_up(&source, &follower);
            source.converse(script);
        }
        let cause = stop_cause(&follower);
        assert!(cause.contains(r#"key "session""#) && cause.contains("replica-skip"), "{cause}");

        follower.converse("CONFIG SET replica-skip-unsupported yes => OK\n! until LLEN jobs => 2");
        // A later write must not leave a part of the key.
        source.converse("HSET session other o => 1");
        catch_up(&source, &follower);
        follower.converse("EXISTS session => 0");
        assert_eq!(follower.client().info("slave_skipped_keys"), "1");
        source.converse(match is_in_dump {
            true => "DEL session => 1\nHSET session fresh f => 1",
            false => "MSET session s other o => OK",
        });
        assert_copied(&source, &follower);
    }
}

fn push(source: &Server, numbers: std::ops::Range<u64>) {
    let pushes = numbers.map(|number| [b"RPUSH".to_vec(), b"jobs".to_vec(), job(number, 10_000)]);
    assert!(!source.client().pipeline(pushes).iter().any(Reply::is_error));
}

#[test]
fn a_source_larger_than_the_budget_is_followed_within_it() {
    let source = source("redis", "");
    push(&source, 0..6000);
    let mut follower = follower(source.port(), "--maxmemory 32mb");
    push(&source, 6000..12_000);
    catch_up(&source, &follower);
    assert!(follower.process().peak_resident_bytes() <= 48 * MB);
    let mut client = follower.client();
    client.check("LLEN jobs", "12000");
    for number in (0..12_000).step_by(97) {
        assert_eq!(number_of(&client.run(&format!("LINDEX jobs {number}"))), number);
    }
}

#[test]
fn a_full_disk_stalls_a_follower_and_nothing_is_left_out() {
    let source = source("redis", "");
    let follower = follower(source.port(), "--maxmemory 16mb --maxdisk 16mb --segment-size 1mb");
    catch_up(&source, &follower);
    push(&source, 0..2000);
    let mut client = follower.client();
    wait_until("a stall", || client.info("master_link_error").contains("room on the disk"));
    let mut writer = source.client();
    writer.check("SET last v", "OK");
    writer.check("WAIT 1 50", "0");
    client.check("CONFIG SET maxdisk 0", "OK");
    assert_copied(&source, &follower);
}

//! Users, and what their rules bind.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use forebay_tests::{Client, Group, Reply, Server, same_as_redis, wait_until};
use tempfile::TempDir;

#[test]
fn a_user_has_only_its_commands_keys_and_channels() {
    same_as_redis(
        r#"
        ACL SETUSER team on >pw ~team:* %R~shared:* %W~inbox &team.* +@all -@dangerous => OK
        team: AUTH team wrong => -WRONGPASS ..
        team: AUTH team pw => OK
        team: ACL WHOAMI => "team"
        team: RPUSH team:q a => 1
        team: RPUSH other a => -NOPERM No permissions to access a key
        team: GET shared:x => nil
        team: SET shared:x 1 => -NOPERM No permissions to access a key
        team: LMOVE team:q inbox LEFT LEFT => "a"
        team: LLEN inbox => 1
        team: LPOP inbox => -NOPERM No permissions to access a key
        team: FLUSHALL => -NOPERM User team has no permissions to run the 'flushall' command
        team: PUBLISH team.news x => 0
        team: PSUBSCRIBE * => -NOPERM No permissions to access a channel
        ACL LOG 1 => [["count", 1, "reason", "channel", "context", "toplevel", "object", "*", "username", "team", ..]]
        "#,
    );
}

#[test]
fn a_request_must_fit_one_selector_whole() {
    same_as_redis(
        r#"
        ACL SETUSER u on nopass +@read +copy ~a "(+@write ~b)" => OK
        AUTH u any => OK
        SET b 1 => OK
        GET a => nil
        GET b => -NOPERM ..
        COPY a b => -NOPERM ..
        "#,
    );
}

#[test]
fn a_password_is_rotated_without_a_gap() {
    same_as_redis(
        r#"
        ACL SETUSER app on >old +ping => OK
        early: AUTH app old => OK
        ACL SETUSER app >new => OK
        late: AUTH app old => OK
        late: AUTH app new => OK
        ACL SETUSER app <old => OK
        late: AUTH app old => -WRONGPASS ..
        early: PING => PONG
        ACL DELUSER app => 1
        early: => closed
        "#,
    );
}

#[test]
fn rules_bind_scripts_functions_transactions_and_sort() {
    same_as_redis(
        r##"
        FUNCTION LOAD "#!lua name=lib\nredis.register_function('peek', function() return redis.call('GET', 'secret') end)" => "lib"
        ACL SETUSER u on nopass ~own* +@all => OK
        u: AUTH u any => OK
        u: EVAL "return 1" 1 secret => -NOPERM ..
        u: EVAL "return redis.call('GET', 'secret')" 0 => -ERR ACL failure in script: No permissions to access a key ..
        u: EVAL "return redis.acl_check_cmd('GET', 'secret')" 0 => nil
        u: FCALL peek 0 => -ERR ACL failure in script: No permissions to access a key ..
        u: SORT own BY sec* => -ERR BY option of SORT denied due to insufficient ACL permissions.
        u: SORT_RO own GET own* => -ERR GET option of SORT denied due to insufficient ACL permissions.
        u: SORT own STORE secret => -NOPERM ..
        u: XREADGROUP GROUP streams own STREAMS secret > => -NOPERM ..
        u: MULTI => OK
        u: GET secret => -NOPERM ..
        u: EXEC => -EXECABORT ..
        u: MULTI => OK
        u: SET own 1 => QUEUED
        ACL SETUSER u -set => OK
        u: EXEC => [-NOPERM ACLs rules changed ..]
        EXISTS own => 0
        "##,
    );
}

#[test]
fn a_waiter_or_subscriber_that_has_lost_a_permission_gets_nothing_more() {
    same_as_redis(
        r#"
        ACL SETUSER u on nopass ~from ~to &news +@all => OK
        mover: AUTH u any => OK
        listener: AUTH u any => OK
        listener: SUBSCRIBE news => ["subscribe", "news", 1]
        mover: BLMOVE from to LEFT LEFT 0 => blocks
        ACL SETUSER u resetkeys ~from resetchannels => OK
        listener: => closed
        RPUSH from job => 1
        mover: => -NOPERM No permissions to access a key
        LLEN from => 1
        ACL LOG 1 => [["count", 1, "reason", "key", "context", "toplevel", "object", "to", ..]]
        "#,
    );
}

#[test]
fn rules_bind_leases_and_the_dead_letter_key() {
    Server::start().converse(
        r#"
        ACL SETUSER worker on nopass ~own* %W~inbox +@queue => OK
        AUTH worker any => OK
        QPUSH inbox RIGHT ELEMENTS a => 1
        QCLAIM 2 own inbox LEFT LEASE 1000 => -NOPERM ..
        QINFO inbox => -NOPERM ..
        QPURGE other => -NOPERM ..
        QCONFIG own ATTEMPTS 1 DEADLETTER other => -NOPERM ..
        QCONFIG own DEADLETTER own:dead DEADLETTER other => -NOPERM ..
        QCONFIG own RATE 1 1000 DEADLETTER other => -NOPERM ..
        QREDRIVE own other => -NOPERM ..
        QREDRIVE own inbox => 0
        QJOBS inbox READY => -NOPERM ..
        QCONFIG inbox DEADLETTER own => -NOPERM ..
        QCONFIG own DEADLETTER inbox => OK
        QCONFIG own DEADLETTER "" => OK
        "#,
    );
}

/// Every command and subcommand, with its row of COMMAND.
fn commands(client: &mut Client) -> BTreeMap<String, Vec<Reply>> {
    let all = client.run("COMMAND");
    let rows = all.items().iter().flat_map(|row| [row].into_iter().chain(row.items()[9].items()));
    rows.map(|row| (row.items()[0].text().into(), row.items().to_vec())).collect()
}

#[test]
fn commands_have_the_categories_and_need_the_key_permissions_that_they_do_in_redis() {
    let servers = [Server::redis(), Server::start()];
    let mut clients = servers.each_ref().map(Server::client);
    let [theirs, ours] = clients.each_mut().map(commands);
    // With these as its arguments, a command has valid counts, and `1` and `2` as its keys.
    let arguments = [["1", "2", "2", "2", "2", "2"], ["2", "1", "1", "1", "1", "1"]];
    let permissions = ["%R~", "%W~", "~"];
    let users = permissions.map(|first| permissions.map(|second| [first, second]));
    for (client, [first, second]) in
        [0, 1].into_iter().flat_map(|at| users.as_flattened().iter().map(move |it| (at, it)))
    {
        let rules = format!("ACL SETUSER {first}{second} +@all &* {first}1 {second}2");
        clients[client].check(&rules, "OK");
    }
    for (name, row) in ours.iter().filter(|(name, _)| theirs.contains_key(*name)) {
        let categories =
            |row: &[Reply]| BTreeSet::from_iter(row[6].items().iter().map(Reply::to_string));
        assert_eq!(categories(row), categories(&theirs[name]), "{name}");
        // Where the keys are found by parsing, these arguments are malformed.
        if row[3].integer() == 0 || name == "bitfield" {
            continue;
        }
        for (user, arguments) in
            users.as_flattened().iter().flat_map(|it| arguments.map(|args| (it, args)))
        {
            let request =
                name.split('|').chain(arguments).take(row[1].integer().unsigned_abs() as usize);
            let line =
                format!("ACL DRYRUN {} {}", user.concat(), Vec::from_iter(request).join(" "));
            let [expected, found] = clients.each_mut().map(|it| it.run(&line).matches("OK"));
            assert_eq!(found, expected, "{line}");
        }
    }
}

#[test]
fn users_survive_a_crash() {
    Server::start().converse(
        r#"
        ACL SETUSER app on >pw ~own +get "(+set ~log)" => OK
        ACL SETUSER gone on nopass => OK
        ACL DELUSER gone => 1
        ACL SETUSER "" on => -ERR ..
        ACL SETUSER app -flushal => -ERR Error in ACL SETUSER modifier '-flushal': ..
        FLUSHALL => OK
        ! crash
        ACL USERS => ["app", "default"]
        AUTH app pw => OK
        SET log 1 => OK
        GET own => nil
        GET log => -NOPERM ..
        "#,
    );
}

#[test]
fn users_survive_a_failover() {
    let mut group = Group::start("");
    let leader = group.leader();
    group[leader].client().check("ACL SETUSER app on >pw ~own +@all", "OK");
    group[leader].kill();
    wait_until("the next leader to know the user", || {
        let mut client = group[group.leader()].client();
        let mut gives = |request: &[&str], pattern| {
            client.try_call(request).is_ok_and(|it| it.matches(pattern))
        };
        gives(&["AUTH", "app", "pw"], "OK") && gives(&["GET", "other"], "-NOPERM ..")
    });
}

#[test]
fn a_change_lasts_until_the_file_says_something_else_about_that_user() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("users.acl");
    fs::write(&file, "user a on >one +ping\nuser b on >one +ping\n").unwrap();
    let mut server = Server::with_flags(&format!("--aclfile {}", file.display()));
    server.converse("ACL SETUSER a >two => OK\nACL SETUSER b >two => OK");
    fs::write(&file, "user a on >one +ping\nuser b on >three +ping\n").unwrap();
    server.converse(
        r#"
        ! crash
        u: AUTH a two => OK
        u: AUTH b two => -WRONGPASS ..
        u: AUTH b three => OK
        ACL LOAD => OK
        u: AUTH a two => -WRONGPASS ..
        ACL SETUSER c on >four => OK
        ACL SAVE => OK
        "#,
    );
    assert!(fs::read_to_string(&file).unwrap().contains("user c on "));
    fs::write(&file, "user a on nopass\nuser b +nonsense\n").unwrap();
    server.converse("ACL LOAD => -ERR ..users.acl:2..\nAUTH c four => OK");
}

#[test]
fn a_password_is_shown_nowhere() {
    let server = Server::with_flags("--slowlog-log-slower-than 0 --loglevel debug");
    let (mut client, mut monitor) = (server.client(), server.client());
    monitor.check("MONITOR", "OK");
    for line in [
        "ACL SETUSER app on >hunter2 +@all",
        "AUTH app hunter2",
        "AUTH app hunter22",
        "HELLO 2 SETNAME x AUTH app hunter2",
        "MULTI",
        "ACL SETUSER other >hunter2",
        "EXEC",
        "CONFIG SET requirepass hunter2 masterauth hunter2",
        "ECHO end",
    ] {
        client.run(line);
    }
    let reports = ["SLOWLOG GET 100", "ACL LOG", "ACL LIST", "CONFIG GET *", "INFO everything"];
    let mut shown = reports.map(|line| client.run(line).to_string()).concat();
    let lines = std::iter::repeat_with(|| monitor.read().to_string());
    shown.extend(lines.take_while(|line| !line.contains("\"end\"")));
    assert!(shown.contains("(redacted)"));
    assert!(!(shown + &server.log()).contains("hunter2"));
}

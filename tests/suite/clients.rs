//! Redis's own tools and a client library, unmodified.

use std::fs::{self, File};
use std::process::Command;

use forebay_tests::{Server, encode, peer, repository, stdout_of};
use tempfile::NamedTempFile;

fn tool(name: &str, server: &Server, args: &str) -> Command {
    let mut command = Command::new(peer(&format!("redis/bin/{name}")));
    command.args(["-p", &server.port().to_string()]);
    command.args(args.split(' '));
    command
}

#[test]
fn redis_cli_runs_commands_and_surveys_keys() {
    let server = Server::start();
    let cli = |args| stdout_of(&mut tool("redis-cli", &server, args));
    assert_eq!(cli("RPUSH jobs a b c"), "3\n");
    assert_eq!(cli("-3 --json LRANGE jobs 0 1"), "[\"a\",\"b\"]\n");
    assert_eq!(cli("-n 1 LLEN jobs"), "0\n");
    assert_eq!(cli("--scan --pattern j*"), "jobs\n");
    assert!(cli("--bigkeys").contains("\"jobs\" has 3 items"));
    assert!(cli("--memkeys").contains("1 lists with"));
}

#[test]
fn redis_cli_loads_a_file_through_a_pipe() {
    let server = Server::start();
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, encode(&["RPUSH", "q", "job"]).repeat(10_000)).unwrap();
    let report = stdout_of(tool("redis-cli", &server, "--pipe").stdin(File::open(&file).unwrap()));
    assert!(report.contains("errors: 0, replies: 10000"), "{report}");
    server.client().check("LLEN q", "10000");
}

#[test]
fn redis_benchmark_runs_its_list_tests_without_a_warning() {
    let server = Server::start();
    let args = "--csv -n 400 -c 8 -P 5 -t ping,set,get,lpush,rpush,lpop,rpop,lrange_100";
    let output = tool("redis-benchmark", &server, args).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stdout).contains("\"LRANGE_100"));
    assert!(server.client().run("LLEN mylist").integer() >= 400);
}

#[test]
fn redis_py_works_a_queue_in_both_protocols() {
    for protocol in ["2", "3"] {
        let server = Server::start();
        let script = repository().join("tests/frameworks/redis_py.py");
        let mut python = Command::new(peer("python/bin/python"));
        let output = stdout_of(python.arg(script).args([&server.url(), protocol]));
        assert_eq!(output, "ok\n");
    }
}

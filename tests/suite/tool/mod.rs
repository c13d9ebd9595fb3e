//! `forebay-tool`, and the daemon's commands that share its code.

mod append_only;
mod backups;
mod dump;
mod export;
mod formats;
mod import;
mod many_keys;
mod owner;
mod pull;
mod queue;
mod rdb;
pub mod sample;
mod store;
mod top;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use forebay_tests::{Server, TINY, binary};

/// How a run of the tool ended.
struct Run {
    code: Option<i32>,
    stdout: Vec<u8>,
    /// Standard output, then standard error.
    text: String,
}

impl From<Output> for Run {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = String::from_utf8_lossy(&[&stdout[..], &stderr].concat()).into_owned();
        Self { code: status.code(), stdout, text }
    }
}

impl Run {
    /// Asserts the exit code, and that each phrase was printed.
    #[track_caller]
    fn gives(self, code: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{:.2000}", self.text);
        for phrase in phrases {
            assert!(self.text.contains(phrase), "no {phrase:?} in:\n{:.4000}", self.text);
        }
        self
    }

    fn json_lines(&self) -> Vec<serde_json::Value> {
        let lines = str::from_utf8(&self.stdout).unwrap().lines();
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// `forebay-tool SUBCOMMAND PATH... FLAGS`
fn command(subcommand: &str, paths: &[&dyn AsRef<OsStr>], flags: &str) -> Command {
    let mut command = Command::new(binary("forebay-tool"));
    command.arg(subcommand).args(paths).args(flags.split_whitespace());
    command
}

fn tool(subcommand: &str, paths: &[&dyn AsRef<OsStr>], flags: &str) -> Run {
    run(command(subcommand, paths, flags), b"")
}

fn run(mut command: Command, input: &[u8]) -> Run {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    // The tool may refuse its input before it has read all of it.
    _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap().into()
}

/// A running daemon that has keys of every type, much of them on disk.
fn filled_server() -> Server {
    let server = Server::with_flags(TINY);
    sample::fill(&mut server.client());
    sample::fill_newest(&mut server.client());
    server
}

/// Every entry of a folder, with the bytes of those that are files.
fn files(folder: &Path) -> BTreeMap<String, Option<Vec<u8>>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).ok()))
        .collect()
}

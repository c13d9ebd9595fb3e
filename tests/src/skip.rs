//! What a test does on a machine that cannot run it.

use std::io::{self, Write};
use std::{env, thread};

/// Reports that the current test, or a part of it, is left out because it `needs` something.
///
/// Where `CI` is set this fails the test, since a run that passes there must have tested it all.
#[track_caller]
pub fn skip(needs: &str) {
    let in_ci = env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!in_ci, "this test needs {needs}, and none may be skipped in CI");
    let thread = thread::current();
    let line = format!("SKIPPED {}: it needs {needs}\n", thread.name().unwrap_or("a test"));
    // The test runner hides what a passing test prints with `eprintln!`, but not a direct write.
    io::stderr().write_all(line.as_bytes()).expect("standard error is open");
}

/// Whether the tests run as root. If they do not, this calls [`skip`].
#[track_caller]
pub fn root_or_skip() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        skip("root");
    }
    is_root
}

//! Applications on the Java and Go clients lose no acknowledged job when their server is killed.
//!
//! Their sources are in `tests/frameworks/{java,go}`, and `tests/peers/install` builds them.

mod application;
mod asynq;
mod deployment;
mod leased_worker;
mod redisson;
mod rueidis;
mod spring;

use std::process::Command;

use forebay_tests::peer;

/// A JVM with the class path of one build, set for a quick start rather than for a long run.
fn java(build: &str) -> Command {
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx256m"]);
    command.arg("-cp").arg(peer(&format!("java/{build}")).join("*"));
    command
}

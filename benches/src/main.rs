//! `forebay-bench`: loads RESP servers, verifies what they return, and compares them.

mod catalog;
mod commands;
mod load;
mod options;
mod report;
mod resp;
mod servers;
mod system;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use commands::{budget, compare, device, scenario};

/// Benchmarks for forebay and other servers that speak RESP
#[derive(Parser)]
#[command(version)]
enum Cli {
    /// Run workloads on forebay and its installed peers, side by side
    Compare(compare::Args),
    /// Run workloads on a server that is already running, under keys of their own
    Load(commands::load::Args),
    /// Measure memory, disk, restart and isolation against their targets
    Scenario(scenario::Args),
    /// Find how much RAM and disk a backlog needs, and what less RAM costs
    Budget(budget::Args),
    /// Measure the limits of this machine: its disk and its loopback round trips
    Device(device::Args),
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("forebay-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    system::catch_interrupts()?;
    system::raise_file_limit()?;
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build. For figures that mean something, build with --release.");
    }
    match cli {
        Cli::Compare(args) => compare::run(&args),
        Cli::Load(args) => commands::load::run(&args),
        Cli::Scenario(args) => scenario::run(&args),
        Cli::Budget(args) => budget::run(&args),
        Cli::Device(args) => device::run(&args),
    }
}

//! `forebay-tool`: looks after a stopped store, moves data in and out, and steers a running one.

mod backup;
mod cutover;
mod inspect;
mod jsonl;
mod maintain;
mod progress;
mod queue;
mod remote;
mod report;
mod select;
mod show;
mod top;
mod transfer;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use forebay_engine::Error;

const FAILED: u8 = 1;
const DAMAGED: u8 = 3;
/// What a shell reports for a process that SIGPIPE ended.
const OUTPUT_CLOSED: u8 = 141;

/// Looks after a stopped forebay store, moves data in and out, and backs up and steers a running one.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 done, 1 failed and changed nothing, 2 wrong usage, 3 the store is damaged."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what a store holds and where; changes nothing
    Inspect(inspect::Inspect),
    /// Check every checksum, reference and account; changes nothing
    Verify(maintain::Verify),
    /// Shrink a store to its live bytes
    Compact(maintain::Compact),
    /// Make a damaged store whole, and say what is lost
    Repair(maintain::Repair),
    /// Take a store out of its group for good, as after the loss of the other members
    Detach(maintain::Detach),
    /// Write a store's keys to an RDB or JSON Lines file; changes nothing
    Export(transfer::Export),
    /// Add the keys of an RDB or JSON Lines file to a store, all or none
    Import(transfer::Import),
    /// Copy a running server's store to a directory: only what has changed, and verified
    Backup(backup::Backup),
    /// Hand the writes over from a Redis to the forebay that follows it
    Cutover(cutover::Cutover),
    /// List, pause and mend the queues of a running server
    Queue(queue::Queue),
    /// Watch the queues of a running server
    Top(top::Top),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, or write one for each subcommand too
    Man {
        /// The folder to write the pages to
        folder: Option<PathBuf>,
    },
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Inspect(inspect) => inspect.run(),
            Self::Verify(verify) => verify.run(),
            Self::Compact(compact) => compact.run(),
            Self::Repair(repair) => repair.run(),
            Self::Detach(detach) => detach.run(),
            Self::Export(export) => export.run(),
            Self::Import(import) => import.run(),
            Self::Backup(backup) => backup.run(),
            Self::Cutover(cutover) => cutover.run(),
            Self::Queue(queue) => queue.run(),
            Self::Top(top) => top.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut Cli::command(),
                    env!("CARGO_BIN_NAME"),
                    &mut script,
                );
                Ok(io::Write::write_all(&mut io::stdout(), &script)?)
            }
            Self::Man { folder: None } => {
                Ok(clap_mangen::Man::new(Cli::command()).render(&mut io::stdout())?)
            }
            Self::Man { folder: Some(folder) } => clap_mangen::generate_to(Cli::command(), &folder)
                .with_context(|| format!("cannot write to {}", folder.display())),
        }
    }
}

fn main() -> ExitCode {
    let Err(error) = Cli::parse().command.run() else {
        return ExitCode::SUCCESS;
    };
    let is_closed = |cause: &io::Error| cause.kind() == ErrorKind::BrokenPipe;
    if error.chain().filter_map(|cause| cause.downcast_ref()).any(is_closed) {
        return OUTPUT_CLOSED.into();
    }
    eprintln!("forebay-tool: {}", show::printable(&format!("{error:#}")));
    if matches!(error.downcast_ref(), Some(Error::Damaged(_))) {
        eprintln!(
            "`forebay-tool verify` lists all damage, and `forebay-tool repair` saves the rest."
        );
        return DAMAGED.into();
    }
    let is_damaged = error.is::<report::Faults>() || error.is::<backup::DamagedSource>();
    if is_damaged { DAMAGED.into() } else { FAILED.into() }
}

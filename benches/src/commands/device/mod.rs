//! `device`: the limits that no server can pass on this machine.

pub mod disk;
mod round_trip;

use std::path::PathBuf;

use anyhow::Result;

use crate::options::{Label, RunOptions, Scale};
use crate::report::{Figure, Figures, Report};
use crate::servers::DATA_PARENT;
use crate::system::{check_interrupt, scratch_folder};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunOptions,
    /// Measure the disk that holds this folder
    #[arg(long, default_value = DATA_PARENT)]
    dir: PathBuf,
}

type Probe = fn(&std::path::Path, Scale) -> Result<Vec<Figure>>;

pub fn run(args: &Args) -> Result<()> {
    let probes: Vec<(Label, Probe)> = vec![
        (
            Label::new("disk", "sync", "a small write and its sync, appended and in place"),
            disk::sync_latency,
        ),
        (
            Label::new("disk", "transfer", "sequential writes and reads, and random reads"),
            disk::transfer,
        ),
        (
            Label::new(
                "network",
                "round-trip",
                "the load generator against a server that does nothing",
            ),
            round_trip::floor,
        ),
    ];
    let Some(probes) = args.run.choose(probes, |probe| &probe.0, &["disk", "network"])? else {
        return Ok(());
    };
    let (scale, folder) = (args.run.scale(3), scratch_folder(&args.dir)?);
    let mut figures = Figures::default();
    for (label, probe) in probes {
        for _ in 0..scale.rounds {
            check_interrupt()?;
            eprintln!("{}: {}", label.name, label.about);
            figures.add(&label.name, label.group, probe(folder.path(), scale)?);
        }
    }
    Report::new([])?.publish(
        "device",
        &figures.table().to_string(),
        &figures,
        args.run.out.as_deref(),
    )
}

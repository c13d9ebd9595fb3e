//! `verify`, `compact`, `repair` and `detach`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use forebay_engine::offline::{self, LOST_AND_FOUND, RepairOptions};

use crate::progress::Bar;
use crate::report::{Faults, Report};
use crate::show;

#[derive(Args)]
pub struct Verify {
    /// The store's directory
    dir: PathBuf,
    /// Print each fault as a line of JSON, and nothing else
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let bar = Bar::new();
        let mut report = Report::new(&bar, self.json, false);
        let bytes = offline::verify(&self.dir, &bar, |finding| report.add(finding))?;
        bar.0.finish_and_clear();
        ensure!(report.faults == 0, Faults(report.faults));
        if !self.json {
            writeln!(io::stdout(), "ok: no faults in {}", show::size(bytes))?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Compact {
    /// The store's directory
    dir: PathBuf,
    /// Only estimate what would be freed, before any compression
    #[arg(long)]
    dry_run: bool,
    /// Compress all data anew at this zstd level; 0 is none [default: 1, only where space is freed]
    #[arg(long, visible_alias = "compression-level", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i32).range(-7..=22))]
    level: Option<i32>,
}

impl Compact {
    pub fn run(self) -> Result<()> {
        let bar = Bar::new();
        let (before, after) = if self.dry_run {
            let mut report = Report::new(&bar, false, false);
            let overview =
                offline::inspect(&self.dir, 0, |_| false, &bar, |finding| report.add(finding))?;
            ensure!(report.faults == 0, Faults(report.faults));
            (overview.file_bytes, overview.file_bytes - overview.reclaimable_bytes)
        } else {
            offline::compact(&self.dir, self.level, &bar)?
        };
        drop(bar);
        let exactly = |bytes| format!("{} ({bytes} bytes)", show::size(bytes));
        let (about, freed) = if self.dry_run { ("about ", "would free") } else { ("", "freed") };
        let mut output = io::stdout();
        writeln!(output, "before: {}\nafter: {about}{}", exactly(before), exactly(after))?;
        Ok(writeln!(output, "{freed}: {}", show::size(before.saturating_sub(after)))?)
    }
}

#[derive(Args)]
pub struct Repair {
    /// The store's directory
    dir: PathBuf,
    /// Do not keep the files as they were in DIR/before-repair-N
    #[arg(long)]
    discard_originals: bool,
    /// Keep a damaged record if changing one byte makes its checksum hold; the result may be wrong
    #[arg(long, overrides_with = "no_correction")]
    guess: bool,
    /// Treat such a record as lost, which is the default
    #[arg(long)]
    no_correction: bool,
    /// Print each fault as a line of JSON, and the summary on standard error
    #[arg(long)]
    json: bool,
}

impl Repair {
    pub fn run(self) -> Result<()> {
        let options =
            RepairOptions { keeps_originals: !self.discard_originals, corrects: self.guess };
        let bar = Bar::new();
        let mut report = Report::new(&bar, self.json, true);
        let repaired = offline::repair(&self.dir, options, &bar, |finding| report.add(finding))?;
        bar.0.finish_and_clear();
        report.printed?;

        let output: &mut dyn Write = if self.json { &mut io::stderr() } else { &mut io::stdout() };
        let Some(repaired) = repaired else {
            return Ok(writeln!(output, "ok: no faults, so nothing was changed")?);
        };
        let faults = show::count(report.faults, "fault");
        match (report.losses, report.guesses) {
            (0, 0) => writeln!(output, "repaired {faults}; no data was lost")?,
            (0, _) => writeln!(output, "repaired {faults}")?,
            (losses, _) => writeln!(output, "repaired {faults}, of which {losses} cost data")?,
        }
        if report.guesses > 0 {
            writeln!(
                output,
                "guessed {}, which may be wrong",
                show::count(report.guesses, "byte")
            )?;
        }
        if repaired.orphans > 0 {
            let values = show::count(repaired.orphans, "readable value");
            writeln!(
                output,
                "the list \"{LOST_AND_FOUND}\" in database 0 took {values} whose key or place is lost"
            )?;
        }
        if let Some(folder) = repaired.originals {
            writeln!(
                output,
                "the store as it was is in {}; remove that when you are satisfied",
                folder.display()
            )?;
            if report.losses > 0 && repaired.unused_guesses > 0 {
                let records = show::count(repaired.unused_guesses, "damaged record");
                writeln!(
                    output,
                    "{records} may have only one wrong byte; `repair --guess` on a copy of that \
                     folder would assume so"
                )?;
            }
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Detach {
    /// The store's directory
    dir: PathBuf,
}

impl Detach {
    pub fn run(self) -> Result<()> {
        let dir = self.dir.display();
        ensure!(offline::detach(&self.dir)?, "{dir} does not belong to a member of a group");
        Ok(writeln!(
            io::stdout(),
            "{dir} is a single node's store now. Start it alone, or as the one member of a new group \
             that brings data; the others need empty directories."
        )?)
    }
}

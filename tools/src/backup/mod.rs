//! `backup`: copies a running server's store to a directory.

mod stream;

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use forebay_engine::Backups;
use forebay_engine::offline::{self, Checked, Finding, Progress, PullTarget};

use self::stream::{Piece, Stream};
use crate::progress::Bar;
use crate::report::Report;
use crate::{remote, show};

#[derive(Args)]
pub struct Backup {
    /// The server, or any node of its group: `redis://[USER[:PASSWORD]@]HOST:PORT`, `rediss://...` or `unix:///PATH`
    url: String,
    /// The directory, which keeps its last backup until the new one is whole and verified
    dir: PathBuf,
    /// The password, which is safer in the variable than on the command line
    #[arg(long, env = "FOREBAY_REQUIREPASS", hide_env_values = true)]
    password: Option<String>,
    /// Overwrite what is in DIR even if it is no backup of this store, has had a daemon started on
    /// it, or is ahead of the server
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    certificates: remote::Certificates,
}

/// The error of a backup whose faults stayed when their files were fetched anew.
#[derive(Debug)]
pub struct DamagedSource(u64);

impl fmt::Display for DamagedSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = show::count(self.0, "fault");
        write!(
            f,
            "{faults} found in the files as the server sends them; run `forebay-tool verify` on a BACKUP there"
        )
    }
}

impl std::error::Error for DamagedSource {}

/// What has come over the network.
#[derive(Default)]
struct Copied {
    files: u64,
    bytes: u64,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let (dir, mut copied) = (self.dir.display(), Copied::default());
        let bytes = self.update(&mut copied).with_context(|| match copied.files {
            0 => format!("{dir} has no new backup"),
            _ => format!("{dir} has no new backup, but keeps the files so far for the next run"),
        })?;
        let (size, files) = (show::size(copied.bytes), show::count(copied.files, "file"));
        let whole = show::size(bytes);
        Ok(writeln!(
            io::stdout(),
            "{dir} holds a verified backup of {whole}; copied {size} in {files}"
        )?)
    }

    /// Returns the size of the new backup.
    fn update(&self, copied: &mut Copied) -> Result<u64> {
        let client = self.certificates.client(&self.url, self.password.as_deref())?;
        // A server that cannot be reached is the likeliest failure, and should leave no directory.
        let connection = stream::connect(&client)?;
        let origin = if self.replace { None } else { origin_of(&self.dir) };
        let (mut target, bar) = (PullTarget::open(&self.dir, self.replace)?, Bar::new());
        let request = |connection, target: &PullTarget| {
            bar.begin("waiting for a checkpoint", None);
            let stream = Stream::request(connection, &target.files()?)?;
            ensure!(
                origin.as_ref().is_none_or(|origin| *origin == stream.origin),
                "the backup is of another store, or the server has lost its data; choose another \
                 directory, or overwrite the backup with --replace"
            );
            Ok(stream)
        };
        let stream = request(connection, &target)?;
        if let Checked::Installed { bytes } = pull(stream, &mut target, &bar, copied, drop)? {
            return Ok(bytes);
        }
        bar.0.suspend(|| eprintln!("warning: some files have faults, and are fetched again"));
        let mut report = Report::new(&bar, false, false);
        let stream = request(stream::connect(&client)?, &target)?;
        match pull(stream, &mut target, &bar, copied, |it| report.add(it))? {
            Checked::Installed { bytes } => Ok(bytes),
            Checked::Faulty => bail!(DamagedSource(report.faults)),
        }
    }
}

/// The ID of the store that a backup is of. One that cannot be read has none, so a pull can mend it.
fn origin_of(dir: &Path) -> Option<Vec<u8>> {
    let backup = offline::open_read_only(dir).ok()?;
    backup.transact(|txn| txn.property(Backups::ORIGIN_PROPERTY)).ok()?.map(Vec::from)
}

fn pull(
    stream: Stream,
    target: &mut PullTarget,
    bar: &Bar,
    copied: &mut Copied,
    report: impl FnMut(Finding),
) -> Result<Checked> {
    let mut pull = target.begin(&stream.names)?;
    bar.begin("copying", Some(stream.bytes));
    loop {
        match stream.next_piece()? {
            Piece::File(id) => match (id.bytes, pull.begin_file(id)?) {
                (_, true) => copied.files += 1,
                (bytes, false) => bar.advance(bytes),
            },
            Piece::Bytes(bytes) => {
                pull.write(&bytes)?;
                copied.bytes += bytes.len() as u64;
                bar.advance(bytes.len() as u64);
            }
            Piece::End(manifest) => return Ok(pull.finish(&manifest, bar, report)?),
        }
    }
}

//! `inspect`: a store as a whole, one key, or its files record by record.

mod key;
mod overview;
mod records;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use forebay_engine::offline;

use crate::select::Selection;
use crate::show;

#[derive(Args)]
pub struct Inspect {
    /// The store's directory
    dir: PathBuf,
    /// Print JSON: one object, or one a line for --key, --segment and --journal
    #[arg(long)]
    json: bool,
    /// How many of the largest keys to show
    #[arg(long, value_name = "COUNT", default_value_t = 20, conflicts_with = "view")]
    top: usize,
    #[command(flatten)]
    selection: Selection,
    /// Show the elements and held jobs of this key, in database 0 unless --db says otherwise
    #[arg(long, group = "view", conflicts_with = "patterns")]
    key: Option<OsString>,
    /// Which elements, as in LRANGE: inclusive, and negative from the end [default: 0 99]
    #[arg(long, requires = "key", num_args = 2, value_names = ["START", "STOP"], allow_negative_numbers = true)]
    range: Vec<i64>,
    /// Show the records of one segment, such as hot-0000000001.seg
    #[arg(long, group = "view", value_name = "FILE", conflicts_with_all = ["patterns", "db"])]
    segment: Option<PathBuf>,
    /// Show the journal's records after the checkpoint
    #[arg(long, group = "view", conflicts_with_all = ["patterns", "db"])]
    journal: bool,
    /// Cut values to this many bytes in text; 0 shows them whole
    #[arg(long, value_name = "BYTES", default_value_t = 200)]
    width: usize,
}

/// Where a view goes, and in which form.
struct Output {
    sink: BufWriter<io::StdoutLock<'static>>,
    is_json: bool,
    width: usize,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let sink = BufWriter::new(io::stdout().lock());
        let mut output = Output { sink, is_json: self.json, width: self.width };
        let shown = if let Some(segment) = &self.segment {
            let name = segment.file_name().unwrap_or_default().to_string_lossy();
            offline::segment_records(&self.dir, &name, |record| records::show(&mut output, record))
        } else if let Some(name) = &self.key {
            let range = self.range.as_slice().try_into().unwrap_or([0, 99]);
            key::show(
                &mut output,
                &self.dir,
                self.selection.db.unwrap_or(0),
                name.as_bytes(),
                range,
            )
        } else if self.journal {
            offline::journal(&self.dir, |record| records::show(&mut output, record))
        } else {
            overview::show(&mut output, &self.dir, self.top, &self.selection)
        };
        output.sink.flush()?;
        shown
    }
}

impl Output {
    fn json(&mut self, value: &serde_json::Value) -> io::Result<()> {
        writeln!(self.sink, "{value}")
    }

    /// Bytes in quotes, escaped and cut to the width.
    fn quoted(&self, bytes: &[u8]) -> String {
        match bytes.get(..self.width).filter(|start| !start.is_empty() && start.len() < bytes.len())
        {
            Some(start) => format!("\"{}\"... ({} bytes)", show::escaped(start), bytes.len()),
            None => format!("\"{}\"", show::escaped(bytes)),
        }
    }
}

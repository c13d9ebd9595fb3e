//! `budget`: what a backlog costs under each memory budget, offload threshold and compression level.

mod advice;
mod plot;
mod point;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::load::{Content, Payloads};
use crate::options::{Label, RunOptions, format_bytes, parse_bytes, parse_payload_bytes};
use crate::report::{Report, Table, format_optional};
use crate::servers::{Fsync, Product, ServerOptions, Settings};
use crate::system::{MIB, check_interrupt, scratch_folder};
use point::{Backlog, METRICS, Point};

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.required_unless_present("list").help("Write the plots, JSON and Markdown to this folder")))]
pub struct Args {
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    servers: ServerOptions,
    /// Fewer and smaller points, in under a minute
    #[arg(long)]
    quick: bool,
    /// Payload sizes [default: 100,1kb,16kb; quick: 100,16kb]
    #[arg(long, value_delimiter = ',', value_parser = parse_payload_bytes)]
    sizes: Vec<usize>,
    /// The kind of payload
    #[arg(long, default_value = "json")]
    content: Content,
    /// Use the lines of this file as payloads
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sizes", "content"])]
    samples: Option<PathBuf>,
    /// Backlog depths, in bytes of payload [default: 64mb,512mb; quick: 64mb]
    #[arg(long, value_delimiter = ',', value_parser = parse_bytes)]
    backlogs: Vec<u64>,
    /// Memory budgets [default: 32mb to 1gb; quick: 32mb,64mb,256mb]
    #[arg(long, value_delimiter = ',', value_parser = parse_bytes)]
    budgets: Vec<u64>,
    /// Offload thresholds [default: 64 to 64kb; quick: 64,4kb,64kb]
    #[arg(long, value_delimiter = ',', value_parser = parse_bytes)]
    thresholds: Vec<u64>,
    /// Compression levels [default: 0,1,3,9; quick: 0,3]
    #[arg(long, value_delimiter = ',')]
    levels: Vec<u64>,
    /// The server's durability
    #[arg(long, default_value = "always")]
    appendfsync: Fsync,
}

/// The budget under which the other settings are swept: small, so that they matter.
const FIXED_BUDGET: &str = "64mb";

/// One of forebay's flags, and the values to try in ascending order.
struct Sweep {
    label: Label,
    flag: &'static str,
    values: Vec<String>,
}

/// One backlog on one server under each value of a sweep.
#[derive(Serialize)]
struct Curve {
    flag: &'static str,
    name: String,
    payload_bytes: usize,
    jobs: u64,
    points: Vec<Point>,
}

pub fn run(args: &Args) -> Result<()> {
    let Some(sweeps) = args.run.choose(args.sweeps(), |sweep| &sweep.label, &["sweeps"])? else {
        return Ok(());
    };
    let out = args.run.out.as_deref().context("--out is required")?;
    let products = args.servers.products(false)?;
    ensure!(
        products.iter().all(Product::is_forebay),
        "budget sweeps settings that only forebay has"
    );
    scratch_folder(&args.servers.dir)?;
    let (backlogs, rounds) = (args.backlogs()?, args.run.scale(1).rounds);
    let mut report = Report::new(products.iter().map(Product::describe))?;

    let total = products.len()
        * backlogs.len()
        * sweeps.iter().map(|sweep| sweep.values.len()).sum::<usize>();
    let (mut curves, mut done) = (Vec::new(), 0);
    for sweep in &sweeps {
        let first_curve = curves.len();
        for (product, backlog) in products
            .iter()
            .flat_map(|product| backlogs.iter().map(move |backlog| (product, backlog)))
        {
            let name = match products.len() {
                1 => backlog.name.clone(),
                _ => format!("{}, {}", backlog.name, product.name),
            };
            // The sweep's own flag is not for --set to override.
            let mut product = product.clone();
            product.flags.retain(|(flag, _)| flag != sweep.flag);
            let mut points = Vec::new();
            for value in sweep.values.iter().take_while(|_| check_interrupt().is_ok()) {
                done += 1;
                let subject = format!("{name}, {} {value}", sweep.flag);
                eprintln!("[{done}/{total}] {subject}");
                let mut settings = Settings::new(args.appendfsync, FIXED_BUDGET);
                settings.forebay.push((sweep.flag, value.clone()));
                match Point::measure(value, &product, &settings, &args.servers.dir, backlog, rounds)
                {
                    Ok(point) => points.push(point),
                    Err(error) => report.note_failure(&subject, &error, true),
                }
            }
            curves.push(Curve {
                flag: sweep.flag,
                name,
                payload_bytes: backlog.payloads.mean_bytes(),
                jobs: backlog.jobs,
                points,
            });
        }
        let path = out.join(format!("budget-{}.svg", sweep.label.name));
        plot::draw(&path, sweep, &curves[first_curve..])
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let text = format!("{}{}", table(&curves), advice::render(&curves));
    report.publish("budget", &text, &curves, Some(out))
}

impl Args {
    /// The user's values, or else the defaults, in ascending order.
    fn or_default<T: Copy + Ord>(&self, given: &[T], full: &[T], quick: &[T]) -> Vec<T> {
        let defaults = if self.quick { quick } else { full };
        let mut values = if given.is_empty() { defaults } else { given }.to_vec();
        values.sort_unstable();
        values.dedup();
        values
    }

    fn sweeps(&self) -> Vec<Sweep> {
        let in_mib = |mib: u64| mib * MIB;
        let budgets = self.or_default(
            &self.budgets,
            &[32, 64, 128, 256, 512, 1024].map(in_mib),
            &[32, 64, 256].map(in_mib),
        );
        let thresholds = self.or_default(
            &self.thresholds,
            &[64, 512, 4 << 10, 64 << 10],
            &[64, 4 << 10, 64 << 10],
        );
        let levels = self.or_default(&self.levels, &[0, 1, 3, 9], &[0, 3]);
        let sweep =
            |name, about: String, flag, values: Vec<u64>, format: fn(u64) -> String| Sweep {
                label: Label::new("sweeps", name, about),
                flag,
                values: values.into_iter().map(format).collect(),
            };
        vec![
            sweep("memory", "Memory budget".to_owned(), "maxmemory", budgets, format_bytes),
            sweep(
                "threshold",
                format!("Offload threshold, in {FIXED_BUDGET}"),
                "offload-threshold",
                thresholds,
                format_bytes,
            ),
            sweep(
                "compression",
                format!("Compression level, in {FIXED_BUDGET}"),
                "compression-level",
                levels,
                |level| level.to_string(),
            ),
        ]
    }

    fn backlogs(&self) -> Result<Vec<Backlog>> {
        let kinds = match &self.samples {
            Some(path) => {
                let payloads = std::fs::read(path)
                    .map_err(Into::into)
                    .and_then(|file| Payloads::from_lines(&file));
                vec![payloads.with_context(|| format!("cannot use {}", path.display()))?]
            }
            None => {
                let sizes =
                    self.or_default(&self.sizes, &[100, 1 << 10, 16 << 10], &[100, 16 << 10]);
                sizes.into_iter().map(|bytes| Payloads::generate(self.content, bytes)).collect()
            }
        };
        let depths = self.or_default(&self.backlogs, &[64 * MIB, 512 * MIB], &[64 * MIB]);
        let scale = self.run.scale(1);
        let backlogs = kinds.iter().flat_map(|payloads| {
            depths.iter().map(|&bytes| Backlog::new(payloads.clone(), scale.count(bytes)))
        });
        Ok(backlogs.collect())
    }
}

fn table(curves: &[Curve]) -> Table {
    let mut table = Table::new(
        ["backlog", "setting"].into_iter().chain(METRICS.iter().map(|metric| metric.title)),
    );
    for curve in curves {
        for point in &curve.points {
            let cells = METRICS.iter().map(|metric| format_optional(point.median(metric)));
            table.add(
                [curve.name.clone(), format!("{} {}", curve.flag, point.value)]
                    .into_iter()
                    .chain(cells),
            );
        }
    }
    table
}

//! `compare`: the same workloads on forebay and its peers, taking turns.

mod standings;

use std::path::Path;

use anyhow::Result;
use rustix::process::Signal;

use super::sample::Samples;
use crate::catalog::{self, Judged, Workload};
use crate::load::{Measurement, Payloads, Session};
use crate::options::RunOptions;
use crate::report::{Report, format_number};
use crate::servers::{Fsync, Product, Server, ServerOptions, Settings};
use crate::system::{self, SlowDisk, check_interrupt};
use standings::{Entry, Line};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    servers: ServerOptions,
    /// The durability of all servers; both may be given
    #[arg(long, value_delimiter = ',', default_value = "always")]
    appendfsync: Vec<Fsync>,
}

pub fn run(args: &Args) -> Result<()> {
    let scale = args.run.scale(3);
    let Some(workloads) = catalog::choose(&args.run, scale)? else {
        return Ok(());
    };
    let products = args.servers.products(true)?;
    system::scratch_folder(&args.servers.dir)?;
    let mut report = Report::new(products.iter().map(Product::describe))?;
    let mut lines = Vec::new();
    for &fsync in &args.appendfsync {
        for workload in workloads.iter().take_while(|_| check_interrupt().is_ok()) {
            eprintln!(
                "{}: {}, appendfsync {}",
                workload.label.name,
                workload.label.about,
                fsync.name()
            );
            let slow_disk = match workload.has_slow_disk.then(SlowDisk::mount).transpose() {
                Ok(slow_disk) => slow_disk,
                Err(error) => {
                    report.note_failure(&workload.label.name, &error, false);
                    continue;
                }
            };
            let contest = Contest {
                workload,
                payloads: Payloads::generate(workload.content, workload.payload_bytes),
                settings: Settings::new(fsync, "256mb"),
                parent: slow_disk.as_ref().map_or(&args.servers.dir, |disk| &disk.path),
            };
            lines.extend(contest.hold(&products, scale.rounds, &mut report));
        }
    }
    report.publish("compare", &standings::render(&lines), &lines, args.run.out.as_deref())
}

/// One workload on all servers.
struct Contest<'a> {
    workload: &'a Workload,
    payloads: Payloads,
    settings: Settings,
    parent: &'a Path,
}

impl Contest<'_> {
    fn hold(&self, products: &[Product], rounds: usize, report: &mut Report) -> Vec<Line> {
        let mut lines = self.blank_lines(products);
        let mut kept: Vec<_> = products.iter().map(|_| None).collect();
        let mut failed = vec![false; products.len()];
        // Each round starts with another server, so that none always follows the same one.
        let turns = (0..rounds)
            .flat_map(|round| (round..round + products.len()).map(|turn| turn % products.len()));
        for index in turns.take_while(|_| check_interrupt().is_ok()) {
            let product = &products[index];
            if failed[index] {
                continue;
            }
            match self.take_turn(product, &mut kept[index]) {
                Ok(measurements) => {
                    let rates: Vec<_> =
                        measurements.iter().map(|line| format_number(line.rate())).collect();
                    eprintln!("  {:<16}{} jobs/s", product.name, rates.join("  "));
                    for (line, measurement) in lines.iter_mut().zip(&measurements) {
                        line.entries[index].rounds.0.push(measurement.into());
                    }
                }
                Err(error) => {
                    failed[index] = true;
                    // A server that got an answer wrong has no rate.
                    lines.iter_mut().for_each(|line| line.entries[index].rounds.0.clear());
                    let subject = format!("{} on {}", self.workload.label.name, product.name);
                    report.note_failure(&subject, &error, product.is_forebay());
                }
            }
        }
        lines.iter_mut().for_each(Line::judge);
        lines
    }

    /// Runs one round. A server with a backlog is left in `kept`, stopped so that its background
    /// work falls in its own turns.
    fn take_turn(
        &self,
        product: &Product,
        kept: &mut Option<(Server, Session)>,
    ) -> Result<Vec<Measurement>> {
        let is_new = kept.is_none();
        let (mut server, mut session) = match kept.take() {
            Some(pair) => pair,
            None => {
                let server = Server::start(product, &self.settings, self.parent)?;
                let session = server.session(self.payloads.clone(), self.workload.new_ledger());
                (server, session)
            }
        };
        let readied = if is_new {
            self.prepare(&mut server, &mut session)
        } else {
            server.signal(Signal::CONT)
        };
        let measurements = readied.and_then(|()| {
            if self.workload.cold {
                system::evict(&server.data)?
            } else {
                system::sync_filesystem(self.parent)?
            }
            self.workload.measure(&mut session, product.is_forebay())
        });
        let measurements = measurements.map_err(|error| server.explain(error))?;
        if self.workload.backlog.is_some() {
            server.signal(Signal::STOP)?;
            *kept = Some((server, session));
        }
        Ok(measurements)
    }

    fn prepare(&self, server: &mut Server, session: &mut Session) -> Result<()> {
        self.workload.prepare(session)?;
        if self.workload.cold {
            server.stop(Signal::TERM)?;
            server.start_cold(session, "PING")?;
        }
        server.settle()
    }

    fn blank_lines(&self, products: &[Product]) -> Vec<Line> {
        let Self { workload, settings, .. } = self;
        let is_paced = workload.phases.iter().any(|phase| phase.rate.is_some());
        // With `everysec`, the aim is to be ahead.
        let target = if settings.fsync == Fsync::Always { workload.target } else { 1.0 };
        let lines = workload.line_names().into_iter().enumerate().map(|(position, name)| {
            let is_judged = position == 0 || workload.judged == Judged::Apart;
            let entries = products.iter().map(|product| Entry {
                server: product.name.clone(),
                is_forebay: product.is_forebay(),
                rounds: Samples::default(),
                ratio: None,
            });
            Line {
                name,
                about: workload.label.about.clone(),
                appendfsync: settings.fsync.name(),
                is_judged,
                target: (is_judged && !is_paced).then_some(target),
                best_peer: None,
                entries: entries.collect(),
            }
        });
        lines.collect()
    }
}

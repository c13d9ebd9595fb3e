//! `load`: workloads against a server that is already running.
//!
//! It touches only keys under a prefix of its own, and deletes them afterwards.

use std::net::ToSocketAddrs;

use anyhow::{Context, Result};

use super::sample::Samples;
use crate::catalog::{self, Workload};
use crate::load::{Content, Payloads, Session};
use crate::options::{RunOptions, Scale, parse_payload_bytes, parse_positive};
use crate::report::{Report, Table};
use crate::resp::{Client, Endpoint};
use crate::system::check_interrupt;

#[derive(clap::Args)]
#[command(
    after_help = "The password, if the server needs one, is read from FOREBAY_BENCH_PASSWORD."
)]
pub struct Args {
    #[command(flatten)]
    run: RunOptions,
    /// The server to load
    #[arg(long, value_name = "HOST:PORT", required_unless_present = "list")]
    server: Option<String>,
    /// Replace the rows' number of connections
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    connections: Option<u16>,
    /// Replace the rows' pipeline depth
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    depth: Option<u16>,
    /// Replace the rows' payload size
    #[arg(long, value_parser = parse_payload_bytes)]
    size: Option<usize>,
    /// Replace the rows' kind of payload
    #[arg(long)]
    content: Option<Content>,
    /// Start jobs at this fixed rate per second, instead of as fast as they finish
    #[arg(long, value_parser = parse_positive)]
    rate: Option<f64>,
}

pub fn run(args: &Args) -> Result<()> {
    let scale = args.run.scale(3);
    let Some(workloads) = catalog::choose(&args.run, scale)? else {
        return Ok(());
    };
    let server = args.server.as_deref().unwrap_or_default();
    let endpoint = resolve(server)?;
    let mut client = Client::connect(&endpoint)?;
    let is_forebay = client.info("forebay_version")?.is_some();

    let mut report = Report::new([server.to_owned()])?;
    let mut table = Table::new(["row"].into_iter().chain(Samples::COLUMNS));
    let mut results = Vec::new();
    for mut workload in workloads.into_iter().take_while(|_| check_interrupt().is_ok()) {
        args.adjust(&mut workload);
        let caveat = if workload.cold { " (not cold here: that takes a restart)" } else { "" };
        eprintln!("{}{caveat}", workload.label.name);
        match measure(&workload, &endpoint, is_forebay, scale) {
            Err(error) => report.note_failure(&workload.label.name, &error, true),
            Ok(lines) => {
                for (name, samples) in workload.line_names().into_iter().zip(lines) {
                    table.add([name.clone()].into_iter().chain(samples.cells()));
                    results.push(serde_json::json!({ "line": name, "rounds": samples }));
                }
            }
        }
    }
    report.publish("load", &table.to_string(), &results, args.run.out.as_deref())
}

impl Args {
    fn adjust(&self, workload: &mut Workload) {
        workload.payload_bytes = self.size.unwrap_or(workload.payload_bytes);
        workload.content = self.content.unwrap_or(workload.content);
        for phase in workload.phases.iter_mut().chain(workload.on_peers.iter_mut().flatten()) {
            phase.crew.connections = self.connections.map_or(phase.crew.connections, usize::from);
            phase.crew.depth = self.depth.map_or(phase.crew.depth, usize::from);
            phase.rate = self.rate.or(phase.rate);
        }
    }
}

/// The first of the server's addresses that answers.
fn resolve(server: &str) -> Result<Endpoint> {
    let password = std::env::var("FOREBAY_BENCH_PASSWORD").ok();
    let mut outcome = Err(anyhow::anyhow!("{server:?} has no address"));
    for address in server
        .to_socket_addrs()
        .with_context(|| format!("cannot resolve {server:?} as HOST:PORT"))?
    {
        let endpoint = Endpoint { address, password: password.clone(), pid: None };
        outcome = Client::connect(&endpoint).map(|_| endpoint);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

fn measure(
    workload: &Workload,
    endpoint: &Endpoint,
    is_forebay: bool,
    scale: Scale,
) -> Result<Vec<Samples>> {
    let payloads = Payloads::generate(workload.content, workload.payload_bytes);
    let mut lines = vec![Samples::default(); workload.line_names().len()];
    let (sessions, rounds_each) =
        if workload.backlog.is_some() { (1, scale.rounds) } else { (scale.rounds, 1) };
    for _ in 0..sessions {
        let prefix = format!("forebay-bench:{:012x}:", fastrand::u64(..1 << 48));
        let mut session =
            Session::new(endpoint.clone(), &prefix, payloads.clone(), workload.new_ledger());
        let outcome = workload.prepare(&mut session).and_then(|()| {
            (0..rounds_each)
                .map(|_| workload.measure(&mut session, is_forebay))
                .collect::<Result<Vec<_>>>()
        });
        let cleaned =
            session.delete_keys().with_context(|| format!("cannot delete the keys under {prefix}"));
        for round in outcome? {
            for (samples, measurement) in lines.iter_mut().zip(&round) {
                samples.0.push(measurement.into());
            }
        }
        cleaned?;
    }
    Ok(lines)
}

//! Redis's own benchmark, which is the first thing that many users run.

use std::process::Command;

use anyhow::{Result, ensure};

use super::stage::Stage;
use crate::report::Figure;
use crate::system::run_program;

pub fn list_tests(stage: &Stage) -> Result<Vec<Figure>> {
    let program = stage.options.peer_program("redis", "redis-benchmark")?;
    let mut figures = Vec::new();
    for (depth, requests) in [(1, 50_000), (16, 200_000)] {
        let (ours, redis) = stage.beside_redis(|stage| {
            stage.on_server("256mb", |server| {
                server.settle()?;
                let address = server.endpoint.address;
                let arguments = format!(
                    "-h {} -p {} -n {} -P {depth} -t lpush,rpush,lpop,rpop,lrange_100 --csv",
                    address.ip(),
                    address.port(),
                    stage.scale.count(requests).max(1000),
                );
                let rates =
                    parse_rates(&run_program(Command::new(&program).args(arguments.split(' ')))?);
                ensure!(!rates.is_empty(), "redis-benchmark printed no results");
                Ok(rates)
            })
        })?;
        for ((test, rate), (_, redis_rate)) in ours.into_iter().zip(redis) {
            figures.push(
                Figure::new(format!("{test}, 50 x {depth} (target: Redis's)"), rate, "jobs/s")
                    .at_least(redis_rate),
            );
        }
    }
    Ok(figures)
}

fn parse_rates(csv: &str) -> Vec<(String, f64)> {
    let rates = csv.lines().filter_map(|line| {
        let mut fields = line.split(',').map(|field| field.trim_matches('"'));
        Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
    });
    rates.collect()
}

//! The figures of one round of one line, which `compare` and `load` both report.

use serde::Serialize;

use crate::load::Measurement;
use crate::report::{Summary, format_optional, median};

#[derive(Clone, Copy, Default, Serialize)]
pub struct Sample {
    pub jobs: u64,
    pub seconds: f64,
    pub jobs_per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
    pub server_cpu_us_per_job: Option<f64>,
    pub lock_us_per_job: Option<f64>,
    pub generator_cpu_us_per_job: f64,
    /// These three are percentages of one core.
    pub server_cpu_percent: Option<f64>,
    pub generator_cpu_percent: f64,
    pub idle_cpu_percent: f64,
}

impl From<&Measurement> for Sample {
    fn from(measurement: &Measurement) -> Self {
        let Measurement { jobs, usage, .. } = *measurement;
        let per_job = |cpu: f64| 1e6 * cpu / jobs.max(1) as f64;
        let percent = |cpu: f64| 100.0 * cpu / usage.seconds;
        Self {
            jobs,
            seconds: usage.seconds,
            jobs_per_second: measurement.rate(),
            p50_ms: measurement.latency_ms(50.0),
            p99_ms: measurement.latency_ms(99.0),
            p999_ms: measurement.latency_ms(99.9),
            max_ms: measurement.latency_ms(100.0),
            server_cpu_us_per_job: usage.server_cpu.map(per_job),
            lock_us_per_job: measurement.lock_seconds.map(per_job),
            generator_cpu_us_per_job: per_job(usage.generator_cpu),
            server_cpu_percent: usage.server_cpu.map(percent),
            generator_cpu_percent: percent(usage.generator_cpu),
            idle_cpu_percent: percent(usage.idle_cpu),
        }
    }
}

/// The rounds of one line on one server.
#[derive(Clone, Default, Serialize)]
pub struct Samples(pub Vec<Sample>);

impl Samples {
    /// The names of [`Self::cells`].
    pub const COLUMNS: [&str; 10] = [
        "jobs/s",
        "p50 ms",
        "p99 ms",
        "p99.9 ms",
        "server µs/job",
        "lock µs/job",
        "generator µs/job",
        "server CPU %",
        "generator CPU %",
        "idle CPU %",
    ];

    pub fn rate(&self) -> Option<Summary> {
        Summary::of(self.0.iter().map(|sample| sample.jobs_per_second))
    }

    pub fn p99_ms(&self) -> Option<f64> {
        median(self.0.iter().map(|sample| sample.p99_ms))
    }

    pub fn rate_cell(&self) -> String {
        self.rate().map_or_else(|| "failed".to_owned(), |rate| rate.to_string())
    }

    pub fn cells(&self) -> impl Iterator<Item = String> {
        let columns: [fn(&Sample) -> Option<f64>; 9] = [
            |sample| Some(sample.p50_ms),
            |sample| Some(sample.p99_ms),
            |sample| Some(sample.p999_ms),
            |sample| sample.server_cpu_us_per_job,
            |sample| sample.lock_us_per_job,
            |sample| Some(sample.generator_cpu_us_per_job),
            |sample| sample.server_cpu_percent,
            |sample| Some(sample.generator_cpu_percent),
            |sample| Some(sample.idle_cpu_percent),
        ];
        let medians =
            columns.map(|column| format_optional(median(self.0.iter().filter_map(column))));
        [self.rate_cell()].into_iter().chain(medians)
    }
}

//! CPU time and memory, from `/proc`.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// Seconds of the clock, and of CPU, that a measurement took.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub seconds: f64,
    pub generator_cpu: f64,
    pub server_cpu: Option<f64>,
    /// Summed over all cores.
    pub idle_cpu: f64,
}

impl Usage {
    /// This usage and `factor` times the other.
    pub fn plus(self, other: Self, factor: f64) -> Self {
        let add = |ours: f64, theirs: f64| ours + factor * theirs;
        Self {
            seconds: add(self.seconds, other.seconds),
            generator_cpu: add(self.generator_cpu, other.generator_cpu),
            server_cpu: self
                .server_cpu
                .zip(other.server_cpu)
                .map(|(ours, theirs)| add(ours, theirs)),
            idle_cpu: add(self.idle_cpu, other.idle_cpu),
        }
    }
}

/// Measures the calling thread, the server and the machine.
pub struct Stopwatch {
    server_pid: Option<u32>,
    before: Usage,
    start: Instant,
}

impl Stopwatch {
    pub fn start(server_pid: Option<u32>) -> Result<Self> {
        Ok(Self { server_pid, before: read_counters(server_pid, 0.0)?, start: Instant::now() })
    }

    pub fn stop(self) -> Result<Usage> {
        let seconds = self.start.elapsed().as_secs_f64();
        Ok(read_counters(self.server_pid, seconds)?.plus(self.before, -1.0))
    }
}

fn read_counters(server_pid: Option<u32>, seconds: f64) -> Result<Usage> {
    Ok(Usage {
        seconds,
        generator_cpu: Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))?.as_secs_f64(),
        server_cpu: server_pid.map(cpu_seconds).transpose()?,
        // The idle and iowait columns.
        idle_cpu: sum_ticks(read("/proc/stat")?.split_whitespace().skip(4).take(2))?,
    })
}

/// User and system time of all of a process's threads and its finished children.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = read(&format!("/proc/{pid}/stat"))?;
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    sum_ticks(after_name.split_whitespace().skip(11).take(4))
}

/// The IDs of a process that leads a process group, and of all others in that.
pub fn process_group(leader: u32) -> Result<Vec<u32>> {
    let group_of = |pid: &u32| {
        let stat = read(&format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit(')').next()?.split_whitespace().nth(2)?.parse().ok()
    };
    let pids =
        fs::read_dir("/proc")?.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    Ok(pids.filter(|pid| group_of(pid) == Some(leader)).collect())
}

fn sum_ticks<'a>(fields: impl Iterator<Item = &'a str>) -> Result<f64> {
    let ticks: f64 = fields.map(str::parse::<f64>).sum::<Result<_, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

pub fn rss_bytes(pid: u32) -> Result<u64> {
    Ok(number_after(&format!("/proc/{pid}/status"), "VmRSS:")? << 10)
}

pub fn peak_rss_bytes(pid: u32) -> Result<u64> {
    Ok(number_after(&format!("/proc/{pid}/status"), "VmHWM:")? << 10)
}

/// Bytes that the process has sent towards the device.
pub fn written_bytes(pid: u32) -> Result<u64> {
    number_after(&format!("/proc/{pid}/io"), "write_bytes:")
}

/// Bytes that the process has had fetched from the device.
pub fn read_bytes(pid: u32) -> Result<u64> {
    number_after(&format!("/proc/{pid}/io"), "read_bytes:")
}

pub fn describe_machine() -> Result<String> {
    let cpuinfo = read("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    Ok(format!(
        "{} x {}, {} GiB of RAM, Linux {}",
        std::thread::available_parallelism()?,
        model.map_or("CPU", |(_, model)| model),
        number_after("/proc/meminfo", "MemTotal:")? >> 20,
        read("/proc/sys/kernel/osrelease")?.trim(),
    ))
}

/// Allows as many connections as the system permits, here and in the servers started later.
pub fn raise_file_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// Runs a program to its end and returns what it printed.
pub fn run_program(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {}", name.display()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} failed: {}", name.display(), complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn number_after(path: &str, label: &str) -> Result<u64> {
    let text = read(path)?;
    let number = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    Ok(number.with_context(|| format!("{path} has no {label}"))?.parse()?)
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

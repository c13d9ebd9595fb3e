//! The engine in this process, with no sockets in the way.

use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use forebay_engine::{Db, End, Engine, Options};

use super::stage::Stage;
use crate::load::{Content, Ledger, Order, Payloads};
use crate::options::format_bytes;
use crate::report::Figure;
use crate::servers::Fsync;
use crate::system::{MIB, check_interrupt, scratch_folder};

/// Payload bytes, threads, jobs per transaction, and transactions per thread.
const SHAPES: [(usize, usize, usize, u64); 4] =
    [(100, 1, 1, 10_000), (100, 16, 1, 5_000), (100, 1, 512, 2_000), (16 << 10, 1, 64, 1_000)];

pub fn push_then_pop(stage: &Stage) -> Result<Vec<Figure>> {
    ensure!(stage.product.is_forebay(), "only forebay is a library");
    let fsync = match stage.fsync {
        Fsync::Always => forebay_engine::Fsync::Always,
        Fsync::Everysec => forebay_engine::Fsync::EverySecond,
    };
    let mut figures = Vec::new();
    for (bytes, threads, batch, transactions) in SHAPES {
        let folder = scratch_folder(&stage.options.dir)?;
        let engine = Engine::open(
            folder.path(),
            Options { fsync, memory_bytes: 256 * MIB, ..Options::default() },
        )?;
        let work = Work {
            engine: &engine,
            payloads: Payloads::generate(Content::Json, bytes),
            threads,
            batch,
            transactions: stage.scale.count(transactions),
        };
        let (push_rate, _) = work.on_threads(Work::push)?;
        let (pop_rate, taken) = work.on_threads(Work::pop)?;
        work.check(&taken)?;
        engine.close()?;

        let shape = format!("{}, {threads} x {batch}", format_bytes(bytes as u64));
        figures.push(Figure::new(format!("push of {shape}"), push_rate, "jobs/s"));
        figures.push(Figure::new(format!("pop of {shape}"), pop_rate, "jobs/s"));
    }
    Ok(figures)
}

struct Work<'a> {
    engine: &'a Engine,
    payloads: Payloads,
    threads: usize,
    batch: usize,
    transactions: u64,
}

impl Work<'_> {
    fn jobs_per_thread(&self) -> u64 {
        self.transactions * self.batch as u64
    }

    /// Returns the jobs per second and each thread's result.
    fn on_threads<T: Send>(&self, task: fn(&Self, u64) -> Result<T>) -> Result<(f64, Vec<T>)> {
        let start = Instant::now();
        let results = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..self.threads as u64)
                .map(|index| scope.spawn(move || task(self, index)))
                .collect();
            let results = threads
                .into_iter()
                .map(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?);
            results.collect::<Result<_>>()
        })?;
        let jobs = self.jobs_per_thread() * self.threads as u64;
        Ok((jobs as f64 / start.elapsed().as_secs_f64(), results))
    }

    fn push(&self, producer: u64) -> Result<()> {
        // The IDs that a ledger would give this producer.
        let mut ids = (producer..).step_by(self.threads);
        let mut jobs = vec![Vec::new(); self.batch];
        for _ in 0..self.transactions {
            check_interrupt()?;
            for (job, id) in jobs.iter_mut().zip(&mut ids) {
                let (stamp, body) = self.payloads.parts(id);
                job.clear();
                job.extend_from_slice(&stamp);
                job.extend_from_slice(body);
            }
            self.engine.transact(|txn| {
                txn.list_push(Db::default(), b"queue", End::Right, jobs.iter().map(Vec::as_slice))
            })?;
        }
        Ok(())
    }

    fn pop(&self, _consumer: u64) -> Result<Vec<u64>> {
        let mut ids = Vec::new();
        for _ in 0..self.transactions {
            check_interrupt()?;
            let jobs = self.engine.transact(|txn| {
                txn.list_pop_many(Db::default(), b"queue", End::Left, self.batch as u64)
            })?;
            for job in jobs.context("jobs were lost: the queue is empty too early")? {
                ids.push(self.payloads.verify(&job)?);
            }
        }
        Ok(ids)
    }

    /// Enters the run in a ledger afterwards, so that the threads share nothing but the engine.
    fn check(&self, taken: &[Vec<u64>]) -> Result<()> {
        let mut ledger = Ledger::new(self.threads, Order::Queue);
        for producer in (0..self.jobs_per_thread()).flat_map(|_| 0..self.threads) {
            ledger.issue(producer);
        }
        for ids in taken {
            let mut seen = ledger.new_consumer();
            ids.iter().try_for_each(|&id| ledger.take(id, &mut seen))?;
        }
        ensure!(ledger.outstanding() == 0, "{} jobs were lost", ledger.outstanding());
        Ok(())
    }
}

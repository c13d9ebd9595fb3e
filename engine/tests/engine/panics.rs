//! A panic on any thread stops the engine, and no caller is left waiting.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use forebay_engine::batch::Attempt;
use forebay_engine::simulation::{
    Access, Backend, Disk, Environment, File, FileInfo, Mode, Read, Space,
};
use forebay_engine::{Db, End, Engine, Error, Result};
use pollster::block_on;

use crate::store::{elements, job, push, small_options};

/// A real directory whose calls panic on one thread, once it is armed.
struct Mined {
    disk: Arc<dyn Disk>,
    thread: &'static str,
    is_armed: AtomicBool,
}

impl Mined {
    fn pass(&self) -> &dyn Disk {
        let is_hit = std::thread::current().name() == Some(self.thread);
        assert!(!(is_hit && self.is_armed.load(Ordering::SeqCst)), "a fault on {}", self.thread);
        &*self.disk
    }
}

impl Disk for Mined {
    fn path(&self) -> &Path {
        self.pass().path()
    }
    fn backend(&self) -> &'static str {
        self.disk.backend()
    }
    fn list(&self) -> io::Result<Vec<FileInfo>> {
        self.pass().list()
    }
    fn open(&self, name: &str, mode: Mode) -> io::Result<Arc<dyn File>> {
        self.pass().open(name, mode)
    }
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.pass().rename(from, to)
    }
    fn remove(&self, name: &str) -> io::Result<()> {
        self.pass().remove(name)
    }
    fn sync_directory(&self) -> io::Result<()> {
        self.pass().sync_directory()
    }
    fn space(&self) -> io::Result<Space> {
        self.pass().space()
    }
    fn submit(&self, reads: Vec<Read>) {
        self.pass().submit(reads);
    }
    fn unlock(&self) {
        self.disk.unlock();
    }
}

/// Has every thread work until something fails. Counts the jobs that are in the list for certain.
fn work(engine: &Engine, acknowledged: &mut usize) -> Result<()> {
    let db = Db::default();
    loop {
        // A large transaction would do the threads' work itself.
        for _ in 0..50 {
            let jobs = Vec::from_iter((0..40).map(|number| job(*acknowledged + number, 100)));
            let pushing = engine.transact_async(|txn| txn.list_push(db, b"q", End::Right, &jobs));
            *acknowledged = block_on(pushing)? as usize;
        }
        block_on(engine.checkpoint())?;
        block_on(engine.transact_async(|txn| txn.list_remove(db, b"q", 0, b"absent")))?;
    }
}

#[test]
fn a_panic_on_a_background_thread_fails_every_caller() {
    let threads = ["journal", "cold", "storage", "space", "opener", "task"];
    for thread in threads.map(|job| &*format!("forebay-{job}").leak()) {
        let dir = tempfile::tempdir().unwrap();
        let real = Environment::system(dir.path(), Backend::Auto, Access::ReadWrite).unwrap();
        let disk = Arc::new(Mined { disk: real.disk.clone(), thread, is_armed: false.into() });
        let environment = Environment { disk: disk.clone(), ..real };
        let engine = Engine::open_on(environment, small_options()).unwrap();
        disk.is_armed.store(true, Ordering::SeqCst);

        let mut acknowledged = 0;
        assert!(matches!(work(&engine, &mut acknowledged), Err(Error::Panicked)), "{thread}");
        assert!(matches!(block_on(engine.failed()), Error::Panicked));
        assert!(matches!(push(&engine, b"q", &[job(0, 1)]), Err(Error::Panicked)));
        assert!(matches!(block_on(engine.checkpoint()), Err(Error::Panicked)));
        assert!(matches!(engine.close(), Err(Error::Panicked)));

        let found = elements(&Engine::open(&dir, small_options()).unwrap(), b"q");
        assert!(found.len() >= acknowledged, "{thread}");
        assert!((0..).zip(found).all(|(number, found)| found.unwrap() == job(number, 100)));
    }
}

#[test]
fn a_panic_in_the_memory_probe_stops_the_engine() {
    let dir = tempfile::tempdir().unwrap();
    let memory_probe = Some((|| panic!("a fault in the probe")) as fn() -> u64);
    let engine = Engine::open(&dir, forebay_engine::Options { memory_probe, ..small_options() });
    assert!(matches!(block_on(engine.unwrap().failed()), Error::Panicked));
}

#[test]
fn a_transaction_that_panics_is_never_committed_even_if_the_panic_is_caught() {
    let dir = tempfile::tempdir().unwrap();
    let engine = Engine::open(&dir, small_options()).unwrap();
    push(&engine, b"q", &[job(0, 10)]).unwrap();
    let mut session = engine.lock();
    let caught = catch_unwind(AssertUnwindSafe(|| {
        session.run(&mut Attempt::default(), |txn| -> Result<()> {
            txn.list_pop(Db::default(), b"q", End::Left)?;
            panic!("a fault in the program")
        })
    }));
    assert!(caught.is_err());
    assert!(matches!(block_on(engine.durable(session.finish())), Err(Error::Panicked)));
    drop(engine);
    assert_eq!(elements(&Engine::open(&dir, small_options()).unwrap(), b"q").len(), 1);
}

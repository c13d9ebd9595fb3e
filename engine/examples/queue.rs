//! A reliable queue in a program's own process: `cargo run --example queue -- DIR`.
//!
//! Kill it at any point and run it again: it finishes the jobs that it had taken, and loses none.

use forebay_engine::{Db, End, Engine, Options, Result};

const TODO: &[u8] = b"todo";
const ACTIVE: &[u8] = b"active";

fn main() -> Result<()> {
    let directory = std::env::args().nth(1).unwrap_or_else(|| "forebay-data".to_owned());
    let engine = Engine::open(directory, Options::default())?;
    let db = Db::default();

    // One transaction gives back what a dead run had taken, and adds new work.
    let waiting = engine.transact(|txn| {
        while txn.list_move(db, ACTIVE, End::Right, TODO, End::Left)?.is_some() {}
        txn.list_push(db, TODO, End::Right, ["resize photo", "send mail", "write invoice"])
    })?;
    println!("{waiting} jobs are waiting");

    while let Some(job) =
        engine.transact(|txn| txn.list_move(db, TODO, End::Left, ACTIVE, End::Right))?
    {
        println!("working on: {}", job.escape_ascii());
        engine.transact(|txn| txn.list_remove(db, ACTIVE, 1, &job))?;
    }
    engine.close()
}

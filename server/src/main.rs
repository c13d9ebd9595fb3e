//! The `forebay` daemon.

use std::process::ExitCode;

use forebay::{config, daemon, log};
use rustix::fs::Mode;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// One arena, so that what one thread frees another can use, and freed pages go back to the kernel
/// soon, so that the resident set follows the budget.
// SAFETY: jemalloc declares this symbol weakly as a pointer to a C string, which a reference to a
// byte array that ends in NUL is. Nothing else defines it.
#[allow(unsafe_code)]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &[u8; 90] =
    b"narenas:1,dirty_decay_ms:200,muzzy_decay_ms:0,background_thread:true,oversize_threshold:0\0";

fn main() -> ExitCode {
    // Whatever the daemon creates is private to its user.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let matches = config::command_line().get_matches();
    let loaded = match config::load(&matches)
        .and_then(|loaded| log::init(&loaded.config).map(|()| loaded))
    {
        Ok(loaded) => loaded,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::from(2);
        }
    };
    match daemon::run(loaded) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

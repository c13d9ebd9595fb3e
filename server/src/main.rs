//! The `forebay` daemon.

mod manual;

use std::process::ExitCode;

use forebay::{config, daemon, log};
use rustix::fs::Mode;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// One arena, so that what one thread frees another can use, and freed pages go back to the kernel
/// soon, so that the resident set follows the budget. A thread keeps few of the large blocks that it
/// frees, or a dozen threads would hold megabytes of them.
// SAFETY: jemalloc declares this symbol weakly as a pointer to a C string, which a reference to a
// byte array that ends in NUL is. Nothing else defines it.
#[allow(unsafe_code)]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &[u8; 159] =
    b"narenas:1,dirty_decay_ms:40,muzzy_decay_ms:0,background_thread:true,oversize_threshold:0,\
      tcache_nslots_small_min:8,tcache_ncached_max:1025-4096:8|4097-32768:1\0";

fn main() -> ExitCode {
    forebay::memory::refuse_huge_pages();
    // Whatever the daemon creates is private to its user.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    // Unwinding would release the engine's lock in the middle of a change. The workspace's release
    // profile aborts too, but a packaged crate is built without that profile.
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        describe(panic);
        std::process::abort();
    }));
    let matches = manual::command_line().get_matches_from(config::join_lists(std::env::args_os()));
    if let Some(printed) = manual::print(&matches) {
        return printed.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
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

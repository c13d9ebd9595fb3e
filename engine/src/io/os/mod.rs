//! The real disk: a locked directory, and one of two ways to read from it in the background.

mod buffers;
mod create;
mod directory;
mod file;
mod request;
mod ring;
mod scratch;
mod threads;

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use super::Disk;
pub use create::inherit_owner;
pub(crate) use create::{create_file, create_folder};
use directory::Directory;
use request::Request;
use ring::Ring;
pub(crate) use scratch::Scratch;
use threads::Threads;

/// What serves background reads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Backend {
    /// io_uring where the kernel allows it, otherwise threads.
    #[default]
    Auto,
    /// io_uring, or an error.
    IoUring,
    /// A pool of threads that block.
    Threads,
}

impl Backend {
    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::IoUring => "io_uring",
            Self::Threads => "threads",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Auto, Self::IoUring, Self::Threads]
            .into_iter()
            .find(|backend| backend.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| format!("expected auto, io_uring or threads, got {text:?}"))
    }
}

/// What the opener of a directory may do to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Anything. Creates the directory if need be, and keeps everyone else out.
    ReadWrite,
    /// Nothing that changes it. Shares it with other readers, and keeps writers out.
    ReadOnly,
}

/// Opens and locks the directory at `path`.
///
/// # Errors
///
/// [`io::ErrorKind::ResourceBusy`] if someone else holds the lock.
pub fn open(path: &Path, backend: Backend, access: Access) -> io::Result<Arc<dyn Disk>> {
    let directory = Directory::open(path, access, || choose_reader(backend, Ring::start))?;
    Ok(Arc::new(directory))
}

/// Keeps writers out of the directory at `path` until the result is dropped. It fails as [`open`]
/// does, but logs nothing.
pub(crate) fn lock_shared(path: &Path) -> io::Result<impl Sized + use<>> {
    Directory::open(path, Access::ReadOnly, || Ok(Box::new(Threads::default())))
}

/// Runs reads in the background. Dropping it finishes those that it has taken.
trait Reader: Send + Sync {
    fn backend(&self) -> Backend;
    fn submit(&self, requests: Vec<Request>);
}

/// Waits for the threads of a reader that is closing, unless a callback on one of them dropped it.
/// They then finish by themselves.
fn join_readers(threads: Vec<JoinHandle<()>>) {
    let current = thread::current().id();
    if threads.iter().all(|other| other.thread().id() != current) {
        for thread in threads {
            // The hook has reported a panic.
            let _ = thread.join();
        }
    }
}

fn choose_reader(
    backend: Backend,
    start_ring: fn() -> io::Result<Ring>,
) -> io::Result<Box<dyn Reader>> {
    if backend == Backend::Threads {
        tracing::info!("reading through a thread pool, as configured");
        return Ok(Box::new(Threads::default()));
    }
    match start_ring() {
        Ok(ring) => {
            tracing::info!("reading through io_uring");
            Ok(Box::new(ring))
        }
        Err(error) if backend == Backend::Auto => {
            tracing::info!("reading through a thread pool, since io_uring is unavailable: {error}");
            Ok(Box::new(Threads::default()))
        }
        Err(error) => Err(io::Error::new(
            error.kind(),
            format!(
                "io_uring is unavailable: {error}; the backends auto and threads do without it"
            ),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_auto_falls_back_where_io_uring_is_forbidden() {
        let forbidden = || Err(rustix::io::Errno::PERM.into());
        let reader = choose_reader(Backend::Auto, forbidden).unwrap();
        assert_eq!(reader.backend(), Backend::Threads);
        let error = choose_reader(Backend::IoUring, forbidden).err().unwrap();
        assert!(error.to_string().contains("io_uring is unavailable"));
    }
}

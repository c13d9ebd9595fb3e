//! Work that blocks for long. The runtime's one spare thread must stay free for the connections.

use std::io;

use tokio::sync::oneshot;

/// Runs `work` on a new thread, to its end even if the caller stops waiting.
pub async fn run<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, outcome) = oneshot::channel();
    std::thread::Builder::new().name(name.into()).spawn(move || _ = sender.send(work()))?;
    outcome.await.map_err(io::Error::other)
}

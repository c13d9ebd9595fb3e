//! Waits for a future on the calling thread.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

/// Blocks until `future` is done. While it is pending, `help` is called to do work that no other
/// thread will do, and says whether there was any.
pub(crate) fn block_on<F: Future>(future: F, mut help: impl FnMut() -> bool) -> F::Output {
    let mut future = pin!(future);
    pollster::block_on(poll_fn(|cx| {
        loop {
            match future.as_mut().poll(cx) {
                Poll::Pending if help() => {}
                outcome => return outcome,
            }
        }
    }))
}

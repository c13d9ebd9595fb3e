//! A future that is polled only after it has been woken, so that a lost wake-up is a hang.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake};

use forebay_engine::Result;

pub struct Task {
    future: Pin<Box<dyn Future<Output = Result<()>>>>,
    woken: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

impl Task {
    pub fn new(future: impl Future<Output = Result<()>> + 'static) -> Self {
        Self { future: Box::pin(future), woken: Arc::new(Flag(true.into())) }
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(Ordering::SeqCst)
    }

    pub fn poll(&mut self) -> Poll<Result<()>> {
        self.woken.0.store(false, Ordering::SeqCst);
        self.future.as_mut().poll(&mut Context::from_waker(&self.woken.clone().into()))
    }
}

/// Lets others run before the task goes on.
pub async fn yield_now() {
    let mut has_yielded = false;
    let poll = |context: &mut Context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    };
    poll_fn(poll).await
}

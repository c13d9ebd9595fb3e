//! The HTTP port: `/metrics`, `/healthz` and `/readyz`. It answers one GET per connection.

mod backlog;
mod census;
mod metrics;
mod page;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use crate::net::{Listener, Socket, accept_forever};
use crate::state::Server;
use census::Census;

const CONNECTIONS_MAX: usize = 32;
const REQUEST_BYTES_MAX: usize = 16 * 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A store that cannot be reached within this time is not ready.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves a listening socket until the future is dropped.
pub async fn serve(listener: Listener, server: Arc<Server>) {
    let slots = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    let census = Arc::new(Mutex::default());
    accept_forever(&listener, |socket, _| {
        let Ok(slot) = Arc::clone(&slots).try_acquire_owned() else {
            return;
        };
        let (server, census) = (Arc::clone(&server), Arc::clone(&census));
        tokio::spawn(async move {
            _ = timeout(REQUEST_TIMEOUT, exchange(socket, &server, &census)).await;
            drop(slot);
        });
    })
    .await;
}

async fn exchange(mut socket: Socket, server: &Server, census: &Mutex<Census>) -> io::Result<()> {
    let mut received = Vec::with_capacity(REQUEST_BYTES_MAX);
    let request = loop {
        let has_more =
            received.len() < REQUEST_BYTES_MAX && socket.read_buf(&mut received).await? > 0;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&received) {
            Ok(httparse::Status::Partial) if has_more => {}
            Ok(httparse::Status::Complete(_)) => break request.method.zip(request.path),
            _ => break None,
        }
    };
    let (status, body) = match request {
        Some(("GET" | "HEAD", target)) => {
            respond(target.split('?').next().unwrap_or(target), server, census).await
        }
        Some(_) => ("405 Method Not Allowed", "only GET and HEAD are served\n".into()),
        None => ("400 Bad Request", "this is not an HTTP request\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let body = if matches!(request, Some(("HEAD", _))) { "" } else { &body };
    socket.write_all((head + body).as_bytes()).await?;
    socket.shutdown().await
}

async fn respond(path: &str, server: &Server, census: &Mutex<Census>) -> (&'static str, String) {
    let body = match path {
        "/healthz" => Ok(Ok("ok\n".into())),
        "/readyz" => timeout(STORE_TIMEOUT, server.with_txn(|_| Ok("ready\n".into()))).await,
        "/metrics" => timeout(STORE_TIMEOUT, metrics::render(server, census)).await,
        _ => return ("404 Not Found", "try /metrics, /healthz or /readyz\n".into()),
    };
    match body {
        Ok(Ok(body)) => ("200 OK", body),
        Ok(Err(error)) => ("503 Service Unavailable", format!("{error}\n")),
        Err(_) => ("503 Service Unavailable", "the store is busy\n".into()),
    }
}

//! The HTTP port: `/metrics`, `/healthz` and `/readyz`. It answers one GET per connection.
//!
//! Nothing here waits for the journal, so that a full or slow disk can still be monitored.

mod backlog;
mod group;
mod key_scan;
mod metrics;
mod page;
mod traffic;

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use crate::net::{Listener, Socket, accept_forever};
use crate::state::{Server, Shared};
use crate::tuning::{
    HTTP_CONNECTIONS_MAX, HTTP_REQUEST_BYTES_MAX, HTTP_REQUEST_TIMEOUT, HTTP_STORE_TIMEOUT,
};
use key_scan::KeyScan;

/// Serves a listening socket until the future is dropped.
pub async fn serve(listener: Listener, server: Arc<Shared>) {
    let slots = Arc::new(Semaphore::new(HTTP_CONNECTIONS_MAX));
    let key_scan = Arc::new(Mutex::default());
    accept_forever(&listener, |socket, _| {
        let Ok(slot) = Arc::clone(&slots).try_acquire_owned() else {
            return;
        };
        let (server, key_scan) = (Arc::clone(&server), Arc::clone(&key_scan));
        tokio::spawn(async move {
            _ = timeout(HTTP_REQUEST_TIMEOUT, exchange(socket, &server, &key_scan)).await;
            drop(slot);
        });
    })
    .await;
}

async fn exchange(
    mut socket: Socket,
    server: &Arc<Shared>,
    key_scan: &Mutex<KeyScan>,
) -> io::Result<()> {
    let mut received = Vec::with_capacity(HTTP_REQUEST_BYTES_MAX);
    let request = loop {
        let has_more =
            received.len() < HTTP_REQUEST_BYTES_MAX && socket.read_buf(&mut received).await? > 0;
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
            respond(target.split('?').next().unwrap_or(target), server, key_scan).await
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

async fn respond(
    path: &str,
    shared: &Arc<Shared>,
    key_scan: &Mutex<KeyScan>,
) -> (&'static str, String) {
    let server = shared.store.engine().map(|engine| Server::on(Arc::clone(shared), engine));
    let body = match path {
        "/healthz" => Ok(Ok("ok\n".into())),
        "/readyz" => match (shared.store.status(), server) {
            (None, _) if shared.upstream.is_loading() => {
                return (
                    "503 Service Unavailable",
                    "the copy of the source is not whole yet\n".into(),
                );
            }
            (None, Some(server)) => {
                let reach = server.engine.run_async(|_| Ok("ready\n".into()));
                timeout(HTTP_STORE_TIMEOUT, reach).await.map(|(body, _)| body)
            }
            (status, _) => match status.as_ref().map(group::readiness) {
                Some(Err(reason)) => return ("503 Service Unavailable", format!("{reason}\n")),
                _ => Ok(Ok("ready\n".into())),
            },
        },
        "/metrics" => {
            timeout(HTTP_STORE_TIMEOUT, metrics::render(shared, server.as_ref(), key_scan)).await
        }
        _ => return ("404 Not Found", "try /metrics, /healthz or /readyz\n".into()),
    };
    match body {
        Ok(Ok(body)) => ("200 OK", body),
        Ok(Err(error)) => ("503 Service Unavailable", format!("{error}\n")),
        Err(_) => ("503 Service Unavailable", "the store is busy\n".into()),
    }
}

//! Just enough of HTTP for metrics and probes.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

/// The answer to an HTTP request.
pub struct Page {
    /// Its code, such as 200.
    pub status: u16,
    /// What follows its headers.
    pub body: String,
}

/// Sends a request such as `GET /metrics` to a loopback port. `None` if nothing answers there.
pub fn http(port: u16, request: &str) -> Option<Page> {
    let (mut stream, mut answer) =
        (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()?, String::new());
    // In this version a body is never sent in chunks.
    stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some(Page { status: head.split(' ').nth(1)?.parse().ok()?, body: body.into() })
}

/// The body of the answer to a GET, if that is 200.
pub fn http_get(port: u16, path: &str) -> Option<String> {
    http(port, &format!("GET {path}")).filter(|page| page.status == 200).map(|page| page.body)
}

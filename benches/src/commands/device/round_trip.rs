//! The rate that the generator and the kernel allow when the server does no work at all.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;

use anyhow::Result;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};

use crate::catalog::lists::push;
use crate::load::{Content, Ledger, Order, Payloads, Session};
use crate::options::{Scale, format_bytes};
use crate::report::Figure;
use crate::resp::{Endpoint, Parser};

pub fn floor(_: &Path, scale: Scale) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (bytes, connections, depth) in
        [(100, 1, 1), (100, 50, 1), (100, 16, 4), (100, 16, 32), (16 << 10, 16, 4)]
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let endpoint = Endpoint { address: listener.local_addr()?, password: None, pid: None };
        std::thread::spawn(move || serve(&listener));
        let payloads = Payloads::generate(Content::Random, bytes);
        let mut session =
            Session::new(endpoint, "b:", payloads, Ledger::new(connections, Order::Any));
        let measured =
            session.run(&push((connections, depth), u64::MAX).within(scale.seconds(0.5)))?;

        let name = format!("{} RPUSH, {connections} x {depth}", format_bytes(bytes as u64));
        let generator_us = 1e6 * measured.usage.generator_cpu / measured.jobs as f64;
        figures.push(Figure::new(&name, measured.rate(), "jobs/s"));
        figures.push(Figure::new(format!("{name}, generator's CPU"), generator_us, "µs/job"));
    }
    Ok(figures)
}

struct Peer {
    socket: TcpStream,
    input: Vec<u8>,
    input_bytes: usize,
}

/// Answers every request with 1 until a client hangs up.
fn serve(listener: &TcpListener) -> Result<()> {
    const LISTENER_TOKEN: u64 = u64::MAX;
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    epoll::add(&epoll, listener, EventData::new_u64(LISTENER_TOKEN), EventFlags::IN)?;
    let (mut peers, mut events) = (Vec::new(), Vec::with_capacity(64));
    let (mut parser, mut output) = (Parser::default(), Vec::new());
    loop {
        epoll::wait(&epoll, spare_capacity(&mut events), None)?;
        for epoll::Event { data, .. } in events.drain(..) {
            if data.u64() == LISTENER_TOKEN {
                let (socket, _) = listener.accept()?;
                socket.set_nodelay(true)?;
                epoll::add(
                    &epoll,
                    &socket,
                    EventData::new_u64(peers.len() as u64),
                    EventFlags::IN,
                )?;
                peers.push(Peer { socket, input: vec![0; 128 << 10], input_bytes: 0 });
                continue;
            }
            let Peer { socket, input, input_bytes } = &mut peers[data.u64() as usize];
            match socket.read(&mut input[*input_bytes..])? {
                0 => return Ok(()),
                count => *input_bytes += count,
            }
            let mut consumed = 0;
            while let Some(request) = parser.parse(&input[consumed..*input_bytes])? {
                consumed += request.wire_bytes();
                output.extend_from_slice(b":1\r\n");
            }
            input.copy_within(consumed..*input_bytes, 0);
            *input_bytes -= consumed;
            socket.write_all(&output)?;
            output.clear();
        }
    }
}

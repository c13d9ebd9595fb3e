//! The generator against a one-list server that can be told to misbehave.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::*;
use crate::resp::{Endpoint, Parser, write_bulk};

type List = VecDeque<Vec<u8>>;

fn serve(mut socket: TcpStream, list: &Mutex<List>) {
    let (mut input, mut parser) = (Vec::new(), Parser::default());
    let mut block = vec![0; 64 << 10];
    while let Ok(count @ 1..) = socket.read(&mut block) {
        input.extend_from_slice(&block[..count]);
        let mut output = Vec::new();
        while let Some(request) = parser.parse(&input).unwrap() {
            let mut list = list.lock().unwrap();
            let name = request.data(0).unwrap();
            if name == b"RPUSH" {
                list.push_back(request.data(2).unwrap().to_vec());
            }
            match (name == b"LPOP").then(|| list.pop_front()) {
                Some(Some(job)) => write_bulk(&mut output, &[&job]),
                Some(None) => output.extend(b"$-1\r\n"),
                None => output.extend(format!(":{}\r\n", list.len()).bytes()),
            }
            input.drain(..request.wire_bytes());
        }
        if socket.write_all(&output).is_err() {
            return;
        }
    }
}

fn start(size: usize, producers: usize) -> (Session, Arc<Mutex<List>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = Endpoint { address: listener.local_addr().unwrap(), password: None, pid: None };
    let list = Arc::new(Mutex::new(List::new()));
    let shared = Arc::clone(&list);
    thread::spawn(move || {
        for socket in listener.incoming() {
            let list = Arc::clone(&shared);
            thread::spawn(move || serve(socket.unwrap(), &list));
        }
    });
    let payloads = Payloads::generate(Content::Random, size);
    (Session::new(endpoint, "t:", payloads, Ledger::new(producers, Order::Queue)), list)
}

fn push(connections: usize, depth: usize, count: u64) -> Phase {
    let crew = Crew::new(connections, depth).send("RPUSH @queue {new}", Expect::Success);
    Phase::new("push", crew, Jobs::Count(count))
}

fn pop(connections: usize) -> Phase {
    Phase::new("pop", Crew::new(connections, 4).send("LPOP @queue", Expect::JOB), Jobs::Outstanding)
}

fn fault_after(tamper: fn(&mut List)) -> String {
    let (mut session, list) = start(100, 1);
    session.run(&push(1, 4, 20)).unwrap();
    tamper(&mut list.lock().unwrap());
    format!("{:#}", session.run(&pop(1)).err().unwrap())
}

#[test]
fn an_honest_server_passes_at_every_size() {
    // The larger sizes need several vectored writes per batch, and overfill the socket.
    for (size, depth, count) in [(10, 7, 500), (3000, 100, 500), (3 << 20, 4, 9)] {
        let (mut session, _) = start(size, 3);
        assert_eq!(session.run(&push(3, depth, count)).unwrap().jobs, count);
        session.check_length("LLEN @queue").unwrap();
        let popped = session.run(&pop(2)).unwrap();
        assert_eq!((popped.jobs, popped.latency_ns.len()), (count, count));
        assert_eq!(session.ledger.outstanding(), 0);
    }
}

#[test]
fn corruption_loss_duplication_and_reordering_are_caught() {
    assert!(fault_after(|list| list[7][50] ^= 1).contains("job 7 has the wrong bytes"));
    assert!(fault_after(|list| drop(list.remove(7))).contains("jobs were lost"));
    assert!(fault_after(|list| list[8] = list[7].clone()).contains("job 7 was delivered twice"));
    assert!(fault_after(|list| list.swap(7, 8)).contains("job 7 was delivered out of order"));
}

#[test]
fn a_loss_among_jobs_that_are_not_read_back_is_caught() {
    let (mut session, list) = start(100, 1);
    session.run(&push(1, 4, 20)).unwrap();
    list.lock().unwrap().pop_back();
    assert!(session.check_length("LLEN @queue").unwrap_err().to_string().contains("19, not 20"));
}

#[test]
fn a_fixed_rate_omits_no_job_that_the_server_was_too_slow_for() {
    let (mut session, _) = start(100, 1);
    let phase = push(1, 1, u64::MAX).at_rate(1e6).within(Duration::from_nanos(499_500));
    assert_eq!(session.run(&phase).unwrap().latency_ns.len(), 500);
}

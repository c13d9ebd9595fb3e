//! Drives connections with no socket, timer or async runtime.

use std::task::Poll;

use forebay_engine::{Engine, Options};

use super::*;
use crate::command::table;
use crate::config::Config;

fn start() -> (Arc<Server>, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let engine = Engine::open(&dir, Options::default()).unwrap();
    let config = Config { memory_bytes: Some(32 << 20), ..Config::default() };
    let users = crate::acl::Users::configured(&config, table::acl_rows()).unwrap();
    (Arc::new(Server::new(engine, config, None, users)), dir)
}

impl Connection {
    fn open(server: &Arc<Server>) -> Connection {
        Connection::new(Arc::clone(server), server.clients.register_detached())
    }

    /// Offers `bytes` until all are taken or the connection refuses.
    fn feed(&mut self, mut bytes: &[u8]) -> Received {
        loop {
            let received = self.receive(|buffer| {
                let taken = bytes.len().min(buffer.capacity() - buffer.len());
                buffer.extend_from_slice(bytes.split_off(..taken).unwrap());
                Poll::Ready(Ok(taken))
            });
            match received.unwrap() {
                Received::After(Event::MakeRoom) => {
                    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                    runtime.block_on(self.make_room());
                }
                Received::Input if !bytes.is_empty() => {}
                received => return received,
            }
        }
    }

    fn event(&mut self, is_late: bool) -> Option<Event> {
        self.next_event(self.client().signals(), Sent::Everything, |_| is_late)
    }

    /// Feeds and runs requests, and returns the output.
    fn exchange(&mut self, server: &Server, bytes: &str) -> String {
        assert_eq!(self.feed(bytes.as_bytes()), Received::Input);
        while self.event(false) == Some(Event::Requests) {
            self.run_batch(server, None);
        }
        self.drain()
    }

    /// Takes the output three bytes at a time.
    fn drain(&mut self) -> String {
        let mut wire = Vec::new();
        let sent = self.send(|slices| {
            let taken = slices[0].len().min(3);
            wire.extend_from_slice(&slices[0][..taken]);
            Poll::Ready(Ok(taken))
        });
        assert_eq!(sent.unwrap(), Sent::Everything);
        String::from_utf8(wire).unwrap()
    }
}

#[test]
fn a_request_runs_once_it_is_whole_and_its_reply_carries_a_ticket() {
    let (server, _dir) = start();
    let mut connection = Connection::open(&server);
    assert_eq!(connection.exchange(&server, "PING\r\nRPUSH q"), "+PONG\r\n");
    assert!(connection.take_ticket() == Ticket::default());
    assert_eq!(connection.exchange(&server, " job\r\nLLEN q\r\n"), ":1\r\n:1\r\n");
    assert!(connection.take_ticket() > Ticket::default());
}

#[test]
fn a_blocked_command_holds_back_the_next_until_it_is_served() {
    let (server, _dir) = start();
    let [mut worker, mut producer] = [(); 2].map(|()| Connection::open(&server));
    assert_eq!(worker.exchange(&server, "BLPOP q 0\r\nPING\r\n"), "");
    assert_eq!(worker.event(true), None);

    producer.exchange(&server, "RPUSH q a\r\n");
    assert_eq!(worker.event(false), Some(Event::Answer));
    worker.take_answer();
    assert!(worker.take_ticket() >= producer.take_ticket());
    assert_eq!(worker.drain(), "*2\r\n$1\r\nq\r\n$1\r\na\r\n");
    assert_eq!(worker.event(false), Some(Event::Requests));
}

#[test]
fn a_blocked_command_times_out_when_the_driver_says_so_and_takes_nothing_later() {
    let (server, _dir) = start();
    let mut worker = Connection::open(&server);
    worker.exchange(&server, "BLPOP q 3600\r\n");
    assert_eq!((worker.event(false), worker.event(true)), (None, Some(Event::Unblock)));
    worker.unblock(server.engine.lock());
    assert_eq!(worker.exchange(&server, "RPUSH q a\r\nLLEN q\r\n"), "*-1\r\n:1\r\n:1\r\n");
}

#[test]
fn malformed_input_closes_the_connection_after_the_requests_before_it() {
    let (server, _dir) = start();
    let mut connection = Connection::open(&server);
    let output = connection.exchange(&server, "PING\r\n*x\r\nPING\r\n");
    assert!(output.starts_with("+PONG\r\n-ERR Protocol error"), "{output}");
    assert_eq!((output.lines().count(), connection.event(false)), (2, Some(Event::Close)));
    assert!(connection.has_dropped_input() && !connection.close());
}

#[test]
fn large_requests_take_turns_beyond_the_budget_and_give_it_back() {
    let (server, _dir) = start();
    let buffers = server.clients.buffers();
    let bytes = buffers.limit_bytes() * 9 / 8;
    let mut unfinished = format!("*2\r\n$4\r\nECHO\r\n${}\r\n", bytes + 1).into_bytes();
    unfinished.resize(bytes, b'x');

    let [mut first, mut second] = [(); 2].map(|()| Connection::open(&server));
    assert_eq!(first.feed(&unfinished), Received::Input);
    // The budget is exceeded by now, so reading on takes the overdraft.
    assert_eq!(first.feed(b"x"), Received::Input);
    assert_eq!(second.feed(&unfinished), Received::Throttled { is_starved: true });
    drop(first);
    assert_eq!(second.feed(b"x"), Received::Input);
    drop(second);
    assert_eq!(buffers.used_bytes(Direction::Input), 0);
}

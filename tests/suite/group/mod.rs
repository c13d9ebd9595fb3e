//! Groups of real processes.

mod clients;
mod damage;
mod failover;
mod members;
mod partitions;
mod sentinel;
mod settings;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

use forebay_tests::{Client, Reply, wait_until};

/// Clients that keep sending one command each, and turn to the next node when theirs fails them.
struct Load {
    threads: Vec<JoinHandle<Vec<Reply>>>,
    answered: Arc<AtomicUsize>,
    is_over: Arc<AtomicBool>,
}

impl Load {
    /// One client starts at each port. `command` gets a number that is new each time.
    fn start(ports: &[u16], command: fn(usize) -> Vec<String>) -> Load {
        let (answered, is_over) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        let numbers = Arc::<AtomicUsize>::default();
        let threads = (0..ports.len()).map(|first| {
            let (ports, numbers) = (ports.to_vec(), numbers.clone());
            let (answered, is_over) = (answered.clone(), is_over.clone());
            thread::spawn(move || {
                let (mut replies, mut ports) = (Vec::new(), ports.into_iter().cycle().skip(first));
                while !is_over.load(Ordering::Relaxed) {
                    let Ok(mut client) = Client::connect(ports.next().unwrap()) else {
                        thread::sleep(std::time::Duration::from_millis(5));
                        continue;
                    };
                    while !is_over.load(Ordering::Relaxed) {
                        let request = command(numbers.fetch_add(1, Ordering::Relaxed));
                        let Ok(reply) = client.try_call(&request) else { break };
                        if reply.matches("-LOADING ..") {
                            break;
                        }
                        assert!(!reply.is_error(), "{reply}");
                        answered.fetch_add(1, Ordering::Relaxed);
                        replies
                            .push(Reply::Array(vec![Reply::bulk(request.last().unwrap()), reply]));
                    }
                }
                replies
            })
        });
        Load { threads: threads.collect(), answered, is_over }
    }

    fn push(ports: &[u16]) -> Load {
        Load::start(ports, |number| vec!["RPUSH".into(), "jobs".into(), number.to_string()])
    }

    fn wait_for_progress(&self) {
        let target = self.answered.load(Ordering::Relaxed) + 50;
        wait_until("more replies", || self.answered.load(Ordering::Relaxed) >= target);
    }

    /// Each answered request's last argument, with its reply.
    fn stop(self) -> Vec<Reply> {
        self.is_over.store(true, Ordering::Relaxed);
        self.threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    }

    /// Checks that each acknowledged push is in the list, at the place that its reply has named.
    fn check_pushes(self, client: &mut Client) {
        let (pushes, list) = (self.stop(), client.run("LRANGE jobs 0 -1"));
        for push in pushes {
            let [job, len] = push.items() else { unreachable!() };
            assert_eq!(list.items().get(len.integer() as usize - 1), Some(job));
        }
    }
}

fn ports(group: &forebay_tests::Group) -> Vec<u16> {
    group.nodes.iter().map(|node| node.port()).collect()
}

//! An address whose connections can be cut, held back, or led to another server.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Port;

#[derive(Default)]
struct Route {
    /// `None` ends the relay.
    target: Option<u16>,
    open: Vec<TcpStream>,
    /// How many more bytes the target may send on the next connection.
    next_budget: Option<u64>,
}

/// Stands for the network between two programs, or for a name that an operator can repoint.
pub struct Relay {
    port: Port,
    route: Arc<Mutex<Route>>,
}

impl Relay {
    /// Passes connections on to a loopback port.
    pub fn to(target: u16) -> Self {
        let (port, route) = (Port::reserve(), Route { target: Some(target), ..Route::default() });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number()));
        let (listener, route) = (listener.expect("the port is free"), Arc::new(Mutex::new(route)));
        let shared = Arc::clone(&route);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(mut route) = shared.lock() else { return };
                let Some(target) = route.target else { return };
                // Without a server, the client sees its connection close.
                _ = join(client, target, &mut route);
            }
        });
        Self { port, route }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Closes all connections. The next one closes once the target has sent `bytes` on it.
    pub fn cut_now_and_after(&self, bytes: u64) {
        let mut route = self.route.lock().expect("no thread has panicked");
        route.open.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        route.next_budget = Some(bytes);
    }

    /// New connections wait while `work` runs, and then go to `target`.
    pub fn repoint_after(&self, work: impl FnOnce(), target: u16) {
        let mut route = self.route.lock().expect("no thread has panicked");
        work();
        route.target = Some(target);
    }
}

fn join(client: TcpStream, target: u16, route: &mut Route) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    let budget = route.next_budget.take().unwrap_or(u64::MAX);
    for (from, to, bytes) in [(&client, &server, u64::MAX), (&server, &client, budget)] {
        to.set_nodelay(true)?;
        let (from, mut to) = (from.try_clone()?, to.try_clone()?);
        thread::spawn(move || {
            _ = io::copy(&mut io::Read::take(from, bytes), &mut to);
            _ = to.shutdown(Shutdown::Both);
        });
    }
    route.open.extend([client, server]);
    Ok(())
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Ok(mut route) = self.route.lock() {
            route.target = None;
        }
        // This wakes the thread, which then ends.
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()));
    }
}

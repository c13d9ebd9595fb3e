//! Non-blocking TCP and Unix sockets as one type.
//!
//! The descriptor is shared, so that another thread can ask whether a waiter has hung up without a
//! second descriptor per connection.

use std::fs::{self, Permissions};
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
    sockopt,
};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

use crate::state::{Endpoints, Peer};

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

type Registered = AsyncFd<Arc<OwnedFd>>;

#[allow(deprecated, reason = "it is unsound only for a descriptor that is not owned")]
fn register(fd: OwnedFd) -> io::Result<Registered> {
    AsyncFd::new(Arc::new(fd))
}

/// A listening socket. A Unix socket's file is removed when it is dropped.
pub struct Listener {
    fd: Registered,
    path: Option<PathBuf>,
}

impl Listener {
    /// Listens on a TCP address.
    pub fn tcp(address: SocketAddr, backlog: u32) -> io::Result<Listener> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let fd = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
        sockopt::set_socket_reuseaddr(&fd, true)?;
        // Accepted sockets inherit it.
        sockopt::set_tcp_nodelay(&fd, true)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&fd, true)?;
        }
        net::bind(&fd, &address)?;
        Listener::listen(fd, None, backlog)
    }

    /// Listens at a path, replacing a socket that a dead process left there.
    pub fn unix(path: &Path, mode: u32, backlog: u32) -> io::Result<Listener> {
        let is_socket =
            fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
        if is_socket
            && UnixStream::connect(path)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        {
            fs::remove_file(path)?;
        }
        let fd = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        net::bind(&fd, &SocketAddrUnix::new(path)?)?;
        // Nobody can connect before `listen`, so there is no moment with other permissions.
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        forebay_engine::offline::inherit_owner(path);
        Listener::listen(fd, Some(path.into()), backlog)
    }

    fn listen(fd: OwnedFd, path: Option<PathBuf>, backlog: u32) -> io::Result<Listener> {
        net::listen(&fd, backlog as i32)?;
        Ok(Listener { fd: register(fd)?, path })
    }

    /// The next connection, with its peer's address unless this is a Unix socket.
    pub async fn accept(&self) -> io::Result<(Socket, Option<SocketAddr>)> {
        let (fd, peer) =
            self.fd.async_io(Interest::READABLE, |fd| Ok(net::acceptfrom_with(fd, FLAGS)?)).await?;
        Ok((Socket(register(fd)?), peer.and_then(|peer| peer.try_into().ok())))
    }

    /// Describes a connection that this has accepted.
    pub(super) fn endpoints(&self, socket: &Socket, peer: Option<SocketAddr>) -> Endpoints {
        let local = net::getsockname(&socket.0).ok().and_then(|local| local.try_into().ok());
        let show = |address: Option<SocketAddr>| match &self.path {
            Some(path) => format!("{}:0", path.display()),
            None => address.map(|address| address.to_string()).unwrap_or_default(),
        };
        Endpoints { peer: show(peer), local: show(local), is_unix: self.path.is_some() }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            _ = fs::remove_file(path);
        }
    }
}

impl Peer for OwnedFd {
    fn descriptor(&self) -> i32 {
        self.as_raw_fd()
    }

    fn has_hung_up(&self) -> bool {
        poll(&mut [PollFd::new(self, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
    }

    fn shut_down(&self) {
        _ = net::shutdown(self, Shutdown::Write);
    }
}

/// Whether the kernel holds bytes that have not been read.
pub(super) fn has_unread_input(socket: &impl AsFd) -> bool {
    rustix::io::ioctl_fionread(socket).is_ok_and(|bytes| bytes > 0)
}

/// Drops the connection after about twice `idle` without a sign of life from the peer.
pub(super) fn keep_alive(socket: &impl AsFd, idle: Duration) -> io::Result<()> {
    const PROBES: u32 = 3;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, idle)?;
    sockopt::set_tcp_keepintvl(socket, (idle / PROBES).max(Duration::from_secs(1)))?;
    Ok(sockopt::set_tcp_keepcnt(socket, PROBES)?)
}

/// A connected socket.
pub struct Socket(Registered);

impl Socket {
    pub(super) fn descriptor(&self) -> Arc<OwnedFd> {
        self.0.get_ref().clone()
    }

    /// Whether the kernel holds bytes that have not been read.
    pub(super) fn has_unread_input(&self) -> bool {
        has_unread_input(&self.0)
    }

    /// Sends the reason for a refusal, if the socket takes it at once, and closes.
    pub(super) fn refuse(self, line: &str) {
        _ = net::send(&self.0, line.as_bytes(), SendFlags::NOSIGNAL);
    }

    /// Reads into the spare capacity of `buffer`, which must have some.
    pub(super) fn poll_read_spare(
        &self,
        cx: &mut Context,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        let room = buffer.capacity() - buffer.len();
        self.poll_receive(cx, room, |fd| {
            Ok(net::recv(fd, spare_capacity(buffer), RecvFlags::empty())?.0)
        })
    }

    fn poll_receive(
        &self,
        cx: &mut Context,
        room: usize,
        mut receive: impl FnMut(&OwnedFd) -> rustix::io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut readiness = ready!(self.0.poll_read_ready(cx))?;
            match receive(self.0.get_ref()) {
                Err(Errno::AGAIN) => readiness.clear_ready(),
                Err(Errno::INTR) => {}
                result => {
                    // A short read has emptied the socket, so the read that would fail is skipped.
                    if result.is_ok_and(|read| (1..room).contains(&read)) {
                        readiness.clear_ready();
                    }
                    return Poll::Ready(Ok(result?));
                }
            }
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let receive =
            |fd: &OwnedFd| Ok(net::recv(fd, buffer.initialize_unfilled(), RecvFlags::empty())?.0);
        self.poll_receive(cx, room, receive).map_ok(|read| buffer.advance(read))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut readiness = ready!(self.0.poll_write_ready(cx))?;
            let sent = match slices {
                [only] => net::send(&self.0, only, SendFlags::NOSIGNAL),
                _ => net::sendmsg(&self.0, slices, &mut Default::default(), SendFlags::NOSIGNAL),
            };
            match sent {
                Err(Errno::AGAIN) => readiness.clear_ready(),
                Err(Errno::INTR) => {}
                sent => return Poll::Ready(Ok(sent?)),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(net::shutdown(&self.0, Shutdown::Write)?))
    }
}

//! Bounds a port's connections in number and in time. Anyone in the cluster may be able to open them.
//!
//! A full port lets a newcomer in and closes another connection. Turning it away would hand the port to whoever came
//! first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::future::{Ready, ready};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Extension;
use axum::middleware::AddExtension;
use axum_server::Server;
use axum_server::accept::Accept;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep_until};
use tower::Layer;

/// The time for the handshake and the first request's head.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// The API server closes an unused connection after 90 s. If Berth did so first, a request could be lost on it.
const NEXT_REQUEST: Duration = Duration::from_secs(120);
/// A connection's read buffer, and so the most for a request's head.
const BUFFER: usize = 16 << 10;
/// A connection that finds the kernel's queue full is tried again only a second later. The usual length is 128.
const BACKLOG: u32 = 4096;

/// In the order in which connections are given up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    New,
    Served,
    Working,
}

struct Open {
    peer: IpAddr,
    stage: Stage,
    /// When it is closed, unless it brings a request.
    until: Instant,
    /// Dropping this closes it.
    _alive: oneshot::Sender<()>,
}

#[derive(Default)]
struct Connections {
    open: BTreeMap<u64, Open>,
    count: u64,
}

impl Connections {
    /// Of the peer that has the most, the one that is least missed.
    fn spare(&self) -> Option<u64> {
        let mut counts = BTreeMap::<IpAddr, usize>::new();
        self.open.values().for_each(|open| *counts.entry(open.peer).or_default() += 1);
        let idle = self.open.iter().filter(|(_, open)| open.stage != Stage::Working);
        idle.min_by_key(|(_, open)| (Reverse(counts.get(&open.peer)), open.stage, open.until)).map(|(id, _)| *id)
    }
}

#[derive(Clone)]
pub struct ConnectionLimit {
    limit: usize,
    connections: Arc<Mutex<Connections>>,
}

impl ConnectionLimit {
    pub fn new(limit: usize) -> Self {
        Self { limit, connections: Arc::default() }
    }

    /// A server that limits what one connection can ask of it. HTTP/2 would carry many requests past the count.
    pub fn listen<A>(address: SocketAddr, acceptor: A) -> io::Result<Server<SocketAddr, A>> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let mut server = axum_server::from_tcp(socket.listen(BACKLOG)?.into_std()?)?.acceptor(acceptor).http1_only();
        server.http_builder().http1().max_buf_size(BUFFER);
        Ok(server)
    }
}

/// The connection that a request came by, which is among its extensions.
#[derive(Clone)]
pub struct Connection {
    pub peer: IpAddr,
    id: u64,
    connections: Arc<Mutex<Connections>>,
}

impl Connection {
    fn reach(&self, stage: Stage) {
        if let Some(open) = self.connections.lock().open.get_mut(&self.id) {
            (open.stage, open.until) = (stage, Instant::now() + NEXT_REQUEST);
        }
    }

    /// Says that a request has begun, whose body has a deadline of its own.
    pub fn arrive(&self) {
        self.reach(Stage::New);
    }

    /// Keeps the connection open while a request that has arrived whole is worked on.
    pub async fn serve<T>(&self, work: impl Future<Output = T>) -> T {
        self.reach(Stage::Working);
        let result = work.await;
        self.reach(Stage::Served);
        result
    }
}

impl<S> Accept<TcpStream, S> for ConnectionLimit {
    type Stream = LimitedStream;
    type Service = AddExtension<S, Connection>;
    type Future = Ready<io::Result<(LimitedStream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let enter = || {
            stream.set_nodelay(true)?;
            let (peer, connections) = (stream.peer_addr()?.ip(), &mut *self.connections.lock());
            if connections.open.len() >= self.limit {
                let spare = connections.spare().ok_or(io::ErrorKind::ResourceBusy)?;
                connections.open.remove(&spare);
            }
            let ((_alive, closed), until) = (oneshot::channel(), Instant::now() + FIRST_REQUEST);
            connections.count += 1;
            connections.open.insert(connections.count, Open { peer, stage: Stage::New, until, _alive });
            let connection = Connection { peer, id: connections.count, connections: self.connections.clone() };
            let service = Extension(connection.clone()).layer(service);
            Ok((
                LimitedStream { stream, connection, closed: Some(closed), timer: Box::pin(sleep_until(until)) },
                service,
            ))
        };
        ready(enter())
    }
}

/// A connection that fails once it has been given up or its time is over.
pub struct LimitedStream {
    stream: TcpStream,
    connection: Connection,
    closed: Option<oneshot::Receiver<()>>,
    timer: Pin<Box<Sleep>>,
}

impl LimitedStream {
    fn check(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        self.closed =
            self.closed.take().and_then(|mut closed| closed.poll_unpin(context).is_pending().then_some(closed));
        self.closed.as_ref().ok_or(io::ErrorKind::ConnectionAborted)?;
        while self.timer.poll_unpin(context).is_ready() {
            let until = self.connection.connections.lock().open.get(&self.connection.id).map(|open| open.until);
            self.timer.as_mut().reset(until.filter(|until| Instant::now() < *until).ok_or(io::ErrorKind::TimedOut)?);
        }
        Ok(Pin::new(&mut self.stream))
    }
}

impl Drop for LimitedStream {
    fn drop(&mut self) {
        self.connection.connections.lock().open.remove(&self.connection.id);
    }
}

impl AsyncRead for LimitedStream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().check(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for LimitedStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().check(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().check(context)?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_port_gives_up_the_greediest_peers_least_useful_connection_and_never_a_working_one() {
        use Stage::*;
        for (open, spare) in [
            (&[(1, New), (2, Served), (2, Served)][..], Some(1)),
            (&[(2, Served), (2, New), (1, New)], Some(1)),
            (&[(2, Working), (2, Working), (1, Served)], Some(2)),
            (&[(1, Working)], None),
        ] {
            let until = Instant::now();
            let each =
                |&(peer, stage)| Open { peer: [192, 0, 2, peer].into(), stage, until, _alive: oneshot::channel().0 };
            assert_eq!(Connections { open: (0..).zip(open.iter().map(each)).collect(), count: 0 }.spare(), spare);
        }
    }
}

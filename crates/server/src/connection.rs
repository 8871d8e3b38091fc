//! Accepts connections, under TLS where the server has it. Each has a session of its own.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use rillway_engine::{Engine, Session};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tonic::transport::server::Connected;
use tonic::{Request, Status};

use crate::{Shared, Tls, workers};

/// Accepting fails while the process is out of file descriptors; retrying at once would spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(200);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 4096;

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Connection {
    io: Box<dyn Io>,
    client: Client,
}

/// The other end of a connection, which each request on it is told.
#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    session: Arc<OnceLock<Session>>,
}

impl Client {
    pub fn session(&self, engine: &Engine) -> &Session {
        self.session.get_or_init(|| engine.session())
    }
}

pub(crate) fn accept(
    listener: TcpListener,
    tls: Option<Tls>,
    shared: Arc<Shared>,
) -> impl Stream<Item = io::Result<Connection>> {
    let sockets = stream::unfold(listener, |listener| async {
        loop {
            match listener.accept().await {
                Ok(accepted) => return Some((accepted, listener)),
                Err(error) => tracing::warn!("cannot accept a client: {error}"),
            }
            tokio::time::sleep(ACCEPT_RETRY).await;
        }
    });
    sockets
        .map(move |(socket, address)| open(socket, address, tls.clone(), shared.clone()))
        .buffer_unordered(MAX_HANDSHAKES)
        .filter_map(|opened| std::future::ready(opened.transpose()))
}

/// `None` if it is a worker's, or says nothing.
async fn open(
    socket: TcpStream,
    address: SocketAddr,
    tls: Option<Tls>,
    shared: Arc<Shared>,
) -> io::Result<Option<Connection>> {
    socket.set_nodelay(true)?;
    let mut first = [0];
    let Ok(Ok(1)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, socket.peek(&mut first)).await else {
        return Ok(None);
    };
    if rillway_cluster::MARK.starts_with(&first) {
        return workers::admit(socket, address, tls, shared)
            .await
            .map(|()| None);
    }
    let io: Box<dyn Io> = match tls {
        None => Box::new(socket),
        Some(tls) => {
            let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.acceptor.accept(socket));
            let failed = |error: &io::Error| {
                tracing::debug!(peer = %address, %error, "a TLS handshake failed");
            };
            Box::new(handshake.await?.inspect_err(failed)?)
        }
    };
    let session = Arc::default();
    let client = Client { address, session };
    Ok(Some(Connection { io, client }))
}

/// The session of the connection that `request` came on, with the access that its token gives.
pub fn session<T>(request: &Request<T>) -> Result<Session, Status> {
    let session = request.extensions().get::<Session>().cloned();
    session.ok_or_else(|| Status::internal("the request came on no connection"))
}

impl Connected for Connection {
    type ConnectInfo = Client;

    fn connect_info(&self) -> Client {
        self.client.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

//! A connection between two processes, which one thread may read while another writes.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustls::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockRef, TcpKeepalive};

use crate::SILENCE;

/// The first bytes of a link. Neither HTTP nor TLS starts with a zero.
pub const MARK: &[u8] = b"\0rillway";
const MARK_OF_TLS: &[u8] = b"\0rilltls";
/// The most that is taken from someone who has not yet shown a token or a pass.
const MAX_GREETING_BYTES: usize = 1 << 20;
const CIPHER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Link(Arc<Ends>);

struct Ends {
    socket: TcpStream,
    /// Never held while waiting for the socket.
    tls: Option<Mutex<Connection>>,
    /// What has arrived and is not yet deciphered, and how much of it has been taken.
    arrived: Mutex<(Vec<u8>, usize)>,
    /// Held for the length of a write, so that records leave in order.
    leaving: Mutex<Vec<u8>>,
}

impl Link {
    /// Reads wait for `SILENCE` at most, until `wait_for` says otherwise.
    pub(crate) fn connect(address: SocketAddr, tls: Option<Connection>) -> io::Result<Self> {
        let mut socket = TcpStream::connect_timeout(&address, SILENCE)?;
        configure(&socket)?;
        socket.write_all(tls.as_ref().map_or(MARK, |_| MARK_OF_TLS))?;
        Self::start(socket, tls)
    }

    /// Uses `tls` if the other side asks for it. The caller decides whether it had to.
    pub(crate) fn accept(mut socket: TcpStream, tls: Option<Connection>) -> io::Result<Self> {
        configure(&socket)?;
        let mut mark = [0; MARK.len()];
        socket.read_exact(&mut mark)?;
        match &mark[..] {
            MARK => Self::start(socket, None),
            MARK_OF_TLS if tls.is_some() => Self::start(socket, tls),
            MARK_OF_TLS => {
                // TLS's alert for a handshake that cannot be made.
                socket.write_all(&[21, 3, 3, 0, 2, 2, 40])?;
                let _ = io::copy(
                    &mut (&socket).take(MAX_GREETING_BYTES as u64),
                    &mut io::sink(),
                );
                Err(io::Error::other(
                    "it asks for TLS, which is not in use here",
                ))
            }
            _ => Err(io::Error::other("it is not a rillway process")),
        }
    }

    fn start(mut socket: TcpStream, mut tls: Option<Connection>) -> io::Result<Self> {
        while let Some(tls) = tls.as_mut().filter(|tls| tls.is_handshaking()) {
            tls.complete_io(&mut socket)?;
        }
        Ok(Self(Arc::new(Ends {
            socket,
            tls: tls.map(Mutex::new),
            arrived: Mutex::default(),
            leaving: Mutex::default(),
        })))
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.0.tls.is_some()
    }

    pub(crate) fn local_address(&self) -> io::Result<SocketAddr> {
        self.0.socket.local_addr()
    }

    /// How long a read waits. With `None`, the system still notices a network that has gone.
    pub fn wait_for(&self, time: Option<Duration>) -> io::Result<()> {
        self.0.socket.set_read_timeout(time)
    }

    /// Ends every read and write, on both sides.
    pub fn cut(&self) {
        let _ = self.0.socket.shutdown(Shutdown::Both);
    }

    /// One thread at a time may send.
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_frame(postcard::to_io(message, vec![0; 4]).map_err(io::Error::other)?)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        postcard::from_bytes(&self.receive_frame(usize::MAX)?).map_err(io::Error::other)
    }

    /// As JSON, which any version can read.
    pub(crate) fn greet(&self, greeting: &impl Serialize) -> io::Result<()> {
        let mut frame = vec![0; 4];
        serde_json::to_writer(&mut frame, greeting)?;
        self.send_frame(frame)
    }

    pub(crate) fn greeting<T: DeserializeOwned>(&self) -> io::Result<T> {
        Ok(serde_json::from_slice(
            &self.receive_frame(MAX_GREETING_BYTES)?,
        )?)
    }

    /// `frame` starts with room for its length.
    fn send_frame(&self, mut frame: Vec<u8>) -> io::Result<()> {
        let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
        frame[..4].copy_from_slice(&length.to_le_bytes());
        self.clone().write_all(&frame)
    }

    fn receive_frame(&self, most: usize) -> io::Result<Vec<u8>> {
        let read = || {
            let mut length = [0; 4];
            self.clone().read_exact(&mut length)?;
            let length = u32::from_le_bytes(length) as usize;
            if length > most {
                return Err(io::Error::other("its greeting is too long"));
            }
            let mut frame = vec![0; length];
            self.clone().read_exact(&mut frame).map(|()| frame)
        };
        read().map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::other("the connection has closed"),
            ErrorKind::WouldBlock => io::Error::other("it does not answer"),
            _ => error,
        })
    }
}

impl Read for Link {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut socket = &self.0.socket;
        let Some(tls) = &self.0.tls else {
            return socket.read(bytes);
        };
        let (arrived, taken) = &mut *self.0.arrived.lock();
        loop {
            let mut open = tls.lock();
            match open.reader().read(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if *taken < arrived.len() {
                *taken += open.read_tls(&mut &arrived[*taken..])?;
                open.process_new_packets().map_err(io::Error::other)?;
                continue;
            }
            drop(open);
            arrived.resize(CIPHER_BYTES, 0);
            let read = socket.read(arrived);
            arrived.truncate(*read.as_ref().unwrap_or(&0));
            *taken = 0;
            if read? == 0 {
                return Ok(0);
            }
        }
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut socket = &self.0.socket;
        let Some(tls) = &self.0.tls else {
            return socket.write(bytes);
        };
        let (mut leaving, mut open) = (self.0.leaving.lock(), tls.lock());
        let written = open.writer().write(bytes)?;
        leaving.clear();
        while open.wants_write() {
            open.write_tls(&mut *leaving)?;
        }
        drop(open);
        socket.write_all(&leaving).map(|()| written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn configure(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(SILENCE))?;
    let probes = TcpKeepalive::new().with_time(SILENCE / 2);
    let probes = probes.with_interval(SILENCE / 4).with_retries(2);
    #[cfg(target_os = "linux")]
    SockRef::from(socket).set_tcp_user_timeout(Some(SILENCE))?;
    SockRef::from(socket).set_tcp_keepalive(&probes)
}

/// Links that end together.
pub(crate) struct Bundle(Mutex<Option<Vec<Weak<Ends>>>>);

impl Bundle {
    pub fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    pub fn add(&self, link: &Link) {
        match &mut *self.0.lock() {
            Some(links) => {
                links.retain(|link| link.strong_count() > 0);
                links.push(Arc::downgrade(&link.0));
            }
            None => link.cut(),
        }
    }

    pub fn cut(&self) {
        let links = self.0.lock().take().unwrap_or_default();
        (links.iter().filter_map(Weak::upgrade)).for_each(|ends| Link(ends).cut());
    }
}

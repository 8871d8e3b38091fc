//! Reads whole lines from a connection on a thread of its own, and connects again when it ends.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rillway_formats::MAX_RECORD_BYTES;
use rillway_text::micros_since_epoch;
use socket2::{SockRef, TcpKeepalive};

use crate::records::CHUNK_BYTES;
use crate::ticker::Ticker;
use crate::{ConnectorError, Result, Waker};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_EVERY: Duration = Duration::from_secs(1);
/// On a silent connection, so that a server which has vanished is noticed.
const PROBE_EVERY: Duration = Duration::from_secs(10);

/// A read returns this often, so that the thread can notice that it is to stop.
const READ_TIMEOUT: Duration = Duration::from_millis(200);

/// A server that is back within this time is not reported.
const OUTAGE: Duration = Duration::from_secs(10);

const MAX_WAITING_BYTES: usize = 8 << 20;

/// Whole lines.
pub struct Received {
    pub text: Vec<u8>,
    pub at: i64,
}

#[derive(Default)]
struct Shared {
    waiting: VecDeque<Received>,
    waiting_bytes: usize,
    outage: Option<(Instant, ConnectorError)>,
}

pub struct Receiver {
    shared: Arc<Mutex<Shared>>,
    _ticker: Ticker,
}

impl Receiver {
    pub fn connect(owner: &str, host: &str, port: u16, wake: Waker) -> Result<Self> {
        let shared = Arc::default();
        let mut connection = Connection {
            owner: owner.to_owned(),
            address: (host.to_owned(), port),
            stream: None,
            buffer: vec![0; CHUNK_BYTES],
            open_line: Vec::new(),
            shared: Arc::clone(&shared),
            wake,
        };
        connection.stream = Some(connection.dial()?);
        Ok(Self {
            shared,
            _ticker: Ticker::start("socket", move || connection.round())?,
        })
    }

    pub fn take(&self) -> Option<Received> {
        let mut shared = self.shared.lock();
        shared
            .waiting
            .pop_front()
            .inspect(|received| shared.waiting_bytes -= received.text.len())
    }

    pub fn waiting(&self) -> usize {
        self.shared.lock().waiting.len()
    }

    pub fn check_outage(&self) -> Result<()> {
        let shared = self.shared.lock();
        match &shared.outage {
            Some((since, error)) if shared.waiting.is_empty() && since.elapsed() >= OUTAGE => {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }
}

struct Connection {
    owner: String,
    address: (String, u16),
    stream: Option<TcpStream>,
    buffer: Vec<u8>,
    /// What has come since the last line break.
    open_line: Vec<u8>,
    shared: Arc<Mutex<Shared>>,
    wake: Waker,
}

impl Connection {
    fn dial(&self) -> Result<TcpStream> {
        let dial = || {
            let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
            for address in self.address.to_socket_addrs()? {
                outcome =
                    outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
            }
            let stream = outcome?;
            stream.set_read_timeout(Some(READ_TIMEOUT))?;
            let probes = TcpKeepalive::new()
                .with_time(PROBE_EVERY)
                .with_interval(PROBE_EVERY);
            SockRef::from(&stream).set_tcp_keepalive(&probes)?;
            io::Result::Ok(stream)
        };
        let (host, port) = &self.address;
        dial().map_err(|error| {
            ConnectorError::Unavailable(format!(
                "{}: cannot connect to {host}:{port}: {error}. Start a server there, such as `nc -lk {port}`",
                self.owner
            ))
        })
    }

    /// Returns the pause before the next.
    fn round(&mut self) -> Duration {
        let Some(stream) = &mut self.stream else {
            return self.reconnect();
        };
        if self.shared.lock().waiting_bytes >= MAX_WAITING_BYTES {
            return Duration::from_millis(2);
        }
        use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
        match stream.read(&mut self.buffer) {
            Err(error) if matches!(error.kind(), WouldBlock | TimedOut | Interrupted) => {}
            Ok(0) | Err(_) => {
                self.stream = None;
                self.hand_over();
                return RECONNECT_EVERY;
            }
            Ok(count) => {
                let whole = memchr::memrchr(b'\n', &self.buffer[..count]).map_or(0, |at| at + 1);
                if whole > 0 {
                    self.open_line.extend_from_slice(&self.buffer[..whole]);
                    self.hand_over();
                }
                self.open_line.extend_from_slice(&self.buffer[whole..count]);
                // This much of a line shows that it is too long.
                self.open_line.truncate(MAX_RECORD_BYTES + 2);
            }
        }
        Duration::ZERO
    }

    fn hand_over(&mut self) {
        let text = std::mem::take(&mut self.open_line);
        if !text.is_empty() {
            let mut shared = self.shared.lock();
            shared.waiting_bytes += text.len();
            shared.waiting.push_back(Received {
                text,
                at: micros_since_epoch(SystemTime::now()),
            });
        }
        (self.wake)();
    }

    fn reconnect(&mut self) -> Duration {
        match self.dial() {
            Ok(stream) => {
                self.stream = Some(stream);
                self.shared.lock().outage = None;
                Duration::ZERO
            }
            Err(error) => {
                self.shared
                    .lock()
                    .outage
                    .get_or_insert((Instant::now(), error));
                (self.wake)();
                RECONNECT_EVERY
            }
        }
    }
}

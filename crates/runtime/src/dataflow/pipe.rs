//! A link as timely's socket.
//!
//! timely panics at a socket's error, and its queues panic again as they are dropped. So a pipe
//! never fails: it raises the alarm, and then acts as if the other side had said goodbye.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rillway_cluster::Link;
use timely::communication::allocator::zero_copy::stream::Stream;

use super::Alarm;
use crate::Failure;

/// Six big-endian numbers. The fifth is the length of what follows, and zero says goodbye.
const HEADER_BYTES: usize = 48;
const LENGTH_AT: usize = 32;

static SENT_BYTES: AtomicU64 = AtomicU64::new(0);

/// What this process's dataflows have sent to other processes.
pub fn exchanged_bytes() -> u64 {
    SENT_BYTES.load(Relaxed)
}

pub(super) struct Pipe {
    link: BufReader<Link>,
    alarm: Arc<Alarm>,
    /// timely sees none of a message until it is whole.
    message: Vec<u8>,
    given: usize,
    is_over: bool,
}

impl Pipe {
    pub fn new(link: &Link, alarm: &Arc<Alarm>) -> Self {
        Self {
            link: BufReader::new(link.clone()),
            alarm: alarm.clone(),
            message: Vec::new(),
            given: 0,
            is_over: false,
        }
    }

    fn read_message(&mut self) -> io::Result<()> {
        let mut header = [0; HEADER_BYTES];
        self.link.read_exact(&mut header)?;
        let length = header[LENGTH_AT..].first_chunk().expect("it is longer");
        let length = u64::from_be_bytes(*length);
        self.message.clear();
        self.message.extend(header);
        self.message.resize(HEADER_BYTES + length as usize, 0);
        self.link.read_exact(&mut self.message[HEADER_BYTES..])?;
        self.is_over = length == 0;
        Ok(())
    }

    fn break_off(&mut self, error: &io::Error) {
        let cause = format!(
            "a link between two of its processes has broken: {}",
            error.kind()
        );
        self.alarm.raise(Failure::Outage(cause));
        (self.message, self.is_over) = (vec![0; HEADER_BYTES], true);
    }
}

impl Read for Pipe {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.given == self.message.len() && !self.is_over {
            self.given = 0;
            if let Err(error) = self.read_message() {
                self.break_off(&error);
            }
        }
        let read = (&self.message[self.given..]).read(bytes)?;
        self.given += read;
        Ok(read)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        SENT_BYTES.fetch_add(bytes.len() as u64, Relaxed);
        if !self.is_over
            && let Err(error) = self.link.get_mut().write_all(bytes)
        {
            self.break_off(&error);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Pipe {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self::new(self.link.get_ref(), &self.alarm))
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    /// The dataflow cuts its links itself.
    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}

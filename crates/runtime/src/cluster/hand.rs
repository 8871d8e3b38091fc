//! The coordinator's end of one part.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_channel::{Receiver, unbounded};
use rillway_cluster::{Link, Member};
use rillway_connectors::Waker;

use super::protocol::{Notice, Reply, Sealed};
use crate::dataflow::Alarm;
use crate::{Failure, Result};

/// Any failure of a hand raises the alarm, which cuts the links of all.
pub(super) struct Hand {
    pub member: Arc<Member>,
    link: Link,
    alarm: Arc<Alarm>,
    replies: Receiver<Reply>,
    seals: Receiver<Sealed>,
    pub is_crowded: Arc<AtomicBool>,
}

impl Hand {
    pub fn start(member: Arc<Member>, link: Link, alarm: &Arc<Alarm>, wake: Waker) -> Result<Self> {
        let ((reply, replies), (seal, seals)) = (unbounded(), unbounded());
        let hand = Self {
            member: member.clone(),
            link: link.clone(),
            alarm: alarm.clone(),
            replies,
            seals,
            is_crowded: Arc::default(),
        };
        let (alarm, is_crowded) = (alarm.clone(), hand.is_crowded.clone());
        crate::spawn("hand", move || {
            alarm.raise(loop {
                match link.receive() {
                    Ok(Notice::Reply(answer)) => _ = reply.send(answer),
                    Ok(Notice::Sealed(sealed)) => _ = seal.send(sealed),
                    Ok(Notice::Woken) => wake(),
                    Ok(Notice::Crowded) => {
                        is_crowded.store(true, Relaxed);
                        wake();
                    }
                    Ok(Notice::Failed(Failure::Outage(cause))) => {
                        break Failure::Outage(format!("{member}: {cause}"));
                    }
                    Ok(Notice::Failed(failure)) => break failure,
                    Err(error) => break lost(&member, &error),
                }
            });
        })?;
        Ok(hand)
    }

    pub fn send(&self, message: &impl serde::Serialize) -> Result<()> {
        (self.link.send(message)).map_err(|error| self.alarm.raise(lost(&self.member, &error)))
    }

    pub fn reply(&self) -> Result<Reply> {
        self.take(&self.replies)
    }

    pub fn sealed(&self) -> Result<Sealed> {
        self.take(&self.seals)
    }

    fn take<T>(&self, queue: &Receiver<T>) -> Result<T> {
        let gone = || lost(&self.member, &io::ErrorKind::BrokenPipe.into());
        queue.recv().map_err(|_| self.alarm.raise(gone()))
    }
}

pub(super) fn lost(member: &Member, error: &io::Error) -> Failure {
    Failure::Outage(format!(
        "{member} is lost: {error}. The query goes on from its last commit"
    ))
}

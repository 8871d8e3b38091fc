//! Lets any client that holds a `FlightInfo` stop the statement behind it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow_flight::sql::{ProstMessageExt, TicketStatementQuery};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use prost::Message;
use tokio::sync::watch;
use tonic::Status;

use super::{Messages, text};

/// Tells apart the tickets of equal statements.
pub type TicketId = [u8; 8];

/// A ticket is its id and its SQL, so the server keeps nothing until it is redeemed.
pub fn ticket(sql: &str) -> Vec<u8> {
    let id: TicketId = RandomState::new().hash_one(()).to_le_bytes();
    let statement_handle = [&id, sql.as_bytes()].concat().into();
    TicketStatementQuery { statement_handle }
        .as_any()
        .encode_to_vec()
}

/// `None` for the empty handle, which stands for a statement that has already run.
pub fn parse_handle(handle: &Bytes) -> Result<Option<(TicketId, String)>, Status> {
    let parts = handle.split_first_chunk();
    parts.map(|(id, sql)| Ok((*id, text(sql)?))).transpose()
}

/// The tickets that are being read. Dropping a sender cancels its readers.
#[derive(Default)]
pub struct Readers(Mutex<HashMap<TicketId, watch::Sender<()>>>);

impl Readers {
    fn lock(&self) -> MutexGuard<'_, HashMap<TicketId, watch::Sender<()>>> {
        let mut readers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        readers.retain(|_, sender| !sender.is_closed());
        readers
    }

    /// `messages`, ended by the status `CANCELLED` if the ticket is cancelled first.
    pub fn admit<T: Send + 'static>(&self, id: TicketId, messages: Messages<T>) -> Messages<T> {
        let mut sender = self.lock().entry(id).or_default().subscribe();
        let cancelled = async move { _ = sender.changed().await }.boxed();
        let step = async |(mut messages, mut cancelled): (Messages<T>, _)| {
            tokio::select! {
                biased;
                () = &mut cancelled => Err(Status::cancelled("the statement was cancelled")),
                message = messages.next() => {
                    Ok(message.transpose()?.map(|message| (message, (messages, cancelled))))
                }
            }
        };
        stream::try_unfold((messages, cancelled), step).boxed()
    }

    pub fn cancel(&self, id: TicketId) -> bool {
        self.lock().remove(&id).is_some()
    }
}

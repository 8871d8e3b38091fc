//! The engine's errors as gRPC statuses.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use rillway_engine::{Error, ErrorKind};
use tonic::{Code, Status};

/// A message travels percent-encoded in a header, and clients drop headers of more than 8 KiB.
const MAX_MESSAGE_BYTES: usize = 2000;

pub fn from_engine(error: Error) -> Status {
    let code = match error.kind {
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::AlreadyExists => Code::AlreadyExists,
        ErrorKind::Denied => Code::PermissionDenied,
        ErrorKind::Failed => Code::FailedPrecondition,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::Exhausted => Code::ResourceExhausted,
        ErrorKind::Internal => Code::Internal,
    };
    Status::new(code, shorten(error.message))
}

pub fn invalid(cause: impl Display) -> Status {
    Status::invalid_argument(shorten(cause.to_string()))
}

pub fn internal(cause: impl Display) -> Status {
    Status::internal(shorten(cause.to_string()))
}

/// Awaits a call to the engine. A panic in it fails this call, with a status that says so.
pub async fn call<T>(future: impl Future<Output = Result<T, Error>>) -> Result<T, Status> {
    match AssertUnwindSafe(future).catch_unwind().await {
        Ok(result) => result.map_err(from_engine),
        Err(_) => Err(internal(
            "the statement met a bug in rillway; the server's log has the details",
        )),
    }
}

/// Keeps both ends, since the object comes first and the remedy last.
fn shorten(mut message: String) -> String {
    if message.len() > MAX_MESSAGE_BYTES {
        let boundary = |from| {
            (from..)
                .find(|at| message.is_char_boundary(*at))
                .unwrap_or(from)
        };
        let middle =
            boundary(MAX_MESSAGE_BYTES / 2)..boundary(message.len() - MAX_MESSAGE_BYTES / 2);
        message.replace_range(middle, " … ");
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_ends() {
        let status = invalid(format!("table {} is unknown", "€".repeat(50_000)));
        assert!(status.message().len() < MAX_MESSAGE_BYTES + 10);
        assert!(status.message().starts_with("table €"));
        assert!(status.message().ends_with("€ is unknown"));
    }
}

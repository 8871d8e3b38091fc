//! Why an attempt at a query ended.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::error::ArrowError;
use rillway_connectors::{ConnectorError, Marker};
use rillway_keyed::BackingError;
use rillway_operators::OperatorError;
use rillway_state::StateError;

#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Failure {
    /// Retried with back-off.
    #[error("{0}")]
    Outage(String),
    /// One record cannot be processed.
    #[error("{position}: {reason}")]
    Record { position: String, reason: String },
    /// One step made more rows than memory allows. A smaller step may not.
    #[error("{0}")]
    Swollen(String),
    /// The sink is not where the query left it, or may not be. It holds the marker `held`.
    #[error("{cause}")]
    Diverged { cause: String, held: Option<Marker> },
    #[error("{0}")]
    Fatal(String),
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    /// Runs `work`, whose panic becomes a failure.
    pub(crate) fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(work)).map_err(Self::from_panic)?
    }

    pub(crate) fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or(payload.downcast_ref::<&str>().copied());
        Self::Fatal(format!("internal error: {}", message.unwrap_or("a panic")))
    }
}

impl From<ConnectorError> for Failure {
    fn from(error: ConnectorError) -> Self {
        match error {
            ConnectorError::Unavailable(message) => Self::Outage(message),
            ConnectorError::Invalid(message) | ConnectorError::Fatal(message) => {
                Self::Fatal(message)
            }
        }
    }
}

impl From<BackingError> for Failure {
    fn from(error: BackingError) -> Self {
        match error {
            BackingError::Passing(cause) => Self::Outage(cause),
            BackingError::Lasting(cause) => Self::Fatal(cause),
        }
    }
}

impl From<StateError> for Failure {
    fn from(error: StateError) -> Self {
        match error.may_pass() {
            true => Self::Outage(error.to_string()),
            false => Self::Fatal(error.to_string()),
        }
    }
}

impl From<OperatorError> for Failure {
    fn from(error: OperatorError) -> Self {
        match error {
            OperatorError::Outage(cause) => Self::Outage(cause),
            OperatorError::State(error) => error.into(),
            _ => Self::Fatal(error.to_string()),
        }
    }
}

macro_rules! fatal_from {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::Fatal(error.to_string())
            }
        }
    )*};
}

fatal_from!(ArrowError, postcard::Error, std::io::Error);

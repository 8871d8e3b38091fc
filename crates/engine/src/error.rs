//! Why a statement failed, split by what the client can do about it.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use rillway_connectors::ConnectorError;
use rillway_plan::{PlanError, PlanErrorKind};
use rillway_runtime::Failure;
use rillway_sql::ParseError;
use rillway_state::StateError;

use crate::hide_secrets;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    NotFound,
    AlreadyExists,
    /// The session is read-only.
    Denied,
    /// A query, a source or the disk failed.
    Failed,
    Unavailable,
    /// A stated limit was reached.
    Exhausted,
    Internal,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self {
            kind,
            message: hide_secrets(&message.to_string()).into_owned(),
        }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Names the object, unless the message already starts with it or with a place.
    pub(crate) fn within(self, object: &str) -> Self {
        if self.message.starts_with(object) {
            return self;
        }
        Self {
            message: format!("{object}: {}", self.message),
            ..self
        }
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        Self::invalid(error)
    }
}

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Self {
        match error.kind {
            PlanErrorKind::Invalid => Self::invalid(error),
            PlanErrorKind::NotFound => Self::new(ErrorKind::NotFound, error),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::External(cause) if let Some(ours) = cause.downcast_ref::<Self>() => {
                ours.clone()
            }
            DataFusionError::ResourcesExhausted(_) => Self::new(
                ErrorKind::Exhausted,
                "the query needs more memory than --memory leaves for bounded queries. \
                 Raise --memory, or run it as a stream.",
            ),
            _ => PlanError::from(error).into(),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<ConnectorError> for Error {
    fn from(error: ConnectorError) -> Self {
        let kind = match error {
            ConnectorError::Invalid(_) => ErrorKind::Invalid,
            ConnectorError::Unavailable(_) => ErrorKind::Unavailable,
            ConnectorError::Fatal(_) => ErrorKind::Failed,
        };
        Self::new(kind, error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure {
            Failure::Outage(_) => ErrorKind::Unavailable,
            Failure::Swollen(_) => ErrorKind::Exhausted,
            Failure::Record { .. } => ErrorKind::Invalid,
            Failure::Diverged { .. } | Failure::Fatal(_) => ErrorKind::Failed,
        };
        Self::new(kind, failure)
    }
}

impl From<StateError> for Error {
    fn from(error: StateError) -> Self {
        Self::new(ErrorKind::Failed, error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::new(
            ErrorKind::Failed,
            format!("the stored catalog is damaged: {error}"),
        )
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {error}"))
    }
}

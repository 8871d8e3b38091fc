//! Connector failures, split by what the caller can do about them.

use arrow::error::ArrowError;

#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum ConnectorError {
    /// The definition or the statement is wrong.
    #[error("{0}")]
    Invalid(String),
    /// An outage, which a later try may get past.
    #[error("{0}")]
    Unavailable(String),
    /// Going on would lose or repeat rows.
    #[error("{0}")]
    Fatal(String),
}

pub type Result<T, E = ConnectorError> = std::result::Result<T, E>;

impl ConnectorError {
    pub(crate) fn not_writable(owner: &str, connector: &str) -> Self {
        Self::Invalid(format!(
            "{owner} cannot be written: the {connector} connector only reads"
        ))
    }

    /// Lets the error pass through a format, and come out as it went in.
    pub(crate) fn into_arrow(self) -> ArrowError {
        ArrowError::ExternalError(Box::new(self))
    }

    pub(crate) fn damaged_position(owner: &str) -> Self {
        Self::Fatal(format!(
            "{owner}: the stored position is not this connector's; replace the query WITH (reset = true)"
        ))
    }
}

impl From<ArrowError> for ConnectorError {
    fn from(error: ArrowError) -> Self {
        match &error {
            ArrowError::ExternalError(cause) if let Some(own) = cause.downcast_ref::<Self>() => {
                own.clone()
            }
            _ => Self::Fatal(error.to_string()),
        }
    }
}

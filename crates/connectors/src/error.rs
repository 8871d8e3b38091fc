//! Connector failures, split by what the caller can do about them.

#[derive(Clone, Debug, thiserror::Error)]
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

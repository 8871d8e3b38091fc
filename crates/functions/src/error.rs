//! Errors in plain words.

use arrow::error::ArrowError;
use datafusion::common::DataFusionError;

/// Returns early with a mistake that shows when a query is planned.
macro_rules! refuse {
    ($($text:tt)*) => { return Err(datafusion::common::DataFusionError::Plan(format!($($text)*))) };
}

/// An error in the data, which shows when a query runs.
macro_rules! failure {
    ($($text:tt)*) => { datafusion::common::DataFusionError::Execution(format!($($text)*)) };
}

pub(crate) use {failure, refuse};

/// The cause of `error`, without the names of the layers that it passed through.
pub fn error_text(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::Plan(text) | DataFusionError::Execution(text) => text.clone(),
        DataFusionError::ArrowError(cause, _) => match cause.as_ref() {
            ArrowError::CastError(text)
            | ArrowError::ComputeError(text)
            | ArrowError::InvalidArgumentError(text)
            | ArrowError::ParseError(text) => text.clone(),
            other => other.to_string(),
        },
        other => other.message().into_owned(),
    }
}

/// The start of `text`, short enough to quote in a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

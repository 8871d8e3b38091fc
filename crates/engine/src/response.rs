//! What a statement gives back.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use crate::{Event, Result};

/// Dropping it cancels the statement.
pub struct Response {
    /// Has no fields when the statement gives no rows.
    pub schema: SchemaRef,
    /// As psql shows after a command.
    pub tag: Option<String>,
    /// Whether rows come in numbered batches, for as long as there is input.
    pub streaming: bool,
    pub events: BoxStream<'static, Result<Event>>,
}

impl Response {
    pub(crate) fn done(tag: impl Into<String>, notices: Vec<String>) -> Self {
        Self {
            schema: Arc::new(Schema::empty()),
            tag: Some(tag.into()),
            streaming: false,
            events: stream::iter(notices.into_iter().map(|text| Ok(Event::Notice(text)))).boxed(),
        }
    }

    pub(crate) fn rows(batch: RecordBatch) -> Self {
        let schema = batch.schema();
        let events = stream::iter([Ok(Event::Rows(batch))]).boxed();
        Self {
            schema,
            tag: None,
            streaming: false,
            events,
        }
    }

    /// A table of text.
    pub(crate) fn text<const N: usize>(names: [&str; N], rows: Vec<[String; N]>) -> Result<Self> {
        let fields = names.map(|name| Field::new(name, DataType::Utf8, true));
        let column = |index: usize| -> ArrayRef {
            Arc::new(StringArray::from_iter_values(
                rows.iter().map(|row| &row[index]),
            ))
        };
        let schema = Arc::new(Schema::new(fields.to_vec()));
        Ok(Self::rows(RecordBatch::try_new(
            schema,
            (0..N).map(column).collect(),
        )?))
    }

    pub(crate) fn lines(name: &str, text: &str) -> Result<Self> {
        Self::text([name], text.lines().map(|line| [line.to_owned()]).collect())
    }
}

//! Records between the workers and the producer.

use std::ops::Range;

use arrow::array::{Array, AsArray, Int32Array, ListArray, StringArray};
use serde::{Deserialize, Serialize};

use crate::wire;

/// A range of [`Outgoing::data`]. `None` is NULL.
pub type Span = Option<Range<usize>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub row: usize,
    pub key: Span,
    pub value: Span,
    /// The row in the table's format, which a tombstone's value lacks and an envelope wraps.
    pub image: Span,
    pub is_retraction: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Topics {
    Fixed(String),
    PerRow(#[serde(with = "wire::array")] StringArray),
}

/// The records of one batch.
#[derive(Serialize, Deserialize)]
pub struct Outgoing {
    #[serde(with = "wire::bytes")]
    pub data: Vec<u8>,
    pub records: Vec<Record>,
    pub topics: Topics,
    #[serde(with = "wire::optional_array")]
    pub partitions: Option<Int32Array>,
    #[serde(with = "wire::optional_array")]
    pub headers: Option<ListArray>,
}

impl Outgoing {
    pub fn get(&self, span: &Span) -> Option<&[u8]> {
        span.clone().map(|span| &self.data[span])
    }

    /// Empty if the row names none.
    pub fn topic(&self, row: usize) -> &str {
        match &self.topics {
            Topics::Fixed(topic) => topic,
            Topics::PerRow(topics) if topics.is_null(row) => "",
            Topics::PerRow(topics) => topics.value(row),
        }
    }

    pub fn partition(&self, row: usize) -> Option<i32> {
        let partitions = self.partitions.as_ref()?;
        partitions.is_valid(row).then(|| partitions.value(row))
    }

    pub fn header_count(&self, row: usize) -> usize {
        let lists = self.headers.as_ref().filter(|lists| lists.is_valid(row));
        lists.map_or(0, |lists| lists.value_length(row) as usize)
    }

    pub fn headers(&self, row: usize) -> impl Iterator<Item = (Option<&str>, Option<&[u8]>)> {
        (0..self.header_count(row)).filter_map(move |number| {
            let lists = self.headers.as_ref()?;
            let (headers, header) = (
                lists.values().as_struct(),
                lists.offsets()[row] as usize + number,
            );
            let (names, values) = (
                headers.column(0).as_string::<i32>(),
                headers.column(1).as_binary::<i32>(),
            );
            let is_named = headers.is_valid(header) && names.is_valid(header);
            Some((
                is_named.then(|| names.value(header)),
                values.is_valid(header).then(|| values.value(header)),
            ))
        })
    }

    /// More than the record takes in a batch.
    pub fn wire_bytes(&self, record: &Record) -> usize {
        /// More than the framing of a record, or of one of its headers.
        const FRAMING_BYTES: usize = 40;
        let length = |span: &Span| span.as_ref().map_or(0, Range::len);
        let headers = self.headers(record.row).map(|(name, value)| {
            FRAMING_BYTES + name.map_or(0, str::len) + value.map_or(0, <[u8]>::len)
        });
        FRAMING_BYTES + length(&record.key) + length(&record.value) + headers.sum::<usize>()
    }
}

//! What the start of a text file says about how to read it.

use std::io;

use rillway_formats::{BYTE_ORDER_MARK, Format, Framing, MAX_RECORD_BYTES};

use super::decoded::decoded;
use super::header;
use super::stream::Stream;
use crate::files::store::{Blob, invalid};
use crate::files::text_format::TextFormat;

const HEAD_BYTES: usize = 32 << 10;

pub struct Opening {
    /// At the first record.
    pub stream: Stream,
    /// The stream is the file's own bytes.
    pub is_plain: bool,
    /// The table's, with this file's separator.
    pub format: Format,
    pub framing: Framing,
    /// The column that each cell belongs to.
    pub header: Option<Vec<String>>,
    pub records_per_byte: f64,
}

impl Opening {
    /// `None` until enough of the file is written. `is_final` says that all of it is. `columns`
    /// are those inside the file, unless they are yet to be inferred.
    pub fn read(
        text: &TextFormat,
        blob: &Blob,
        size: u64,
        is_final: bool,
        columns: Option<&[&str]>,
    ) -> io::Result<Option<Self>> {
        let decoded = match decoded(text, blob, size) {
            Ok(None) => None,
            _ if !is_final => return Ok(None),
            decoded => decoded?,
        };
        let is_plain = decoded.is_none();
        let mut stream =
            decoded.map_or_else(|| Stream::of_range(blob, 0..size), Stream::of_decoded);
        if stream.peek(HEAD_BYTES)?.0.starts_with(BYTE_ORDER_MARK) {
            stream.skip_to(BYTE_ORDER_MARK.len() as u64)?;
        }
        let (mut format, mut header) = (text.encoding.format.clone(), None);
        if let Format::Csv(dialect) = &mut format {
            let mut bytes = HEAD_BYTES;
            let start = loop {
                let (head, is_all) = stream.peek(bytes)?;
                let is_last = is_all && is_final || bytes > MAX_RECORD_BYTES;
                match header::find(text, dialect, head, is_last, columns).map_err(invalid)? {
                    Some(start) => break start,
                    None if is_all => return Ok(None),
                    None => bytes *= 4,
                }
            };
            stream.skip_to(stream.offset + start.body as u64)?;
            (*dialect, header) = (start.dialect, start.names);
        }
        let (head, is_all) = stream.peek(HEAD_BYTES)?;
        let framing = match (&format, text.multi_line) {
            (Format::Csv(dialect), None | Some(true)) => Framing::Csv(dialect.clone()),
            (Format::Json, Some(true)) => Framing::JsonObjects,
            (Format::Json, None) => match is_json_document(head) {
                Some(true) => Framing::JsonObjects,
                None if is_all && !is_final => return Ok(None),
                _ => Framing::Lines,
            },
            _ => Framing::Lines,
        };
        Ok(Some(Self {
            records_per_byte: framing.records(head).count() as f64 / head.len().max(1) as f64,
            stream,
            is_plain,
            format,
            framing,
            header,
        }))
    }
}

/// Whether text starts as an array of objects, or as an object that is spread over lines.
/// `None` if it is too short to say.
fn is_json_document(text: &[u8]) -> Option<bool> {
    let (first, rest) = text.trim_ascii_start().split_first()?;
    let (gap, rest) = rest.split_at(rest.len() - rest.trim_ascii_start().len());
    Some(match (first, rest.first()?) {
        (b'[', b'{' | b']') => true,
        (b'{', b'"') => gap.contains(&b'\n'),
        _ => false,
    })
}

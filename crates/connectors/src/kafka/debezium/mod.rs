//! Debezium's JSON: a change event holds a row's images before and after.

mod image;
#[cfg(test)]
mod tests;

use std::ops::Range;

use arrow::datatypes::Fields;
use jiter::{Jiter, JiterError, Peek};
use rillway_formats::Malformed;

use crate::{Options, Result};
use image::Conversions;

pub fn is_format(name: &str) -> bool {
    Options::same_name(name.trim(), "debezium_json")
}

#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// Where no schema says so, a decimal's text is the Base64 of its unscaled value.
    has_binary_decimals: bool,
}

impl Settings {
    /// `None` unless the option `format`, which is left for the rows' encoding, names this one.
    pub fn take(options: &mut Options) -> Result<Option<Self>> {
        if !options.peek("format").is_some_and(is_format) {
            return Ok(None);
        }
        let modes = [("precise", true), ("string", false), ("double", false)];
        Ok(Some(Self {
            has_binary_decimals: options
                .take_choice("decimalHandlingMode", &modes)?
                .unwrap_or(false),
        }))
    }
}

/// Images are JSON objects.
#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Insert {
        after: &'a [u8],
    },
    Update {
        before: Option<&'a [u8]>,
        after: &'a [u8],
    },
    Delete {
        before: Option<&'a [u8]>,
    },
    /// Lets compaction forget a key that was deleted.
    Tombstone,
    /// Changes no row.
    Message,
}

/// Reads the values, or the keys, of consecutive records.
pub struct Reader {
    conversions: Conversions,
    /// All that came before the payload in the last record with a schema.
    preamble: Vec<u8>,
}

impl Reader {
    /// `fields` are the columns that will be decoded from the images.
    pub fn new(fields: Fields, settings: Settings) -> Self {
        Self {
            conversions: Conversions::new(fields, settings),
            preamble: Vec::new(),
        }
    }

    pub fn event<'a>(&mut self, value: &'a [u8]) -> Result<Event<'a>, Malformed> {
        let payload = self.payload(value)?;
        if payload.trim_ascii() == b"null" {
            return Ok(Event::Tombstone);
        }
        let [op, before, after] = members(payload, ["op", "before", "after"]).map_err(not_json)?;
        let [op, before, after] = [op, before, after].map(|place| {
            place
                .map(|place| &payload[place])
                .filter(|text| *text != b"null")
        });
        let needed = || Malformed::record("the Debezium event has no \"after\" image");
        match op {
            Some(b"\"c\"" | b"\"r\"") => Ok(Event::Insert {
                after: after.ok_or_else(needed)?,
            }),
            Some(b"\"u\"") => Ok(Event::Update {
                before,
                after: after.ok_or_else(needed)?,
            }),
            Some(b"\"d\"") => Ok(Event::Delete { before }),
            Some(b"\"m\"") => Ok(Event::Message),
            Some(b"\"t\"") => Err(Malformed::record(
                "the source table was truncated, which names no rows. To start from an empty table, \
                 replace the query WITH (reset = true) and startingOffsets after this record",
            )),
            Some(_) => Err(Malformed::record(
                "the Debezium event's \"op\" is not c, r, u or d",
            )),
            None => Err(Malformed::record(
                "not a Debezium event, since it has no \"op\". For plain rows, use format = 'json'",
            )),
        }
    }

    /// The record without the `schema` and `payload` that Kafka Connect may put around it.
    pub fn payload<'a>(&mut self, record: &'a [u8]) -> Result<&'a [u8], Malformed> {
        if !self.preamble.is_empty()
            && let Some(rest) = record.strip_prefix(self.preamble.as_slice())
            && let Some(payload) = rest.strip_suffix(b"}")
            && is_one_value(payload)
        {
            return Ok(payload);
        }
        let could_be_wrapped = memchr::memmem::find(record, b"\"payload\"").is_some();
        let [schema, payload] = match could_be_wrapped {
            true => members(record, ["schema", "payload"]).map_err(not_json)?,
            false => [None, None],
        };
        self.preamble.clear();
        let Some((schema, payload)) = schema.zip(payload) else {
            self.conversions.forget_schema();
            return Ok(record);
        };
        self.conversions.learn_schema(&record[schema.clone()]);
        if schema.end < payload.start {
            self.preamble.extend_from_slice(&record[..payload.start]);
        }
        Ok(&record[payload])
    }

    /// An image of the last record, with its values as a JSON table spells them.
    pub fn row<'a>(&'a mut self, image: &'a [u8]) -> Result<&'a [u8], Malformed> {
        self.conversions.apply(image)
    }
}

fn is_one_value(text: &[u8]) -> bool {
    let mut json = Jiter::new(text);
    json.next_skip().is_ok() && json.finish().is_ok()
}

/// Where the values of an object's `names` are.
fn members<const N: usize>(
    object: &[u8],
    names: [&str; N],
) -> Result<[Option<Range<usize>>; N], JiterError> {
    let mut found = [const { None }; N];
    each_member(
        object,
        |key| names.iter().position(|name| *name == key),
        |index, place| found[index] = Some(place),
    )?;
    Ok(found)
}

/// Visits the place of each value whose key `choose` takes.
fn each_member<T>(
    object: &[u8],
    mut choose: impl FnMut(&str) -> Option<T>,
    mut visit: impl FnMut(T, Range<usize>),
) -> Result<(), JiterError> {
    let mut json = Jiter::new(object).with_allow_inf_nan();
    let mut next = json.next_object()?.map(&mut choose);
    while let Some(chosen) = next {
        let peek: Peek = json.peek()?;
        let start = json.current_index();
        json.known_skip(peek)?;
        if let Some(chosen) = chosen {
            visit(chosen, start..json.current_index());
        }
        next = json.next_key()?.map(&mut choose);
    }
    json.finish()
}

fn not_json(error: JiterError) -> Malformed {
    Malformed::record(format!("not a JSON object: {}", error.error_type))
}

/// Appends an event. Returns where its last image lies in `out`.
pub fn write_event(before: Option<&[u8]>, after: Option<&[u8]>, out: &mut Vec<u8>) -> Range<usize> {
    let mut last = 0..0;
    for (opening, image) in [(&b"{\"before\":"[..], before), (b",\"after\":", after)] {
        out.extend_from_slice(opening);
        let start = out.len();
        out.extend_from_slice(image.unwrap_or(b"null"));
        if image.is_some() {
            last = start..out.len();
        }
    }
    out.extend_from_slice(match (before, after) {
        (None, _) => b",\"op\":\"c\"}",
        (_, None) => b",\"op\":\"d\"}",
        _ => b",\"op\":\"u\"}",
    });
    last
}

/// The row that an event leaves or deletes, for a sample of a table's columns.
pub fn sample_row(value: &[u8]) -> Option<&[u8]> {
    match Reader::new(Fields::empty(), Settings::default())
        .event(value)
        .ok()?
    {
        Event::Insert { after } | Event::Update { after, .. } => Some(after),
        Event::Delete { before } => before,
        Event::Tombstone | Event::Message => None,
    }
}

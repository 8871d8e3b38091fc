//! Reads a record by assuming that it is laid out like an earlier one.
//!
//! One writer's records differ only in their values. So the text between two values, such as
//! `,"price":`, is compared in one go and never tokenized. Any surprise takes the row back, and
//! the general reader decides.

use jiter::Jiter;

use super::read::Reader;
use crate::MAX_RECORD_BYTES;
use crate::columns::scalar::Integer;
use crate::columns::{Column, Members, Values};
use crate::scan::{plain_integer, plain_string};

/// Records of mixed shapes should not each pay for a new layout.
const MISSES_PER_LESSON: usize = 32;

#[derive(Default)]
pub struct Layout {
    /// Empty until a record has been learnt.
    steps: Vec<Step>,
    ending: Literal,
    absent_fields: Vec<usize>,
    misses: usize,
}

struct Step {
    before: Literal,
    /// `None` skips the value.
    field: Option<usize>,
}

impl Layout {
    /// Appends the record's row, or returns false and appends nothing.
    #[inline]
    pub fn replay(&self, record: &[u8], members: &mut Members) -> bool {
        let at_end = |rest: &[u8]| rest.is_empty().then_some(0);
        self.replay_front(record, members, |_| true, at_end)
            .is_some()
    }

    /// Appends the rows of the leading lines that fit, and takes those lines off `text`. Each ends
    /// where its layout does, which spares a search for the line breaks.
    pub fn replay_lines(&self, text: &mut &[u8], members: &mut Members) {
        let is_one_line = |value: &[u8]| !value.contains(&b'\n');
        let at_break = |rest: &[u8]| match rest {
            [b'\n', ..] => Some(1),
            [b'\r', b'\n', ..] => Some(2),
            _ => None,
        };
        loop {
            let front = &text[..text.len().min(MAX_RECORD_BYTES)];
            let Some(length) = self.replay_front(front, members, is_one_line, at_break) else {
                return;
            };
            *text = &text[length..];
        }
    }

    /// Returns the length of the record at the front of `text`, with what `terminator` finds after it.
    #[inline(always)]
    fn replay_front(
        &self,
        text: &[u8],
        members: &mut Members,
        allows: impl Fn(&[u8]) -> bool,
        terminator: impl Fn(&[u8]) -> Option<usize>,
    ) -> Option<usize> {
        if self.steps.is_empty() {
            return None;
        }
        let rest = self.read_values(text, &mut members.columns, allows);
        let Some(length) = rest.and_then(|rest| Some(text.len() - rest.len() + terminator(rest)?))
        else {
            members.truncate(members.rows);
            return None;
        };
        for &field in &self.absent_fields {
            members.columns[field].push_null();
        }
        members.rows += 1;
        Some(length)
    }

    /// `allows` judges the text of each value that is not plain.
    #[inline(always)]
    fn read_values<'a>(
        &self,
        mut rest: &'a [u8],
        columns: &mut [Column],
        allows: impl Fn(&[u8]) -> bool,
    ) -> Option<&'a [u8]> {
        for step in &self.steps {
            rest = step.before.strip_from(rest)?;
            let is_allowed = |after: &&[u8]| allows(&rest[..rest.len() - after.len()]);
            rest = match step.field {
                Some(field) => {
                    let column = &mut columns[field];
                    read_plain(rest, column)
                        .or_else(|| read_any(rest, column).filter(is_allowed))?
                }
                None => skip_plain(rest).or_else(|| skip_any(rest).filter(is_allowed))?,
            };
        }
        self.ending.strip_from(rest)
    }

    /// Notes a good record that did not fit, and now and then adopts its layout.
    pub fn missed(&mut self, record: &[u8], members: &mut Members) {
        if self.misses.is_multiple_of(MISSES_PER_LESSON) {
            *self = Self::learn(record, members).unwrap_or_default();
        }
        self.misses += 1;
    }

    fn learn(record: &[u8], members: &mut Members) -> Option<Self> {
        let mut json = Jiter::new(record);
        let mut steps = Vec::new();
        let mut seen = vec![false; members.columns.len()];
        let mut value_end = 0;
        let mut next = json.next_object().ok()?;
        while let Some(key) = next {
            let field = members.keys.field(steps.len(), key);
            if field.is_some_and(|field| std::mem::replace(&mut seen[field], true)) {
                return None;
            }
            let peek = json.peek().ok()?;
            steps.push(Step {
                before: Literal::new(json.slice_to_current(value_end)),
                field,
            });
            json.known_skip(peek).ok()?;
            value_end = json.current_index();
            next = json.next_key().ok()?;
        }
        Some(Self {
            steps,
            ending: Literal::new(&record[value_end..]),
            absent_fields: (0..seen.len()).filter(|&field| !seen[field]).collect(),
            misses: 0,
        })
    }
}

/// Each of these takes one value off the front of `text`, and returns the rest.
#[inline(always)]
fn read_plain<'a>(text: &'a [u8], column: &mut Column) -> Option<&'a [u8]> {
    match &mut column.values {
        Values::Integer {
            values,
            kind: Integer::Within(range),
        } => {
            let (value, rest) = plain_integer(text).filter(|(value, _)| value <= range.end())?;
            values.push(value);
            Some(rest)
        }
        Values::Integer {
            values,
            kind: Integer::Timestamp(timestamps),
        } => {
            let (value, rest) = plain_string(text)?;
            values.push(timestamps.parse(value)?);
            Some(rest)
        }
        Values::Text { bytes, .. } => {
            let (value, rest) = plain_string(text)?;
            bytes.push(value);
            Some(rest)
        }
        _ => None,
    }
}

#[inline(always)]
fn skip_plain(text: &[u8]) -> Option<&[u8]> {
    match text.first()? {
        b'"' => plain_string(text).map(|(_, rest)| rest),
        _ => plain_integer(text).map(|(_, rest)| rest),
    }
}

#[inline(never)]
fn read_any<'a>(text: &'a [u8], column: &mut Column) -> Option<&'a [u8]> {
    let mut reader = Reader {
        json: Jiter::new(text),
        permissive: false,
    };
    let peek = reader.json.peek().ok()?;
    reader.value(peek, column).ok()?;
    text.get(reader.json.current_index()..)
}

#[inline(never)]
fn skip_any(text: &[u8]) -> Option<&[u8]> {
    let mut json = Jiter::new(text);
    json.next_skip().ok()?;
    text.get(json.current_index()..)
}

/// Fixed text. Up to sixteen bytes are compared as one number.
#[derive(Default)]
struct Literal {
    text: Box<[u8]>,
    head: u128,
    head_mask: u128,
}

impl Literal {
    fn new(text: &[u8]) -> Self {
        let length = text.len().min(16);
        let mut head = [0; 16];
        head[..length].copy_from_slice(&text[..length]);
        Self {
            text: text.into(),
            head: u128::from_le_bytes(head),
            head_mask: !u128::MAX.unbounded_shl(8 * length as u32),
        }
    }

    #[inline(always)]
    fn strip_from<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        match (text.first_chunk::<16>(), &*self.text) {
            (Some(head), literal) if literal.len() <= 16 => {
                (u128::from_le_bytes(*head) & self.head_mask == self.head)
                    .then(|| &text[literal.len()..])
            }
            (_, [only]) => text.strip_prefix(&[*only]),
            (_, literal) => text.strip_prefix(literal),
        }
    }
}

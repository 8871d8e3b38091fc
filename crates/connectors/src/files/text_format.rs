//! The options of text files, beyond those of their records.

use chrono_tz::Tz;
use encoding_rs::{Encoding as Charset, UTF_8};
use rillway_formats::Format;

use crate::records::Encoding;
use crate::{Options, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Header {
    Absent,
    Present,
    /// Present, unless the columns are inferred from a first row that holds a number or a date.
    Auto,
}

pub struct TextFormat {
    pub encoding: Encoding,
    /// `None` is UTF-8.
    pub charset: Option<&'static Charset>,
    /// What is written. Any is read.
    pub line_break: &'static str,
    /// Whether a record may span lines. `None` leaves it to each file.
    pub multi_line: Option<bool>,
    pub header: Header,
    /// The header's names are passed over, and cells are matched by position.
    pub by_position: bool,
    pub detects_separator: bool,
    /// A header with a space after each separator shows that such spaces are not data.
    pub detects_padding: bool,
    pub skips_empty_rows: bool,
    pub infers_types: bool,
}

impl TextFormat {
    pub fn take(options: &mut Options, timezone: Tz) -> Result<Self> {
        let detects_separator = options.peek("sep").or(options.peek("delimiter")).is_none();
        let detects_padding = options.peek("ignoreLeadingWhiteSpace").is_none();
        let encoding = Encoding::take(options, timezone, None)?;
        let mut charset = |name| {
            options.take_with(name, "a name such as 'UTF-8' or 'windows-1252'", |label| {
                Charset::for_label_no_replacement(label.as_bytes())
            })
        };
        let charset = charset("encoding")?.or(charset("charset")?);
        let line_break = options.take_with("lineSep", r"'\n' or '\r\n'", |text| {
            ["\n", "\r\n"].into_iter().find(|known| *known == text)
        })?;
        let mut text = Self {
            encoding: encoding.ok_or_else(|| options.missing("format"))?,
            charset: charset.filter(|&charset| charset != UTF_8),
            line_break: line_break.unwrap_or("\n"),
            multi_line: None,
            header: Header::Absent,
            by_position: false,
            detects_separator,
            detects_padding,
            skips_empty_rows: true,
            infers_types: true,
        };
        if !matches!(text.encoding.format, Format::Text) {
            text.multi_line = options.take_bool("multiLine")?;
        }
        if let Format::Csv(dialect) = &mut text.encoding.format {
            dialect.comment = options.take_with("comment", "one ASCII character", |mark| {
                (mark.len() == 1).then(|| mark.as_bytes()[0])
            })?;
            let headers = [
                ("true", Header::Present),
                ("false", Header::Absent),
                ("auto", Header::Auto),
            ];
            text.header = options
                .take_choice("header", &headers)?
                .unwrap_or(text.header);
            text.by_position = options.take_bool("enforceSchema")?.unwrap_or(false);
            text.skips_empty_rows = options.take_bool("skipEmptyRows")?.unwrap_or(true);
            text.infers_types = options.take_bool("inferSchema")?.unwrap_or(true);
        }
        Ok(text)
    }

    /// Whether a line is a record, and not blank or a comment. `format` is its file's.
    #[inline]
    pub fn is_record(&self, format: &Format, line: &[u8]) -> bool {
        match format {
            Format::Text => true,
            Format::Csv(dialect) if dialect.is_comment(line) => false,
            Format::Csv(dialect) if dialect.is_empty_row(line) => {
                !self.skips_empty_rows && line.contains(&dialect.separator.as_bytes()[0])
            }
            Format::Csv(_) => true,
            _ => !line.trim_ascii_start().is_empty(),
        }
    }
}

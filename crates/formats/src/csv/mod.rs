//! CSV as in RFC 4180, and as spreadsheets and Spark write it.

mod cells;
mod decode;
mod encode;
mod guess;
mod plain;
mod respell;
#[cfg(test)]
mod tests;

pub use decode::{Decoder, parse_value};
pub use encode::{Encoder, write_header};
pub use guess::TypeGuess;

use crate::Malformed;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Dialect {
    /// Not empty.
    pub separator: String,
    /// ASCII, as are `escape` and `comment`.
    pub quote: Option<u8>,
    /// Comes before a quote or itself inside quotes. A doubled quote works too.
    pub escape: Option<u8>,
    /// Starts a line that is not a record.
    pub comment: Option<u8>,
    /// Beside an empty cell.
    pub null_value: String,
    pub trim_start: bool,
    pub trim_end: bool,
    /// `.` or `,`. If it is given, the other may group thousands.
    pub decimal_separator: Option<char>,
    pub quote_all: bool,
    /// Text that a spreadsheet would run as a formula is written after a `'`.
    pub escape_formulas: bool,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            separator: ",".into(),
            quote: Some(b'"'),
            escape: None,
            comment: None,
            null_value: String::new(),
            trim_start: false,
            trim_end: false,
            decimal_separator: None,
            quote_all: false,
            escape_formulas: false,
        }
    }
}

impl Dialect {
    pub fn is_comment(&self, line: &[u8]) -> bool {
        self.comment.is_some() && line.first() == self.comment.as_ref()
    }

    /// Whether a line has only separators and spaces, as a spreadsheet saves an empty row.
    pub fn is_empty_row(&self, line: &[u8]) -> bool {
        line.iter()
            .all(|byte| byte.is_ascii_whitespace() || self.separator.as_bytes().contains(byte))
    }

    #[inline]
    fn trimmed<'a>(&self, text: &'a str) -> &'a str {
        match (self.trim_start, self.trim_end) {
            (false, false) => text,
            (true, false) => text.trim_start(),
            (false, true) => text.trim_end(),
            (true, true) => text.trim(),
        }
    }
}

/// The names in a header line.
pub fn header(line: &[u8], dialect: &Dialect) -> Result<Vec<String>, Malformed> {
    if line.trim_ascii().contains(&b'\r') {
        return Err(Malformed::record(
            "lines end with a lone CR; convert them to LF or CRLF",
        ));
    }
    let names = dialect.cells(line.strip_suffix(b"\n").unwrap_or(line))?;
    Ok(names.iter().map(|name| name.trim().to_owned()).collect())
}

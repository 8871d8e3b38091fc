//! Why a record gave no row.

/// How much of a wrong value an error quotes.
const QUOTED_CHARS: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Malformed {
    /// The path to the value at fault, such as `user.id`. Empty if the whole record is.
    pub column: String,
    pub cause: String,
}

impl Malformed {
    pub fn record(cause: impl Into<String>) -> Self {
        Self {
            column: String::new(),
            cause: cause.into(),
        }
    }

    pub(crate) fn mismatch(expected: &str, found: &[u8]) -> Self {
        let found = String::from_utf8_lossy(found);
        Self::record(match found.char_indices().nth(QUOTED_CHARS) {
            Some((cut, _)) => format!("expected {expected}, found {}…", &found[..cut]),
            None => format!("expected {expected}, found {found}"),
        })
    }

    /// The same fault, seen from the record that has it in the field `name`.
    pub fn within(mut self, name: &str) -> Self {
        self.column = match self.column.as_str() {
            "" => name.to_owned(),
            inner => format!("{name}.{inner}"),
        };
        self
    }

    pub fn too_large() -> Self {
        let limit = crate::MAX_RECORD_BYTES >> 20;
        Self::record(format!(
            "the record is larger than the limit of {limit} MiB"
        ))
    }
}

impl std::fmt::Display for Malformed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.column.as_str() {
            "" => f.write_str(&self.cause),
            column => write!(f, "column \"{column}\": {}", self.cause),
        }
    }
}

//! Where `SECRET name` is read from, and keeping secrets out of every message.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use parking_lot::{Mutex, RwLock};
use rillway_sql::{OptionValue, secret_parts};

use crate::options::Pairs;
use crate::{Error, Result};

const HIDDEN: &str = "***";
/// Hiding a shorter value would garble ordinary text, and show the value by doing so.
const SHORTEST_HIDDEN: usize = 4;
/// The same goes for a written password that is a plain word, such as the database's name.
const LONGEST_PLAIN_WORD: usize = 8;

/// Every secret that the process has met, longest first. Like the log, it is the whole process's.
static KNOWN: RwLock<Vec<String>> = RwLock::new(Vec::new());

pub(crate) struct Secrets {
    directory: Option<PathBuf>,
    /// By name, each as it was last read. A worker has only these.
    values: Mutex<BTreeMap<String, String>>,
    are_passed: bool,
}

impl Secrets {
    pub fn new(directory: Option<PathBuf>) -> Self {
        Self {
            directory,
            values: Mutex::default(),
            are_passed: false,
        }
    }

    /// Those that a coordinator has sent.
    pub fn passed(values: BTreeMap<String, String>) -> Self {
        Self {
            directory: None,
            values: values.into(),
            are_passed: true,
        }
    }

    /// Those that have been read, and whose names are in `sql`.
    pub fn named_in(&self, sql: &str) -> BTreeMap<String, String> {
        let (mut values, sql) = (self.values.lock().clone(), sql.to_lowercase());
        values.retain(|name, _| sql.contains(&name.to_lowercase()));
        values
    }

    fn value(&self, name: &str) -> Result<String> {
        let mut values = self.values.lock();
        let passed = values.get(name).filter(|_| self.are_passed).cloned();
        let value = passed.map_or_else(|| self.read(name), Ok)?;
        keep_secret(&value);
        values.insert(name.to_owned(), value.clone());
        Ok(value)
    }

    /// Puts each secret's value in its place.
    pub fn resolve(&self, options: &rillway_sql::Options) -> Result<Pairs> {
        let pair = |(key, given): &(String, OptionValue)| {
            let value = match given {
                OptionValue::Secret(name) => self.value(name)?,
                OptionValue::Text(text) => text.clone(),
            };
            let passwords = secret_parts(key, &value)
                .into_iter()
                .map(|part| &value[part]);
            passwords
                .filter(|text| !is_plain_word(text))
                .for_each(keep_secret);
            Ok((key.clone(), value))
        };
        options.iter().map(pair).collect()
    }

    fn read(&self, name: &str) -> Result<String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || name.starts_with('.') || !name.chars().all(is_allowed) {
            return Err(Error::invalid(format!(
                "\"{name}\" is not a secret's name. Use letters, digits and underscores."
            )));
        }
        let variable = format!("RILLWAY_SECRET_{}", name.to_uppercase());
        if let Ok(value) = std::env::var(&variable) {
            return Ok(value);
        }
        let spellings = [name.to_owned(), name.to_lowercase(), name.to_uppercase()];
        let files = (self.directory.iter())
            .flat_map(|directory| spellings.iter().map(|name| directory.join(name)));
        for file in files {
            match std::fs::read_to_string(&file) {
                Ok(text) => {
                    let value = text.trim_start_matches('\u{feff}');
                    return Ok(value.trim_end_matches(['\r', '\n']).to_owned());
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => {
                    return Err(Error::invalid(format!(
                        "secret {name} cannot be read from {}: {error}.",
                        file.display()
                    )));
                }
            }
        }
        Err(Error::invalid(format!(
            "secret {name} is not set. Start the server with {variable}, or put a file \
             named {name} in its --secrets-dir."
        )))
    }
}

fn is_plain_word(text: &str) -> bool {
    text.len() <= LONGEST_PLAIN_WORD && text.chars().all(|c| c.is_ascii_alphabetic())
}

/// Makes [`hide_secrets`] hide `value` from now on.
pub fn keep_secret(value: &str) {
    let value = value.trim();
    if value.len() < SHORTEST_HIDDEN {
        return;
    }
    // A log line may quote it, with escapes.
    let quoted = [
        serde_json::Value::from(value).to_string(),
        format!("{value:?}"),
    ];
    let escaped = quoted.iter().map(|quoted| &quoted[1..quoted.len() - 1]);
    let mut known = KNOWN.write();
    for spelling in escaped.chain([value]) {
        if !known.iter().any(|known| known == spelling) {
            let place = known.partition_point(|known| known.len() > spelling.len());
            known.insert(place, spelling.to_owned());
        }
    }
}

/// `text` with `***` for each secret in it, whichever library quoted it.
pub fn hide_secrets(text: &str) -> Cow<'_, str> {
    let mut text = Cow::from(text);
    for secret in KNOWN.read().iter() {
        if text.contains(secret) {
            text = hide(&text, secret).into();
        }
    }
    text
}

/// A plain word is hidden only where it stands alone, so that `rill` leaves `rillway` whole.
fn hide(text: &str, secret: &str) -> String {
    let (mut hidden, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let is_inside_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if !(is_inside_word && is_plain_word(secret)) {
            hidden += &text[copied..start];
            hidden += HIDDEN;
            copied = end;
        }
    }
    hidden + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_as_written_and_as_escaped() {
        keep_secret("pa\"ss-1");
        keep_secret("pa\"ss-1 and more");
        assert_eq!(
            hide_secrets(r#"xpa"ss-1, "pa\"ss-1", pa"ss-1 and more"#),
            r#"x***, "***", ***"#
        );
    }

    #[test]
    fn a_plain_word_is_hidden_only_where_it_stands_alone() {
        assert_eq!(hide("rillway: 'rill'", "rill"), "rillway: '***'");
    }
}

//! The `WITH (…)` options of a statement.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use rillway_sql::nearest;
pub use rillway_sql::redact_value as redact;

use crate::{ConnectorError, Result};

/// Options that are taken one by one. Case and underscores in their names do not matter.
pub struct Options {
    owner: String,
    pairs: Vec<(String, String)>,
    /// Every name that was asked for, to suggest in place of an unknown one.
    known: Vec<String>,
    repeated: Option<String>,
}

impl Options {
    /// `owner` starts each error, as in `table "clicks"`.
    pub fn new(owner: &str, pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        Self {
            owner: owner.to_owned(),
            pairs: pairs.into_iter().collect(),
            known: Vec::new(),
            repeated: None,
        }
    }

    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// Adds options from another place, such as a URL, unless they are given here too.
    pub fn add_defaults(&mut self, mut pairs: Vec<(String, String)>) {
        pairs.retain(|(name, _)| !self.pairs.iter().any(|(key, _)| Self::same_name(key, name)));
        self.pairs.extend(pairs);
    }

    /// Whether two spellings name one option.
    pub fn same_name(a: &str, b: &str) -> bool {
        folded(a) == folded(b)
    }

    /// An option's value, left for someone else to take.
    pub fn peek(&self, name: &str) -> Option<&str> {
        let mut pairs = self.pairs.iter();
        let (_, value) = pairs.find(|(key, _)| Self::same_name(key, name))?;
        Some(value)
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.known.push(name.to_owned());
        let mut taken = self
            .pairs
            .extract_if(.., |(key, _)| Self::same_name(key, name));
        let (_, value) = taken.next()?;
        if taken.count() > 0 {
            self.repeated = Some(name.to_owned());
        }
        Some(value)
    }

    pub fn require(&mut self, name: &str) -> Result<String> {
        self.take(name).ok_or_else(|| self.missing(name))
    }

    /// `expected` completes "must be …", for a value that `parse` refuses.
    pub fn take_with<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.take(name) else {
            return Ok(None);
        };
        match parse(&value) {
            Some(parsed) => Ok(Some(parsed)),
            None => Err(self.invalid(format!(
                "option {name} must be {expected}, not '{}'",
                redact(name, &value)
            ))),
        }
    }

    pub fn take_bool(&mut self, name: &str) -> Result<Option<bool>> {
        self.take_choice(name, &[("true", true), ("false", false)])
    }

    /// Whether a sink's `delivery` is exactly once, as it is by default.
    pub(crate) fn take_exactly_once(&mut self) -> Result<bool> {
        let choices = [("exactly_once", true), ("at_least_once", false)];
        Ok(self.take_choice("delivery", &choices)?.unwrap_or(true))
    }

    pub fn take_positive<T: FromStr + Default + PartialOrd>(
        &mut self,
        name: &str,
    ) -> Result<Option<T>> {
        self.take_with(name, "a whole number above zero", |value| {
            value
                .trim()
                .parse()
                .ok()
                .filter(|number| *number > T::default())
        })
    }

    pub fn take_duration(&mut self, name: &str) -> Result<Option<Duration>> {
        self.take_with(name, "a length of time, such as '10 minutes'", |text| {
            let micros = rillway_sql::parse_duration(text).ok()?;
            Some(Duration::from_micros(micros.try_into().ok()?))
        })
    }

    pub fn take_choice<T: Clone>(
        &mut self,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let words: Vec<_> = choices
            .iter()
            .map(|(word, _)| format!("'{word}'"))
            .collect();
        let expected = match words.split_last() {
            Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
            _ => words.concat(),
        };
        self.take_with(name, &expected, |value| {
            let chosen = choices
                .iter()
                .find(|(word, _)| Self::same_name(word, value.trim()));
            chosen.map(|(_, choice)| choice.clone())
        })
    }

    /// Every option whose name starts with `prefix`, in lower case and without it.
    pub fn take_prefixed(&mut self, prefix: &str) -> Vec<(String, String)> {
        let taken = self
            .pairs
            .extract_if(.., |(key, _)| key.to_ascii_lowercase().starts_with(prefix));
        taken
            .map(|(key, value)| (key[prefix.len()..].to_ascii_lowercase(), value))
            .collect()
    }

    /// Takes those of Spark's options that have no work here, and gives a notice for each.
    pub fn take_needless(&mut self, names: &[&str]) -> Vec<String> {
        let owner = self.owner.clone();
        let given = names.iter().filter(|name| self.take(name).is_some());
        given
            .map(|name| format!("{owner}: option {name} is not needed, and has no effect"))
            .collect()
    }

    /// Adds names that someone else takes to those that an error may suggest.
    pub fn also_suggest(&mut self, names: &[&str]) {
        self.known.extend(names.iter().map(|&name| name.to_owned()));
    }

    /// What has not been taken.
    pub fn rest(&self) -> Vec<(String, String)> {
        self.pairs.clone()
    }

    /// Fails if an option is left, or was given twice.
    pub fn finish(&self) -> Result<()> {
        if let Some(name) = &self.repeated {
            return Err(self.invalid(format!("option {name} is given twice; remove one")));
        }
        let Some((unknown, _)) = self.pairs.first() else {
            return Ok(());
        };
        Err(self.invalid(match nearest(unknown, &self.known) {
            Some(name) => format!("unknown option '{unknown}'. Did you mean '{name}'?"),
            None => format!(
                "unknown option '{unknown}'. The options are: {}",
                self.known.join(", ")
            ),
        }))
    }

    /// The error for a required option, which may be there with a slip in its name.
    pub fn missing(&self, name: &str) -> ConnectorError {
        self.invalid(match nearest(name, self.pairs.iter().map(|(key, _)| key)) {
            Some(unknown) => format!("unknown option '{unknown}'. Did you mean '{name}'?"),
            None => format!("option '{name}' is missing; add it to WITH (…)"),
        })
    }

    pub fn invalid(&self, cause: impl Display) -> ConnectorError {
        ConnectorError::Invalid(format!("{}: {cause}", self.owner))
    }
}

fn folded(name: &str) -> String {
    name.to_lowercase().replace('_', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(pairs: &[(&str, &str)]) -> Options {
        Options::new(
            "table \"t\"",
            pairs.iter().map(|&(key, value)| (key.into(), value.into())),
        )
    }

    #[test]
    fn spelling_is_free_and_a_slip_gets_a_suggestion() {
        let mut options = options(&[("STARTING_OFFSETS", "earliest"), ("fromat", "json")]);
        assert_eq!(options.take("startingOffsets").as_deref(), Some("earliest"));
        assert_eq!(options.take("format"), None);
        let error = options.finish().unwrap_err().to_string();
        assert_eq!(
            error,
            "table \"t\": unknown option 'fromat'. Did you mean 'format'?"
        );
    }

    #[test]
    fn an_option_given_twice_is_refused() {
        let mut options = options(&[("header", "TRUE"), ("Header", "false")]);
        assert_eq!(options.take_bool("header").unwrap(), Some(true));
        assert!(
            options
                .finish()
                .unwrap_err()
                .to_string()
                .contains("given twice")
        );
    }

    #[test]
    fn secrets_are_hidden() {
        assert_eq!(redact("kafka.SASL.password", "x"), "***");
        assert_eq!(
            redact("url", "postgres://me:x@db/shop"),
            "postgres://me:***@db/shop"
        );
        assert_eq!(redact("keyColumns", "id"), "id");
    }
}

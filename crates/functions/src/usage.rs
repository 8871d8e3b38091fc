//! A function's usage line, which gives its names and how many arguments it takes.

use datafusion::common::Result;

use crate::error::refuse;

/// Such as `substring|substr(str, pos[, len])` or `concat([value, ...])`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Usage(pub &'static str);

impl Usage {
    fn split(self) -> (&'static str, &'static str) {
        self.0.split_at(self.0.find('(').unwrap_or(self.0.len()))
    }

    /// The main name, then its synonyms.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.split().0.split('|')
    }

    pub fn name(self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    /// The parameters with their brackets.
    pub fn parameters(self) -> &'static str {
        self.split().1
    }

    pub fn check_count(self, name: &str, given: usize) -> Result<()> {
        let parameters = self.parameters();
        let count = |text: &str| {
            text.split(',')
                .filter(|part| part.contains(char::is_alphabetic))
                .count()
        };
        let least = count(parameters.split('[').next().unwrap_or_default());
        if given < least || (given > count(parameters) && !parameters.contains("...")) {
            let plural = if given == 1 { "" } else { "s" };
            refuse!("{name} cannot take {given} argument{plural}; write {name}{parameters}");
        }
        Ok(())
    }
}

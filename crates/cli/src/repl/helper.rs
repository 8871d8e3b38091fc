//! Completion, highlighting and multi-line input.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use rillway_functions::{Tz, session_state};
use rillway_sql::{KEYWORDS, Lexeme, LexemeKind, is_complete, lex, quote_name};
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};
use tokio::runtime::Handle;

use crate::client::Client;
use crate::output::printable;
use crate::shell::{COMMANDS, command_line};

/// Past this, Tab offers only keywords.
const LOOKUP_TIME: Duration = Duration::from_secs(2);
const PATH_COMMANDS: [&str; 3] = ["\\i ", "\\o ", "\\copy "];
/// After these words, only something in the catalog can come.
const BEFORE_OBJECTS: [&str; 13] = [
    "FROM",
    "JOIN",
    "INTO",
    "TABLE",
    "VIEW",
    "QUERY",
    "DESCRIBE",
    "SUBSCRIBE",
    "WHY",
    "AWAIT",
    "FLUSH",
    "ACK",
    "d",
];

pub struct SqlHelper {
    client: Client,
    functions: Vec<String>,
}

impl SqlHelper {
    pub fn new(client: Client) -> Self {
        let functions = built_in_functions();
        Self { client, functions }
    }

    async fn listed(&self, sql: &str) -> Vec<String> {
        self.client.strings(sql).await.unwrap_or_default()
    }

    /// Asks the server each time, since other clients change the catalog too.
    async fn names(&self, text: &str, only_objects: bool) -> Vec<String> {
        let mut names = [
            self.listed("SHOW TABLES").await,
            self.listed("SHOW VIEWS").await,
        ]
        .concat();
        if only_objects {
            return [names, self.listed("SHOW QUERIES").await].concat();
        }
        let is_mentioned = |name: &&String| lex(text).any(|lexeme| lexeme.is_word(name));
        for relation in names.clone().iter().filter(is_mentioned) {
            names.extend(
                self.listed(&format!("DESCRIBE {}", quote_name(relation)))
                    .await,
            );
        }
        [names, self.listed("SHOW FUNCTIONS").await].concat()
    }

    fn sql_words(&self, text: &str, start: usize, prefix: &str) -> Vec<String> {
        let previous = lex(&text[..start])
            .filter(|lexeme| !lexeme.is_blank())
            .last();
        let only_objects =
            previous.is_some_and(|word| BEFORE_OBJECTS.iter().any(|before| word.is_word(before)));
        let mut words = Vec::new();
        if previous.is_some() {
            let lookup = tokio::time::timeout(LOOKUP_TIME, self.names(text, only_objects));
            words = Handle::current().block_on(lookup).unwrap_or_default();
        }
        if !only_objects {
            words.extend(self.functions.iter().cloned());
            words.extend(KEYWORDS.iter().map(
                |word| match prefix.starts_with(char::is_lowercase) {
                    true => word.to_lowercase(),
                    false => (*word).to_owned(),
                },
            ));
        }
        words
    }
}

fn built_in_functions() -> Vec<String> {
    let state = session_state(Default::default(), Tz::UTC).build();
    let names = state
        .scalar_functions()
        .keys()
        .chain(state.aggregate_functions().keys());
    names
        .chain(state.window_functions().keys())
        .filter(|name| !name.starts_with("__"))
        .cloned()
        .collect()
}

impl Completer for SqlHelper {
    type Candidate = Pair;

    fn complete(
        &self,
        text: &str,
        cursor: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        if PATH_COMMANDS
            .iter()
            .any(|command| text.starts_with(command))
        {
            return FilenameCompleter::new().complete_path(text, cursor);
        }
        let is_name_part = |c: char| c.is_alphanumeric() || matches!(c, '_' | '\\');
        let start = text[..cursor].trim_end_matches(is_name_part).len();
        let prefix = &text[start..cursor];
        let words = match prefix.starts_with('\\') {
            true => COMMANDS.map(|(name, ..)| name.to_owned()).to_vec(),
            false => self.sql_words(text, start, prefix),
        };
        let prefix = prefix.to_lowercase();
        let matches = words
            .iter()
            .filter(|word| word.to_lowercase().starts_with(&prefix));
        let pair = |word: &String| Pair {
            display: printable(word).into_owned(),
            replacement: match word.chars().all(is_name_part) || word.starts_with('\\') {
                true => printable(word).into_owned(),
                false => quote_name(&printable(word)),
            },
        };
        Ok((
            start,
            matches
                .collect::<BTreeSet<_>>()
                .into_iter()
                .map(pair)
                .collect(),
        ))
    }
}

impl Highlighter for SqlHelper {
    fn highlight<'l>(&self, text: &'l str, _: usize) -> Cow<'l, str> {
        let painted = lex(text).map(|lexeme| match style(&lexeme) {
            Some(style) => format!("\x1b[{style}m{}\x1b[0m", lexeme.text).into(),
            None => Cow::Borrowed(lexeme.text),
        });
        painted.collect::<String>().into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

fn style(lexeme: &Lexeme) -> Option<&'static str> {
    match lexeme.kind {
        LexemeKind::Word if KEYWORDS.iter().any(|word| lexeme.is_word(word)) => Some("1"),
        LexemeKind::String | LexemeKind::Unclosed => Some("32"),
        LexemeKind::Number => Some("36"),
        LexemeKind::Comment => Some("2"),
        _ => None,
    }
}

impl Validator for SqlHelper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let text = context.input();
        let last_line = text.lines().last().unwrap_or_default();
        let ends_in_command = command_line(last_line).is_some()
            && is_complete(&text[..text.rfind('\n').unwrap_or(0)]);
        Ok(
            match is_complete(text) || command_line(text).is_some() || ends_in_command {
                true => ValidationResult::Valid(None),
                false => ValidationResult::Incomplete,
            },
        )
    }
}

impl Hinter for SqlHelper {
    type Hint = String;
}

impl Helper for SqlHelper {}

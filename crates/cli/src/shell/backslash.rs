//! psql's backslash commands.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::{Script, Shell};
use crate::output::{self, Format, say};

/// Scripts that include each other would never end.
const MAX_DEPTH: usize = 16;

/// Each command, its arguments and what it does.
pub const COMMANDS: [(&str, &str, &str); 13] = [
    ("\\d", "[NAME]", "describe NAME, or list tables and views"),
    ("\\dt", "", "list tables"),
    ("\\dv", "", "list views"),
    ("\\dq", "", "list queries"),
    ("\\df", "", "list functions"),
    ("\\x", "[on|off]", "print one column a line"),
    ("\\format", "table|csv|json", "choose how rows are printed"),
    (
        "\\timing",
        "[on|off]",
        "print how long each statement takes",
    ),
    ("\\i", "FILE", "run a script"),
    ("\\o", "[FILE]", "send rows to FILE, or back to stdout"),
    (
        "\\copy",
        "TABLE FROM FILE | TABLE TO FILE | (QUERY) TO FILE",
        "move rows as CSV or JSON Lines",
    ),
    ("\\?", "", "show this list"),
    ("\\q", "", "quit"),
];

impl Shell {
    pub(super) async fn backslash(&mut self, line: &str) -> Result<()> {
        let line = line.trim_end_matches(';');
        let (command, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        match (command, argument.trim()) {
            ("d", "") => {
                self.timed("SHOW TABLES").await?;
                self.timed("SHOW VIEWS").await?;
            }
            ("d", name) => self.timed(&format!("DESCRIBE {name}")).await?,
            ("dt", "") => self.timed("SHOW TABLES").await?,
            ("dv", "") => self.timed("SHOW VIEWS").await?,
            ("dq", "") => self.timed("SHOW QUERIES").await?,
            ("df", "") => self.timed("SHOW FUNCTIONS").await?,
            ("x", setting) => switch("Expanded display", &mut self.expanded, setting)?,
            ("timing", setting) => switch("Timing", &mut self.timing, setting)?,
            ("format", name) => {
                self.format = Format::from_str(name, true)
                    .ok()
                    .context("write \\format table, csv or json")?;
            }
            ("i", path) if !path.is_empty() => self.include(unquoted(path)).await?,
            ("o", "") => self.redirect = None,
            ("o", path) => self.redirect = Some(Box::new(create(unquoted(path))?)),
            ("copy", arguments) => self.copy(arguments).await?,
            ("?" | "h", "") => help()?,
            ("q", "") => self.quit = true,
            _ => match COMMANDS.iter().find(|(name, ..)| name[1..] == *command) {
                Some((name, arguments, _)) => {
                    bail!("write {}", format!("{name} {arguments}").trim_end())
                }
                None => bail!("there is no command \\{command}; \\? lists them"),
            },
        }
        Ok(())
    }

    async fn include(&mut self, path: &Path) -> Result<()> {
        ensure!(
            self.depth < MAX_DEPTH,
            "scripts include each other more than {MAX_DEPTH} deep"
        );
        self.depth += 1;
        self.run(Script::open(path)?).await?;
        self.depth -= 1;
        Ok(())
    }
}

pub(super) fn unquoted(path: &str) -> &Path {
    let inner = path
        .strip_prefix('\'')
        .and_then(|rest| rest.strip_suffix('\''));
    Path::new(inner.unwrap_or(path))
}

pub(super) fn create(path: &Path) -> Result<File> {
    File::create(path).with_context(|| format!("cannot write {}", path.display()))
}

fn switch(name: &str, setting: &mut bool, word: &str) -> Result<()> {
    *setting = match word {
        "" => !*setting,
        "on" => true,
        "off" => false,
        _ => bail!("expected on or off, found {word}"),
    };
    say(format_args!(
        "{name} is {}.",
        if *setting { "on" } else { "off" }
    ));
    Ok(())
}

fn help() -> Result<()> {
    let mut text = String::from(
        "End a statement with a semicolon. Ctrl-C stops it, and Tab completes names.\n\n",
    );
    for (name, arguments, effect) in COMMANDS {
        let form = format!("{name} {arguments}");
        let gap = if form.len() > 23 {
            format!("\n{:26}", "")
        } else {
            String::new()
        };
        text += &format!("  {form:24}{gap}{effect}\n");
    }
    Ok(output::stdout().write_all(text.as_bytes())?)
}

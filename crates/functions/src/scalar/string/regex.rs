//! Java's regular expressions, and `LIKE`.

use std::ops::Range;

use datafusion::common::DataFusionError;
use datafusion::logical_expr::Like;
use fancy_regex::{Captures, Regex};

use super::position;
use crate::scalar::lists::string_lists;
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function(
        "like(str, pattern[, escape])",
        "`str LIKE pattern ESCAPE escape`.",
        like,
    ),
    function(
        "ilike(str, pattern[, escape])",
        "The same, ignoring case.",
        like,
    ),
    function(
        "rlike|regexp|regexp_like(str, regex)",
        "`str RLIKE regex`: whether it matches anywhere.",
        |c| {
            with_regex(c.taking(&[STRING])?, BOOLEAN, |a, regex| {
                let (text, mut regex) = (a.text(0), regex.rows(a));
                a.booleans(|row| {
                    regex
                        .get(row)?
                        .regex
                        .is_match(&text[row])
                        .map(Some)
                        .map_err(gave_up)
                })
            })
        },
    ),
    function(
        "split(str, regex[, limit])",
        "The parts between matches; at most `limit` of them if it is positive.",
        |c| {
            with_regex(
                c.or(2, -1).taking(&[STRING, STRING, INT])?,
                array_of(STRING),
                |a, regex| {
                    let (text, mut regex, limit) = (a.text(0), regex.rows(a), a.values::<i32>(2));
                    string_lists(a, |row, out| {
                        regex
                            .get(row)?
                            .split(&text[row], limit[row], |part| out.append_value(part))
                            .map(|()| true)
                    })
                },
            )
        },
    ),
    function(
        "regexp_extract(str, regex[, group])",
        "A group (1 by default) of the first match, or an empty string.",
        |c| {
            with_regex(
                c.or(2, 1).taking(&[STRING, STRING, INT])?,
                STRING,
                |a, regex| {
                    let (text, mut regex, index) = (a.text(0), regex.rows(a), a.values::<i32>(2));
                    a.slices(|row| {
                        let found = regex
                            .get(row)?
                            .regex
                            .captures(&text[row])
                            .map_err(gave_up)?;
                        found
                            .map_or(Ok(""), |found| group(&found, index[row]))
                            .map(Some)
                    })
                },
            )
        },
    ),
    function(
        "regexp_extract_all(str, regex[, group])",
        "That group of every match.",
        |c| {
            with_regex(
                c.or(2, 1).taking(&[STRING, STRING, INT])?,
                array_of(STRING),
                |a, regex| {
                    let (text, mut regex, index) = (a.text(0), regex.rows(a), a.values::<i32>(2));
                    string_lists(a, |row, out| {
                        for found in regex.get(row)?.regex.captures_iter(&text[row]) {
                            out.append_value(group(&found.map_err(gave_up)?, index[row])?);
                        }
                        Ok(true)
                    })
                },
            )
        },
    ),
    function(
        "regexp_replace(str, regex, replacement[, from])",
        "Replaces every match; `$1` and `${name}` stand for groups.",
        replace,
    ),
    function(
        "regexp_count(str, regex)",
        "How many matches there are.",
        |c| {
            with_regex(c.taking(&[STRING])?, INT, |a, regex| {
                let (text, mut regex) = (a.text(0), regex.rows(a));
                a.numbers(|row| {
                    regex
                        .get(row)?
                        .matches(&text[row])
                        .try_fold(0, |count, found| found.map(|_| count + 1))
                        .map(Some)
                })
            })
        },
    ),
    function(
        "regexp_substr(str, regex)",
        "The first match, or NULL.",
        |c| {
            with_regex(c.taking(&[STRING])?, STRING, |a, regex| {
                let (text, mut regex) = (a.text(0), regex.rows(a));
                a.slices(|row| {
                    let found = regex.get(row)?.matches(&text[row]).next().transpose()?;
                    Ok(found
                        .filter(|found| !found.is_empty())
                        .map(|found| &text[row][found]))
                })
            })
        },
    ),
    function(
        "regexp_instr(str, regex)",
        "The position of the first match, or 0.",
        |c| {
            with_regex(c.taking(&[STRING])?, INT, |a, regex| {
                let (text, mut regex) = (a.text(0), regex.rows(a));
                a.numbers(|row| {
                    let found = regex.get(row)?.matches(&text[row]).next().transpose()?;
                    Ok(Some(
                        found.map_or(0, |found| position(&text[row], found.start)),
                    ))
                })
            })
        },
    ),
];

pub struct JavaRegex {
    regex: Regex,
    /// The character that is the whole pattern, which `split` finds without the engine.
    single: Option<char>,
}

impl JavaRegex {
    pub fn new(pattern: &str) -> Result<JavaRegex, String> {
        let regex = Regex::new(&translate(pattern)).map_err(|cause| {
            format!("invalid regular expression '{}': {cause}", excerpt(pattern))
        })?;
        let single = match pattern.chars().collect::<Vec<_>>()[..] {
            [only] if !".$|^".contains(only) => Some(only),
            ['\\', only] if only.is_ascii_punctuation() => Some(only),
            _ => None,
        };
        Ok(JavaRegex { regex, single })
    }

    /// Unlike Rust's iterator, Java's also finds an empty match straight after another match.
    fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Result<Range<usize>>> + 'a {
        let mut from = Some(0);
        std::iter::from_fn(move || {
            let found = self
                .regex
                .find_from_pos(text, from.take()?)
                .map_err(gave_up)
                .transpose()?;
            Some(
                found
                    .map(|found| found.range())
                    .inspect(|found| from = resume_at(text, found)),
            )
        })
    }

    pub fn split<'t>(
        &self,
        text: &'t str,
        limit: i32,
        mut part: impl FnMut(&'t str),
    ) -> Result<()> {
        let limit = if limit > 0 {
            limit as usize
        } else {
            usize::MAX
        };
        if let Some(single) = self.single {
            text.splitn(limit, single).for_each(part);
            return Ok(());
        }
        let (mut start, mut count) = (0, 1);
        for found in self.matches(text) {
            let found = found?;
            if count == limit || (self.regex.as_str().is_empty() && found.start == text.len()) {
                break;
            }
            if found.end > 0 {
                part(&text[start..found.start]);
                (start, count) = (found.end, count + 1);
            }
        }
        part(&text[start..]);
        Ok(())
    }
}

fn resume_at(text: &str, found: &Range<usize>) -> Option<usize> {
    if found.is_empty() {
        text[found.end..]
            .chars()
            .next()
            .map(|next| found.end + next.len_utf8())
    } else {
        Some(found.end)
    }
}

/// Spells out what Java reads differently: its classes are ASCII, and `\Q…\E` quotes.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('\\') {
        out.push_str(before);
        let mut chars = after.chars();
        let escaped = chars.next();
        rest = chars.as_str();
        let posix = rest
            .strip_prefix('{')
            .and_then(|rest| rest.split_once('}'))
            .filter(|(name, _)| {
                "Lower Upper ASCII Alpha Digit Alnum Punct Graph Print Blank Cntrl XDigit Space"
                    .split(' ')
                    .any(|known| known == *name)
            });
        let (letter, class) = match (escaped, posix) {
            (Some(letter @ ('d' | 'D')), _) => (letter, "digit"),
            (Some(letter @ ('w' | 'W')), _) => (letter, "word"),
            (Some(letter @ ('s' | 'S')), _) => (letter, "space"),
            (Some(letter @ ('h' | 'H')), _) => (letter, "blank"),
            (Some(letter @ ('p' | 'P')), Some((name, after))) => {
                rest = after;
                (letter, name)
            }
            (Some('Q'), _) => {
                let (literal, after) = rest.split_once("\\E").unwrap_or((rest, ""));
                out.push_str(&fancy_regex::escape(literal));
                rest = after;
                continue;
            }
            (Some(plain @ ('<' | '>')), _) => {
                out.push(plain);
                continue;
            }
            _ => {
                out.extend(['\\'].into_iter().chain(escaped));
                continue;
            }
        };
        out.extend([
            if letter.is_uppercase() { "[[:^" } else { "[[:" },
            &class.to_lowercase(),
            ":]]",
        ]);
    }
    out + rest
}

fn gave_up(cause: fancy_regex::Error) -> DataFusionError {
    failure!("a regular expression is too costly on this value ({cause}); simplify it")
}

fn with_regex(
    c: Call,
    returns: DataType,
    run: fn(&Args, &Compiled<JavaRegex>) -> Result<ArrayRef>,
) -> Result<Expr> {
    let regex = Compiled::new(&c, 1, JavaRegex::new)?;
    c.returning(returns, move |a| run(a, &regex))
}

fn group<'t>(found: &Captures<'t>, index: i32) -> Result<&'t str> {
    match usize::try_from(index) {
        Ok(index) if index < found.len() => Ok(found.get(index).map_or("", |group| group.as_str())),
        _ => Err(failure!(
            "the regular expression has no group {index}; ask for 0 to {}",
            found.len() - 1
        )),
    }
}

fn replace(c: Call) -> Result<Expr> {
    with_regex(
        c.or(3, 1).taking(&[STRING, STRING, STRING, INT])?,
        STRING,
        |a, regex| {
            let (texts, mut regex, replacement, first) =
                (a.text(0), regex.rows(a), a.text(2), a.values::<i32>(3));
            a.texts(|row, out| {
                if first[row] < 1 {
                    return Err(failure!(
                        "regexp_replace: the position must be at least 1, but is {}",
                        first[row]
                    ));
                }
                let (head, text) =
                    texts[row].split_at(super::byte_offset(&texts[row], first[row] as usize - 1));
                out.push_str(head);
                let (regex, replacement, mut copied) = (regex.get(row)?, &replacement[row], 0);
                let has_references = replacement.contains(['$', '\\']);
                for found in regex.matches(text) {
                    let found = found?;
                    out.push_str(&text[copied..found.start]);
                    copied = found.end;
                    if !has_references {
                        out.push_str(replacement);
                    } else if let Some(groups) = regex
                        .regex
                        .captures_from_pos(text, found.start)
                        .map_err(gave_up)?
                    {
                        expand(replacement, &groups, out)?;
                    }
                }
                out.push_str(&text[copied..]);
                Ok(true)
            })
        },
    )
}

fn expand(replacement: &str, groups: &Captures, out: &mut String) -> Result<()> {
    let malformed = || {
        failure!(
            "invalid replacement '{}'; write \\$ for a dollar and \\\\ for a backslash",
            excerpt(replacement)
        )
    };
    let mut chars = replacement.chars();
    while let Some(character) = chars.next() {
        match character {
            '\\' => out.push(chars.next().ok_or_else(malformed)?),
            '$' if chars.as_str().starts_with('{') => {
                let (name, rest) = chars.as_str()[1..].split_once('}').ok_or_else(malformed)?;
                out.push_str(groups.name(name).map_or("", |group| group.as_str()));
                chars = rest.chars();
            }
            '$' => {
                let mut index = chars
                    .next()
                    .and_then(|digit| digit.to_digit(10))
                    .ok_or_else(malformed)?;
                // More digits belong to the number only while it names a group.
                while let Some(digit) = chars.clone().next().and_then(|digit| digit.to_digit(10))
                    && ((index * 10 + digit) as usize) < groups.len()
                {
                    index = index * 10 + digit;
                    chars.next();
                }
                out.push_str(group(groups, index as i32)?);
            }
            plain => out.push(plain),
        }
    }
    Ok(())
}

/// Arrow's `LIKE` knows only the backslash, so another escape character is rewritten to it.
fn like(c: Call) -> Result<Expr> {
    let c = c.or(2, "\\").taking(&[STRING])?;
    let Ok(escape) = c.literal_text(2)?.parse::<char>() else {
        refuse!("the ESCAPE of LIKE must be one character")
    };
    let pattern = c
        .on(c.args[1..].to_vec())?
        .named("like_pattern")
        .returning(STRING, move |a| {
            let pattern = a.text(0);
            a.texts(|row, out| {
                let mut chars = pattern[row].chars();
                while let Some(character) = chars.next() {
                    match character {
                        _ if character == escape => match chars
                            .next()
                            .filter(|&next| ['%', '_', escape].contains(&next))
                        {
                            Some(next) => out.extend(['\\', next]),
                            None => {
                                return Err(failure!(
                                    "in the pattern '{}', {escape} must come before %, _ or itself",
                                    excerpt(&pattern[row])
                                ));
                            }
                        },
                        '\\' => out.push_str("\\\\"),
                        plain => out.push(plain),
                    }
                }
                Ok(true)
            })
        })?;
    Ok(Expr::Like(Like::new(
        false,
        Box::new(c.arg(0)),
        Box::new(pattern),
        None,
        c.name == "ilike",
    )))
}

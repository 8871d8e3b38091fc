//! The functions of regular expressions, and `LIKE`.

use datafusion::logical_expr::Like;

use super::java_regex::JavaRegex;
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
                a.booleans(|row| regex.get_mut(row)?.is_match(&text[row]).map(Some))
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
                            .get_mut(row)?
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
                        let (regex, text) = (regex.get_mut(row)?, &text[row]);
                        match regex.next_match(text, &mut Some(0), index[row] != 0)? {
                            Some(_) => regex.group(text, index[row]).map(Some),
                            None => Ok(Some("")),
                        }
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
                        let (regex, text, mut from) = (regex.get_mut(row)?, &text[row], Some(0));
                        while regex
                            .next_match(text, &mut from, index[row] != 0)?
                            .is_some()
                        {
                            out.append_value(regex.group(text, index[row])?);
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
                    let (regex, mut from, mut count) = (regex.get_mut(row)?, Some(0), 0_i32);
                    while regex.next_match(&text[row], &mut from, false)?.is_some() {
                        count += 1;
                    }
                    Ok(Some(count))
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
                    let found = regex
                        .get_mut(row)?
                        .next_match(&text[row], &mut Some(0), false)?;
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
                    let found = regex
                        .get_mut(row)?
                        .next_match(&text[row], &mut Some(0), false)?;
                    Ok(Some(
                        found.map_or(0, |found| position(&text[row], found.start)),
                    ))
                })
            })
        },
    ),
];

fn with_regex(
    c: Call,
    returns: DataType,
    run: fn(&Args, &Compiled<JavaRegex>) -> Result<ArrayRef>,
) -> Result<Expr> {
    let regex = Compiled::new(&c, 1, JavaRegex::new)?;
    c.returning(returns, move |a| run(a, &regex))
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
                let (regex, replacement, mut copied) = (regex.get_mut(row)?, &replacement[row], 0);
                let has_references = replacement.contains(['$', '\\']);
                let mut from = Some(0);
                while let Some(found) = regex.next_match(text, &mut from, has_references)? {
                    out.push_str(&text[copied..found.start]);
                    copied = found.end;
                    if has_references {
                        expand(replacement, regex, text, out)?;
                    } else {
                        out.push_str(replacement);
                    }
                }
                out.push_str(&text[copied..]);
                Ok(true)
            })
        },
    )
}

/// Appends `replacement` with the groups of the last match in `text`.
fn expand(replacement: &str, regex: &JavaRegex, text: &str, out: &mut String) -> Result<()> {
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
                out.push_str(regex.named_group(text, name));
                chars = rest.chars();
            }
            '$' => {
                let mut index = chars
                    .next()
                    .and_then(|digit| digit.to_digit(10))
                    .ok_or_else(malformed)?;
                // More digits belong to the number only while it names a group.
                while let Some(digit) = chars.clone().next().and_then(|digit| digit.to_digit(10))
                    && ((index * 10 + digit) as usize) < regex.groups()
                {
                    index = index * 10 + digit;
                    chars.next();
                }
                out.push_str(regex.group(text, index as i32)?);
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

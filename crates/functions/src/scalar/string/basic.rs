//! Joining, cutting and padding.

use std::ops::Range;

use datafusion::functions::{string as core, unicode};
use datafusion_spark::function::string as spark;

use super::{byte_offset, case, string_or_binary};
use crate::scalar::collection::array;
use crate::scalar::lists::items;
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function(
        "concat([value, ...])",
        "`a || b`: joins strings, binaries or arrays; NULL if any is NULL.",
        concat,
    ),
    function(
        "concat_ws(separator[, value, ...])",
        "Joins strings and arrays of strings, skipping NULLs.",
        concat_ws,
    ),
    function(
        "length|len|char_length|character_length(str)",
        "The number of characters, or of bytes in a BINARY.",
        |c| {
            if c.types[0] == BINARY {
                byte_length(c, 1)
            } else {
                c.taking(&[STRING])?
                    .library(unicode::character_length(), INT)
            }
        },
    ),
    function("octet_length(str)", "The number of bytes.", |c| {
        byte_length(c, 1)
    }),
    function("bit_length(str)", "The number of bits.", |c| {
        byte_length(c, 8)
    }),
    function("upper|ucase(str)", "In upper case.", case::upper),
    function("lower|lcase(str)", "In lower case.", case::lower),
    function(
        "initcap(str)",
        "With a capital after each space, and the rest in lower case.",
        |c| {
            rewrite(c, |text, out| {
                for word in text.split_inclusive(' ') {
                    let mut letters = word.chars();
                    out.extend(
                        letters
                            .next()
                            .into_iter()
                            .flat_map(char::to_uppercase)
                            .chain(letters.flat_map(char::to_lowercase)),
                    );
                }
            })
        },
    ),
    function(
        "reverse(value)",
        "A string or an array, backwards.",
        |c| match c.types[0] {
            DataType::List(_) => array::reverse(c),
            _ => rewrite(c, |text, out| out.extend(text.chars().rev())),
        },
    ),
    function(
        "substring|substr(str, position[, length])",
        "The part from a position, which counts from the end if negative.",
        substring,
    ),
    function("left(str, length)", "The first characters.", |c| {
        substring(c.on(vec![c.arg(0), lit(1), c.arg(1)])?.named("substring"))
    }),
    function("right(str, length)", "The last characters.", |c| {
        c.taking(&[STRING, INT])?.returning(STRING, |a| {
            let (text, length) = (a.text(0), a.values::<i32>(1));
            a.slices(|row| {
                Ok(Some(cut(
                    &text[row],
                    length[row].saturating_neg(),
                    if length[row] > 0 { i32::MAX } else { 0 },
                )))
            })
        })
    }),
    function(
        "overlay(str, replacement, position[, length])",
        "Replaces characters from a position; also `overlay(s PLACING r FROM p FOR n)`.",
        |c| {
            c.or(3, -1)
                .taking(&[STRING, STRING, INT])?
                .returning(STRING, |a| {
                    let (text, new, position, length) =
                        (a.text(0), a.text(1), a.values::<i32>(2), a.values::<i32>(3));
                    a.texts(|row, out| {
                        let length = if length[row] < 0 {
                            new[row].chars().count() as i32
                        } else {
                            length[row]
                        };
                        let after = cut(&text[row], position[row].saturating_add(length), i32::MAX);
                        out.extend([
                            cut(&text[row], 1, position[row].saturating_sub(1)),
                            &new[row],
                            after,
                        ]);
                        Ok(true)
                    })
                })
        },
    ),
    function(
        "trim(str[, str])",
        "Strips spaces from both ends. `trim(chars, str)` and `trim(BOTH chars FROM str)` strip those characters.",
        trim,
    ),
    function(
        "ltrim(str[, str])",
        "The same at the start; also `trim(LEADING …)`.",
        trim,
    ),
    function(
        "rtrim(str[, str])",
        "The same at the end; also `trim(TRAILING …)`.",
        trim,
    ),
    function(
        "btrim(str[, chars])",
        "Strips spaces, or `chars`, from both ends.",
        |c| c.other("trim", c.args.iter().rev().cloned().collect()),
    ),
    function(
        "lpad(str, length[, padding])",
        "Pads on the left, or cuts, to a length.",
        pad,
    ),
    function(
        "rpad(str, length[, padding])",
        "Pads on the right, or cuts, to a length.",
        pad,
    ),
    function(
        "repeat(str, times)",
        "The string that many times over.",
        |c| {
            c.taking(&[STRING, INT])?.returning(STRING, |a| {
                let (text, times) = (a.text(0), a.values::<i32>(1));
                a.texts(|row, out| {
                    let size =
                        a.allow::<u8>("repeat", text[row].len() as i128 * i128::from(times[row]))?;
                    out.extend(std::iter::repeat_n(
                        &text[row],
                        size / text[row].len().max(1),
                    ));
                    Ok(true)
                })
            })
        },
    ),
    function("space(count)", "That many spaces.", |c| {
        c.other("repeat", vec![lit(" "), c.arg(0)])
    }),
    function("ascii(str)", "The code of the first character.", |c| {
        c.taking(&[STRING])?.library(core::ascii(), INT)
    }),
    function(
        "chr|char(code)",
        "The character with that code, modulo 256.",
        |c| c.taking(&[BIGINT])?.library(spark::char(), STRING),
    ),
    function("elt(n, value, ...)", "The `n`th value, from 1.", |c| {
        let c = c.taking(&[INT, STRING])?;
        let position = c.on(vec![
            c.other("array", c.args[1..].to_vec())?,
            c.other("__subtract", vec![c.arg(0), lit(1)])?,
        ])?;
        position.other("__item", position.args.clone())
    }),
    function("soundex(str)", "The Soundex code.", |c| {
        c.taking(&[STRING])?.library(spark::soundex(), STRING)
    }),
    function("levenshtein(left, right)", "The edit distance.", |c| {
        c.taking(&[STRING])?.library(core::levenshtein(), INT)
    }),
    function(
        "luhn_check(digits)",
        "Whether the check digit is right.",
        |c| c.taking(&[STRING])?.library(spark::luhn_check(), BOOLEAN),
    ),
    function(
        "quote(str)",
        "In single quotes, with inner ones escaped.",
        |c| c.taking(&[STRING])?.library(spark::quote(), STRING),
    ),
];

fn rewrite(c: Call, write: fn(&str, &mut String)) -> Result<Expr> {
    c.taking(&[STRING])?.returning(STRING, move |a| {
        let text = a.text(0);
        a.texts(|row, out| {
            write(&text[row], out);
            Ok(true)
        })
    })
}

fn byte_length(c: Call, units_per_byte: i32) -> Result<Expr> {
    let kind = string_or_binary(&c, 1);
    c.taking(&[kind])?.returning(INT, move |a| {
        let bytes = a.bytes(0);
        a.numbers(|row| {
            Ok(Some(
                (bytes[row].len() as i32).saturating_mul(units_per_byte),
            ))
        })
    })
}

fn concat(c: Call) -> Result<Expr> {
    if c.types.iter().any(|kind| matches!(kind, DataType::List(_))) {
        return array::concatenate(c);
    }
    let kind = string_or_binary(&c, c.len());
    c.or(0, "")
        .taking(std::slice::from_ref(&kind))?
        .returning(kind, |a| {
            let parts: Vec<_> = (0..a.len()).map(|at| a.bytes(at)).collect();
            a.binaries(|row, out| {
                parts
                    .iter()
                    .for_each(|part| out.extend_from_slice(&part[row]));
                Ok(true)
            })
        })
}

fn concat_ws(c: Call) -> Result<Expr> {
    let wanted = |(at, kind): (usize, &DataType)| {
        if at > 0 && matches!(kind, DataType::List(_)) {
            array_of(STRING)
        } else {
            STRING
        }
    };
    let types: Vec<_> = c.types.iter().enumerate().map(wanted).collect();
    c.taking(&types)?.returning(STRING, |a| {
        a.null_with(1);
        let separator = a.text(0);
        let parts: Vec<_> = (1..a.len()).map(|at| a.column(at)).collect();
        a.texts(|row, out| {
            let mut before = "";
            for (column, place) in parts
                .iter()
                .filter(|(column, place)| column.is_valid(place(row)))
            {
                let (strings, range) = match column.as_list_opt::<i32>() {
                    Some(list) => (list.values().as_string::<i32>(), items(list, place(row))),
                    None => (column.as_string::<i32>(), place(row)..place(row) + 1),
                };
                for item in range.filter(|&item| strings.is_valid(item)) {
                    out.extend([before, strings.value(item)]);
                    before = &separator[row];
                }
            }
            Ok(true)
        })
    })
}

/// The places that `substring` takes. `size` is needed only for a position from the end.
fn span(position: i32, length: i32, size: impl FnOnce() -> usize) -> Range<usize> {
    let start = if position < 0 {
        size() as i64 + i64::from(position)
    } else {
        i64::from(position.max(1)) - 1
    };
    start.max(0) as usize..(start + i64::from(length)).max(start).max(0) as usize
}

fn cut(text: &str, position: i32, length: i32) -> &str {
    let span = span(position, length, || text.chars().count());
    let rest = &text[byte_offset(text, span.start)..];
    if span.len() >= rest.len() {
        rest
    } else {
        &rest[..byte_offset(rest, span.len())]
    }
}

fn substring(c: Call) -> Result<Expr> {
    let kind = string_or_binary(&c, 1);
    c.or(2, i32::MAX)
        .taking(&[kind.clone(), INT])?
        .returning(kind, |a| {
            let (position, length) = (a.values::<i32>(1), a.values::<i32>(2));
            if a.returns == STRING {
                let text = a.text(0);
                return a.slices(|row| Ok(Some(cut(&text[row], position[row], length[row]))));
            }
            let bytes = a.bytes(0);
            a.binaries(|row, out| {
                let span = span(position[row], length[row], || bytes[row].len());
                out.extend(bytes[row].iter().skip(span.start).take(span.len()));
                Ok(true)
            })
        })
}

fn trim(c: Call) -> Result<Expr> {
    let (start, end) = (c.name != "rtrim", c.name != "ltrim");
    let c = if c.len() == 1 {
        c.on(vec![lit(" "), c.arg(0)])?
    } else {
        c
    };
    c.taking(&[STRING])?.returning(STRING, move |a| {
        let (unwanted, text) = (a.text(0), a.text(1));
        a.slices(|row| {
            let strip = |character: char| unwanted[row].contains(character);
            let text = if start {
                text[row].trim_start_matches(strip)
            } else {
                &text[row]
            };
            Ok(Some(if end {
                text.trim_end_matches(strip)
            } else {
                text
            }))
        })
    })
}

fn pad(c: Call) -> Result<Expr> {
    let left = c.name == "lpad";
    c.or(2, " ")
        .taking(&[STRING, INT, STRING])?
        .returning(STRING, move |a| {
            let (text, length, padding) = (a.text(0), a.values::<i32>(1), a.text(2));
            a.texts(|row, out| {
                let kept = cut(&text[row], 1, length[row]);
                let missing = a.allow::<u8>("padding", length[row].into())? - kept.chars().count();
                out.push_str(if left { "" } else { kept });
                out.extend(padding[row].chars().cycle().take(missing));
                out.push_str(if left { kept } else { "" });
                Ok(true)
            })
        })
}

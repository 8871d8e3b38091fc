//! Finding and replacing literal text.

use datafusion::functions::unicode;

use super::{byte_offset, position};
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function("contains(str, part)", "Whether `part` occurs.", |c| {
        test(c, |text, part| text.contains(part))
    }),
    function("startswith(str, prefix)", "Whether it starts so.", |c| {
        test(c, |text, part| text.starts_with(part))
    }),
    function("endswith(str, suffix)", "Whether it ends so.", |c| {
        test(c, |text, part| text.ends_with(part))
    }),
    function(
        "locate|position(part, str[, from])",
        "The position of `part`, or 0; also `position(part IN str)`.",
        |c| {
            c.or(2, 1)
                .taking(&[STRING, STRING, INT])?
                .returning(INT, |a| {
                    let (part, text, from) = (a.text(0), a.text(1), a.values::<i32>(2));
                    a.numbers(|row| {
                        let Ok(skipped) = usize::try_from(i64::from(from[row]) - 1) else {
                            return Ok(Some(0));
                        };
                        let start = if part[row].is_empty() {
                            0
                        } else {
                            byte_offset(&text[row], skipped)
                        };
                        Ok(Some(
                            text[row][start..]
                                .find(&part[row])
                                .map_or(0, |offset| position(&text[row], start + offset)),
                        ))
                    })
                })
        },
    ),
    function("instr(str, part)", "The position of `part`, or 0.", |c| {
        c.other("locate", vec![c.arg(1), c.arg(0)])
    }),
    function(
        "find_in_set(str, list)",
        "The position in a comma-separated list, or 0.",
        |c| c.taking(&[STRING])?.library(unicode::find_in_set(), INT),
    ),
    function("replace(str, old[, new])", "Replaces every `old`.", |c| {
        c.or(2, "").taking(&[STRING])?.returning(STRING, |a| {
            let (text, old, new) = (a.text(0), a.text(1), a.text(2));
            a.texts(|row, out| {
                let (whole, old, new, mut copied) = (&text[row], &old[row], &new[row], 0);
                for offset in text.occurrences(row, old) {
                    out.push_str(&whole[copied..offset]);
                    if !new.is_empty() {
                        out.push_str(new);
                    }
                    copied = offset + old.len();
                }
                out.push_str(&whole[copied..]);
                Ok(true)
            })
        })
    }),
    function(
        "translate(str, from, to)",
        "Replaces each character of `from` by the one at its place in `to`, or drops it.",
        |c| c.taking(&[STRING])?.library(unicode::translate(), STRING),
    ),
    function(
        "substring_index(str, delimiter, count)",
        "The part before the `count`th delimiter; from the right if negative.",
        |c| {
            c.taking(&[STRING, STRING, BIGINT])?
                .library(unicode::substr_index(), STRING)
        },
    ),
    function(
        "split_part(str, delimiter, n)",
        "The `n`th part, from the end if negative; empty if there is none.",
        split_part,
    ),
    function(
        "mask(str[, upper, lower, digit, other])",
        "Hides letters and digits behind `X`, `x` and `n`, or the given characters; NULL keeps a class.",
        |c| {
            c.or(1, "X")
                .or(2, "x")
                .or(3, "n")
                .or(4, ScalarValue::Null)
                .taking(&[STRING])?
                .returning(STRING, |a| {
                    a.null_with(1);
                    let (text, masks) = (a.text(0), [1, 2, 3, 4].map(|at| a.text(at)));
                    a.texts(|row, out| {
                        out.extend(text[row].chars().map(|character| {
                            let class = [char::is_uppercase, char::is_lowercase, char::is_numeric]
                                .iter()
                                .position(|is| is(character));
                            masks[class.unwrap_or(3)]
                                .get(row)
                                .and_then(|mask| mask.chars().next())
                                .unwrap_or(character)
                        }));
                        Ok(true)
                    })
                })
        },
    ),
];

fn split_part(c: Call) -> Result<Expr> {
    c.taking(&[STRING, STRING, BIGINT])?.returning(STRING, |a| {
        let (text, delimiter, number) = (a.text(0), a.text(1), a.values::<i64>(2));
        a.slices(|row| {
            let (whole, delimiter) = (&text[row], &delimiter[row]);
            let skipped = match number[row] {
                0 => {
                    return Err(failure!(
                        "split_part has no part 0; count from 1, or from -1 for the last"
                    ));
                }
                number @ 1.. => number - 1,
                number => text.occurrences(row, delimiter).count() as i64 + 1 + number,
            };
            let mut ends = text.occurrences(row, delimiter);
            let start = match skipped {
                ..0 => None,
                0 => Some(0),
                _ => (ends.nth(skipped as usize - 1)).map(|end| end + delimiter.len()),
            };
            let part = start.map(|start| &whole[start..ends.next().unwrap_or(whole.len())]);
            Ok(Some(part.unwrap_or("")))
        })
    })
}

fn test(c: Call, holds: fn(&str, &str) -> bool) -> Result<Expr> {
    c.taking(&[STRING])?.returning(BOOLEAN, move |a| {
        let (text, part) = (a.text(0), a.text(1));
        a.booleans(|row| Ok(Some(holds(&text[row], &part[row]))))
    })
}

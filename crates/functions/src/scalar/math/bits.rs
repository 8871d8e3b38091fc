//! Integers as bits and as digits in other bases.

use std::fmt::Write;

use datafusion::logical_expr::{Operator, binary_expr};

use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function("__and(left, right)", "", |c| {
        bitwise(c.named("&"), Operator::BitwiseAnd)
    }),
    function("__or(left, right)", "", |c| {
        bitwise(c.named("|"), Operator::BitwiseOr)
    }),
    function("__xor(left, right)", "", |c| {
        bitwise(c.named("^"), Operator::BitwiseXor)
    }),
    function("__not(value)", "", |c| {
        bitwise(c.named("~").or(1, -1_i8), Operator::BitwiseXor)
    }),
    function("shiftleft(value, bits)", "`value << bits`.", |c| {
        shift(c, i32::wrapping_shl, i64::wrapping_shl)
    }),
    function(
        "shiftright(value, bits)",
        "`value >> bits`, keeping the sign.",
        |c| shift(c, i32::wrapping_shr, i64::wrapping_shr),
    ),
    function(
        "shiftrightunsigned(value, bits)",
        "Shifts right, filling with zeros.",
        |c| {
            shift(
                c,
                |value, bits| (value as u32).wrapping_shr(bits) as i32,
                |value, bits| (value as u64).wrapping_shr(bits) as i64,
            )
        },
    ),
    function(
        "bit_count(value)",
        "How many of its 64 bits are set.",
        |c| {
            let c = if c.types[0] == BOOLEAN {
                c.cast(0, &BIGINT)?
            } else {
                c.taking(&[BIGINT])?
            };
            c.returning(INT, |a| {
                let values = a.values::<i64>(0);
                a.numbers(|row| Ok(Some(values[row].count_ones() as i32)))
            })
        },
    ),
    function(
        "bit_get|getbit(value, position)",
        "The bit at a position, from 0 at the right.",
        |c| {
            let width = c.types[0].primitive_width().unwrap_or(8) as i32 * 8;
            c.taking(&[BIGINT, INT])?
                .returning(DataType::Int8, move |a| {
                    let (values, positions) = (a.values::<i64>(0), a.values::<i32>(1));
                    a.numbers(|row| match positions[row] {
                        position if (0..width.min(64)).contains(&position) => {
                            Ok(Some((values[row] >> position & 1) as i8))
                        }
                        position => Err(failure!(
                            "bit_get: position {position} is outside 0 to {}",
                            width - 1
                        )),
                    })
                })
        },
    ),
    function("bin(value)", "The binary digits.", |c| {
        c.taking(&[BIGINT])?.returning(STRING, |a| {
            let values = a.values::<i64>(0);
            a.texts(|row, out| Ok(write!(out, "{:b}", values[row]).is_ok()))
        })
    }),
    function(
        "conv(digits, from_base, to_base)",
        "Rewrites 64 bits in another base; a negative `to_base` reads them as signed.",
        |c| {
            c.taking(&[STRING, INT])?.returning(STRING, |a| {
                let (digits, from, to) = (a.text(0), a.values::<i32>(1), a.values::<i32>(2));
                a.texts(|row, out| convert_base(digits[row].trim(), from[row] as u32, to[row], out))
            })
        },
    ),
];

fn bitwise(c: Call, operator: Operator) -> Result<Expr> {
    let c = c.unify_all()?;
    if !c.types[0].is_integer() {
        return c.mismatch(0, "an integer");
    }
    Ok(binary_expr(c.arg(0), operator, c.arg(1)))
}

fn shift(c: Call, narrow: fn(i32, u32) -> i32, wide: fn(i64, u32) -> i64) -> Result<Expr> {
    let returns = if c.types[0] == BIGINT { BIGINT } else { INT };
    c.taking(&[returns.clone(), INT])?
        .returning(returns, move |a| {
            let bits = a.values::<u32>(1);
            if a.returns == INT {
                let values = a.values::<i32>(0);
                return a.numbers(|row| Ok(Some(narrow(values[row], bits[row]))));
            }
            let values = a.values::<i64>(0);
            a.numbers(|row| Ok(Some(wide(values[row], bits[row]))))
        })
}

fn convert_base(text: &str, from: u32, to: i32, out: &mut String) -> Result<bool> {
    let base = to.unsigned_abs();
    if text.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&base) {
        return Ok(false);
    }
    let mut digits = text
        .strip_prefix('-')
        .unwrap_or(text)
        .chars()
        .map_while(|digit| digit.to_digit(from));
    let value = digits.try_fold(0_u64, |value, digit| {
        value.checked_mul(from.into())?.checked_add(digit.into())
    });
    let mut value =
        value.ok_or_else(|| failure!("conv: '{}' does not fit in 64 bits", excerpt(text)))?;
    if text.starts_with('-') {
        value = value.wrapping_neg();
    }
    if to < 0 && (value as i64) < 0 {
        out.push('-');
        value = value.wrapping_neg();
    }
    let start = out.len();
    while value > 0 || out.len() == start {
        out.insert(
            start,
            char::from_digit((value % u64::from(base)) as u32, base)
                .unwrap_or('0')
                .to_ascii_uppercase(),
        );
        value /= u64::from(base);
    }
    Ok(true)
}

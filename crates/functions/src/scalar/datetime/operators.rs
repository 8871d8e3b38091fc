//! `+ - * /` on dates, timestamps and intervals.

use arrow::datatypes::IntervalMonthDayNano;
use rillway_text::{MICROS_PER_DAY, Zone};

use super::{add_interval, on_wall_clock};
use crate::scalar::math::arithmetic::{Checked, Operation, apply, mismatch};
use crate::scalar::prelude::*;

/// The kernel of `date - date`.
pub const DAYS_BETWEEN: &str = "days_between";

pub fn operate(c: Call, checked: Checked) -> Result<Expr> {
    use Operation::*;
    let (left, right) = (c.types[0].clone(), c.types[1].clone());
    let swapped = || operate(c.on(vec![c.arg(1), c.arg(0)])?, checked);
    let textual = |kind: &DataType| matches!(kind, DataType::Utf8 | DataType::Null);
    match checked.operation {
        Add if is_datetime(&right) && !is_datetime(&left) => swapped(),
        Add if is_interval(&left) && right == STRING => swapped(),
        Add | Subtract if left == DATE && right.is_integer() => c.other(
            if checked.operation == Add {
                "date_add"
            } else {
                "date_sub"
            },
            c.args.clone(),
        ),
        Add if is_datetime(&left) && right.is_null() => Ok(lit(ScalarValue::try_from(&left)?)),
        Add | Subtract if (is_datetime(&left) || left == STRING) && is_interval(&right) => {
            shift(c, checked)
        }
        Subtract
            if [&left, &right]
                .into_iter()
                .all(|kind| is_datetime(kind) || textual(kind)) =>
        {
            difference(c.unify_all()?, checked)
        }
        Add | Subtract if left == right || left.is_null() || right.is_null() => {
            let c = c.unify_all()?;
            let returns = c.types[0].clone();
            let run = match returns {
                DAY_TIME => apply::<i64>,
                YEAR_MONTH => apply::<i32>,
                CALENDAR => apply::<IntervalMonthDayNano>,
                _ => return mismatch(&c, checked.operation),
            };
            c.returning(returns, move |a| run(a, checked))
        }
        Multiply if is_interval(&right) && !is_interval(&left) => swapped(),
        Multiply | Divide
            if matches!(left, DAY_TIME | YEAR_MONTH) && converts_implicitly(&right, &DOUBLE) =>
        {
            scale(c, checked)
        }
        _ => mismatch(&c, checked.operation),
    }
}

fn shift(c: Call, checked: Checked) -> Result<Expr> {
    let fixed = match c.args[1].as_literal() {
        Some(ScalarValue::DurationMicrosecond(Some(micros))) => Some(*micros),
        _ => None,
    };
    let whole_days =
        c.types[1] != DAY_TIME || fixed.is_some_and(|micros| micros % MICROS_PER_DAY == 0);
    let keeps_type = c.types[0] == STRING || (c.types[0] == DATE && whole_days);
    let (given, interval) = (c.types[0].clone(), c.types[1].clone());
    let (c, zone) = on_wall_clock(c, 0)?;
    let sign = if checked.operation == Operation::Add {
        1
    } else {
        -1
    };
    // The planner finds time bounds in the plain operator, so it stands wherever days cannot vary.
    let moved = if fixed
        .is_some_and(|micros| zone == Zone::UTC || micros.unsigned_abs() < MICROS_PER_DAY as u64)
    {
        if sign == 1 {
            c.arg(0) + c.arg(1)
        } else {
            c.arg(0) - c.arg(1)
        }
    } else {
        c.clone().returning(c.types[0].clone(), move |a| {
            let instants = a.values::<i64>(0);
            let add = |row: usize, months: i32, days: i64, micros: i64| {
                add_interval(
                    instants[row],
                    zone,
                    sign * i64::from(months),
                    sign * days,
                    sign * micros,
                )
            };
            match interval {
                DAY_TIME => {
                    let spans = a.values::<i64>(1);
                    checked.numbers(a, |row| {
                        add(
                            row,
                            0,
                            spans[row] / MICROS_PER_DAY,
                            spans[row] % MICROS_PER_DAY,
                        )
                    })
                }
                YEAR_MONTH => {
                    let spans = a.values::<i32>(1);
                    checked.numbers(a, |row| add(row, spans[row], 0, 0))
                }
                _ => {
                    let spans = a.values::<IntervalMonthDayNano>(1);
                    checked.numbers(a, |row| {
                        add(
                            row,
                            spans[row].months,
                            spans[row].days.into(),
                            spans[row].nanoseconds / 1000,
                        )
                    })
                }
            }
        })?
    };
    if keeps_type {
        Ok(c.on(vec![moved])?.cast(0, &given)?.arg(0))
    } else {
        Ok(moved)
    }
}

fn difference(c: Call, checked: Checked) -> Result<Expr> {
    if c.types[0] == DATE {
        return c.named(DAYS_BETWEEN).returning(DAY_TIME, move |a| {
            let (end, start) = (a.values::<i32>(0), a.values::<i32>(1));
            checked.numbers(a, |row| {
                (i64::from(end[row]) - i64::from(start[row])).checked_mul(MICROS_PER_DAY)
            })
        });
    }
    match on_wall_clock(c, 0)? {
        (c, Zone::UTC) => Ok(c.arg(0) - c.arg(1)),
        (c, zone) => c.returning(DAY_TIME, move |a| {
            let (end, start) = (a.values::<i64>(0), a.values::<i64>(1));
            checked.numbers(a, |row| {
                zone.to_local(end[row])
                    .checked_sub(zone.to_local(start[row]))
            })
        }),
    }
}

fn scale(c: Call, checked: Checked) -> Result<Expr> {
    let returns = c.types[0].clone();
    c.coerce(1, &DOUBLE)?.returning(returns, move |a| {
        let factors = a.values::<f64>(1);
        let scaled = |span: i64, factor: f64| match checked.operation {
            Operation::Multiply if factor == factor as i64 as f64 => {
                span.checked_mul(factor as i64)
            }
            Operation::Multiply => whole(span as f64 * factor),
            _ => whole(span as f64 / factor),
        };
        if a.returns == DAY_TIME {
            let spans = a.values::<i64>(0);
            return checked.numbers(a, |row| scaled(spans[row], factors[row]));
        }
        let spans = a.values::<i32>(0);
        checked.numbers(a, |row| {
            i32::try_from(scaled(spans[row].into(), factors[row])?).ok()
        })
    })
}

fn whole(value: f64) -> Option<i64> {
    (value.abs() < i64::MAX as f64).then(|| value.round() as i64)
}

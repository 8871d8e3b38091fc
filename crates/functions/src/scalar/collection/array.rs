//! Building and rearranging arrays.

use arrow::array::Int64Array;
use arrow::compute::cast;
use rand::seq::SliceRandom;
use rillway_text::MICROS_PER_DAY;

use super::lists::*;
use crate::bind::Kernel;
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function(
        "array([value, ...])",
        "An array of the values, in their common type.",
        |c| {
            if c.len() == 0 {
                return Ok(lit(ScalarValue::List(ScalarValue::new_list_nullable(
                    &[],
                    &DataType::Null,
                ))));
            }
            let c = c.unify_all()?;
            let returns = array_of(c.types[0].clone());
            c.returning(returns, |a| join_rows(a, 0, 0))
        },
    ),
    function(
        "array_append(array, value)",
        "With the value at the end.",
        |c| {
            let (c, returns) = with_element(c, 1)?;
            c.returning(returns, |a| join_rows(a, 1, 1))
        },
    ),
    function(
        "array_prepend(array, value)",
        "With the value at the start.",
        |c| c.other("array_insert", vec![c.arg(0), lit(1), c.arg(1)]),
    ),
    function(
        "array_insert(array, position, value)",
        "With the value at a position, from 1 or from the end; gaps are NULL.",
        insert,
    ),
    function(
        "array_repeat(value, count)",
        "The value that many times.",
        |c| {
            let returns = array_of(c.types[0].clone());
            c.on(vec![c.arg(1), c.arg(0)])?
                .coerce(0, &INT)?
                .returning(returns, |a| {
                    a.null_with(1);
                    let (counts, (values, place)) = (a.values::<i32>(0), a.column(1));
                    pick_range(a, values, |row| {
                        Ok(std::iter::repeat_n(
                            Some(place(row)),
                            a.allow::<usize>("array_repeat", counts[row].into())?,
                        ))
                    })
                })
        },
    ),
    function(
        "sequence(start, stop[, step])",
        "The integers, dates or timestamps from `start` through `stop`.",
        sequence,
    ),
    function(
        "slice(array, start, length)",
        "The elements from a position, which counts from the end if negative.",
        |c| {
            let returns = array_of(c.element(0)?);
            c.taking(&[returns.clone(), INT])?.returning(returns, |a| {
                let (list, starts, lengths) = (a.list(0)?, a.values::<i32>(1), a.values::<i32>(2));
                pick_range(a, list.values(), |row| {
                    let (items, start) = (items(&list, row), starts[row]);
                    if start == 0 || lengths[row] < 0 {
                        return Err(failure!(
                            "slice needs a start other than 0, and a length that is not negative"
                        ));
                    }
                    let skipped = if start > 0 {
                        Some(start as usize - 1)
                    } else {
                        items.len().checked_sub(start.unsigned_abs() as usize)
                    };
                    Ok(items
                        .skip(skipped.unwrap_or(usize::MAX))
                        .take(lengths[row] as usize)
                        .map(Some))
                })
            })
        },
    ),
    function("flatten(arrays)", "Joins an array of arrays.", |c| {
        let returns @ DataType::List(_) = c.element(0)? else {
            return c.mismatch(0, "an ARRAY of ARRAY");
        };
        c.returning(returns, |a| {
            let outer = a.list(0)?;
            let inner = outer.values().as_list::<i32>();
            pick(a, inner.values(), |row, picks| {
                let whole = items(&outer, row).all(|part| inner.is_valid(part));
                picks.extend(
                    items(&outer, row)
                        .filter(|_| whole)
                        .flat_map(|part| items(inner, part))
                        .map(Some),
                );
                Ok(whole)
            })
        })
    }),
    function("array_compact(array)", "Without its NULLs.", |c| {
        let returns = array_of(c.element(0)?);
        c.returning(returns, |a| {
            let list = a.list(0)?;
            let present = presence(list.values());
            pick_range(a, list.values(), |row| {
                Ok(items(&list, row).filter(|&at| present(at)).map(Some))
            })
        })
    }),
    function("shuffle(array)", "In random order.", |c| {
        let run = |a: &mut Args| {
            let (list, mut source) = (a.list(0)?, rand::rng());
            pick(a, list.values(), |row, picks| {
                let start = picks.len();
                picks.extend(items(&list, row).map(Some));
                picks[start..].shuffle(&mut source);
                Ok(true)
            })
        };
        Ok(
            Kernel::new(c.name, array_of(c.element(0)?), c.timezone, Box::new(run))
                .volatile()
                .call(c.args),
        )
    }),
    function(
        "array_join(array, separator[, null_text])",
        "Joins the elements, skipping NULLs unless they have a text.",
        |c| {
            let null_with = c.len();
            c.or(2, ScalarValue::Null)
                .taking(&[array_of(STRING), STRING])?
                .returning(STRING, move |a| {
                    a.null_with(null_with);
                    let (list, separator, null_text) = (a.list(0)?, a.text(1), a.text(2));
                    let strings = list.values().as_string::<i32>();
                    a.texts(|row, out| {
                        let text = |at| {
                            if strings.is_valid(at) {
                                Some(strings.value(at))
                            } else {
                                null_text.get(row)
                            }
                        };
                        for (count, part) in items(&list, row).filter_map(text).enumerate() {
                            out.extend([if count == 0 { "" } else { &separator[row] }, part]);
                        }
                        Ok(true)
                    })
                })
        },
    ),
    function(
        "arrays_zip(array, ...)",
        "Structs of the elements at each position; short arrays are padded with NULL.",
        |c| {
            c.other(
                "__zip",
                (0..c.len())
                    .map(|at| lit(at.to_string()))
                    .chain(c.args.clone())
                    .collect(),
            )
        },
    ),
    function("__zip(name, array, ...)", "", |c| {
        let arrays = c.on(c.args[c.len() / 2..].to_vec())?.named("arrays_zip");
        let fields = (0..arrays.len()).map(|at| Ok((c.literal_text(at)?, arrays.element(at)?)));
        let element = struct_of(fields.collect::<Result<Vec<_>>>()?);
        arrays.returning(array_of(element.clone()), move |a| {
            let (offsets, nulls, columns) = side_by_side(a)?;
            assemble(
                &a.returns,
                offsets,
                structure(&element, columns, None)?,
                nulls,
            )
        })
    }),
];

pub type Columns = (
    arrow::buffer::OffsetBuffer<i32>,
    Option<arrow::buffer::NullBuffer>,
    Vec<ArrayRef>,
);

/// The elements of every argument, each row padded to its longest array.
pub fn side_by_side(a: &Args) -> Result<Columns> {
    let lists = (0..a.len())
        .map(|at| a.list(at))
        .collect::<Result<Vec<_>>>()?;
    let mut picks = vec![Picks::new(); lists.len()];
    let (offsets, nulls) = a.ranges(|row| {
        let longest = lists
            .iter()
            .map(|list| items(list, row).len())
            .max()
            .unwrap_or(0);
        for (list, picks) in lists.iter().zip(&mut picks) {
            picks.extend(
                items(list, row)
                    .map(Some)
                    .chain(std::iter::repeat(None))
                    .take(longest),
            );
        }
        Ok((true, picks[0].len()))
    })?;
    Ok((
        offsets,
        nulls,
        lists
            .iter()
            .zip(picks)
            .map(|(list, picks)| gather(list.values(), picks))
            .collect::<Result<_>>()?,
    ))
}

/// Brings the elements of argument 0 and the argument `at` to one type, and gives the array's.
pub fn with_element(c: Call, at: usize) -> Result<(Call, DataType)> {
    let element = c.common_type([&c.element(0)?, &c.types[at]])?;
    let array = array_of(element.clone());
    Ok((c.cast(0, &array)?.cast(at, &element)?, array))
}

/// Everything in each row of the arguments, of which the first `lists` are collections.
pub fn join_rows(a: &mut Args, lists: usize, null_with: usize) -> Result<ArrayRef> {
    a.null_with(null_with);
    let pool = Pool::new(a, lists)?;
    pick_range(a, &pool.values, |row| Ok(pool.row(row).map(Some)))
}

pub fn concatenate(c: Call) -> Result<Expr> {
    let c = c.unify_all()?;
    let (returns, count) = (c.types[0].clone(), c.len());
    c.returning(returns, move |a| join_rows(a, count, count))
}

pub fn reverse(c: Call) -> Result<Expr> {
    let returns = c.types[0].clone();
    c.returning(returns, |a| {
        let list = a.list(0)?;
        pick_range(a, list.values(), |row| {
            Ok(items(&list, row).rev().map(Some))
        })
    })
}

fn insert(c: Call) -> Result<Expr> {
    let (c, returns) = with_element(c.coerce(1, &INT)?, 2)?;
    c.returning(returns, |a| {
        a.null_with(2);
        let (pool, positions) = (
            Pool::of(vec![a.array(0)?, a.array(2)?], 1)?,
            a.values::<i32>(1),
        );
        pick_range(a, &pool.values, |row| {
            let (items, size) = (pool.items(0, row), pool.items(0, row).len() as i128);
            let place = match i128::from(positions[row]) {
                0 => {
                    return Err(failure!(
                        "array_insert counts from 1, so there is no position 0"
                    ));
                }
                position if position > 0 => position - 1,
                position => size + position + 1,
            };
            let gap = |length| {
                a.allow::<usize>("array_insert", length)
                    .map(|length| std::iter::repeat_n(None, length))
            };
            let split = items.start + place.clamp(0, size) as usize;
            let before = (items.start..split).map(Some).chain(gap(place - size)?);
            Ok(before
                .chain(pool.items(1, row).map(Some))
                .chain(gap(-place)?)
                .chain((split..items.end).map(Some)))
        })
    })
}

fn sequence(c: Call) -> Result<Expr> {
    let c = if c.types[0].is_integer() {
        c.unify_all()?
    } else {
        c.unify(0..2)?
    };
    let (element, step) = (c.types[0].clone(), c.types.get(2).cloned());
    // Each value is counted as an integer: of days for a date, and of microseconds for a timestamp.
    let (stored, default_step, step_unit) = match (&element, &step) {
        (kind, _) if kind.is_integer() => (kind.clone(), 1, 1),
        (&DATE, None | Some(DAY_TIME)) => (INT, 1, MICROS_PER_DAY),
        (DataType::Timestamp(..), None | Some(DAY_TIME)) => (BIGINT, MICROS_PER_DAY, 1),
        (kind, Some(YEAR_MONTH)) if is_datetime(kind) => return monthly_sequence(c),
        _ => refuse!(
            "sequence needs integers, or dates or timestamps and an interval, but has {}",
            type_names(&c.types)
        ),
    };
    c.returning(array_of(element.clone()), move |a| {
        let whole = |at| -> Result<ArrayRef> { Ok(cast(&a.array(at)?, &BIGINT)?) };
        let bounds = Args::new(
            (0..a.len()).map(whole).collect::<Result<_>>()?,
            a.rows,
            BIGINT,
        );
        let (starts, stops, steps) = (
            bounds.values::<i64>(0),
            bounds.values::<i64>(1),
            (a.len() == 3).then(|| bounds.values::<i64>(2)),
        );
        let mut values = Vec::new();
        let (offsets, nulls) = a.ranges(|row| {
            let (start, distance) = (
                i128::from(starts[row]),
                i128::from(stops[row]) - i128::from(starts[row]),
            );
            let step = i128::from(steps.as_ref().map_or(
                if distance < 0 {
                    -default_step
                } else {
                    default_step
                },
                |steps| steps[row] / step_unit,
            ));
            if distance != 0 && distance.signum() != step.signum() {
                return Err(failure!(
                    "sequence cannot get from its start to its stop with this step"
                ));
            }
            let count = a.allow::<i64>("sequence", distance.checked_div(step).unwrap_or(0) + 1)?;
            values.extend((0..count).map(|index| (start + index as i128 * step) as i64));
            Ok((true, values.len()))
        })?;
        let values = Int64Array::from(values);
        assemble(
            &a.returns,
            offsets,
            cast(&cast(&values, &stored)?, &element)?,
            nulls,
        )
    })
}

fn monthly_sequence(c: Call) -> Result<Expr> {
    let (returns, zone) = (array_of(c.types[0].clone()), c.zone());
    let instants = c
        .clone()
        .cast(0, &timestamp())?
        .cast(1, &timestamp())?
        .named("monthly_sequence")
        .returning(array_of(timestamp()), move |a| {
            let (starts, stops, steps, mut values) = (
                a.values::<i64>(0),
                a.values::<i64>(1),
                a.values::<i32>(2),
                Vec::new(),
            );
            let (offsets, nulls) = a.ranges(|row| {
                let (start, stop, step) = (starts[row], stops[row], i64::from(steps[row]));
                if step == 0 || (start != stop && (start < stop) != (step > 0)) {
                    return Err(failure!(
                        "sequence cannot get from its start to its stop with this step"
                    ));
                }
                let all = (0..).map_while(|index| {
                    crate::scalar::datetime::add_interval(start, zone, index * step, 0, 0)
                });
                values.extend(all.take_while(|&at| if step > 0 { at <= stop } else { at >= stop }));
                Ok((true, values.len()))
            })?;
            assemble(
                &a.returns,
                offsets,
                cast(&Int64Array::from(values), &timestamp())?,
                nulls,
            )
        })?;
    Ok(c.on(vec![instants])?.cast(0, &returns)?.arg(0))
}

//! Maps. Their keys are never NULL and never repeat.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayBuilder, StringBuilder, StructArray, new_empty_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Field;

use super::array::{join_rows, side_by_side};
use super::lists::*;
use crate::cast::cast_array;
use crate::scalar::prelude::*;
use crate::scalar::string::java_regex::JavaRegex;

pub const FUNCTIONS: &[Function] = &[
    function("map|__map([key, value, ...])", "A map of the pairs.", |c| {
        if c.len() % 2 == 1 {
            refuse!("map needs a value after each key");
        }
        if c.len() == 0 {
            let (kind, none) = (
                map_of(DataType::Null, DataType::Null),
                new_empty_array(&DataType::Null),
            );
            let empty = build(&kind, OffsetBuffer::new_zeroed(1), none.clone(), none, None)?;
            return Ok(lit(ScalarValue::try_from_array(&empty, 0)?));
        }
        let every_other = |first| {
            c.other(
                "array",
                c.args.iter().skip(first).step_by(2).cloned().collect(),
            )
        };
        c.other("map_from_arrays", vec![every_other(0)?, every_other(1)?])
    }),
    function(
        "map_from_arrays(keys, values)",
        "A map of two arrays of one length.",
        |c| {
            let returns = map_of(c.element(0)?, c.element(1)?);
            c.returning(returns, |a| {
                let (keys, values) = (a.list(0)?, a.list(1)?);
                if (0..a.rows).any(|row| {
                    a.is_valid(row) && keys.value_length(row) != values.value_length(row)
                }) {
                    return Err(failure!("map_from_arrays needs as many values as keys"));
                }
                let (offsets, nulls, columns) = side_by_side(a)?;
                build(
                    &a.returns,
                    offsets,
                    columns[0].clone(),
                    columns[1].clone(),
                    nulls,
                )
            })
        },
    ),
    function(
        "map_from_entries(pairs)",
        "A map of an array of two-field structs.",
        |c| {
            let returns = match c.element(0)? {
                DataType::Struct(pair) if pair.len() == 2 => {
                    map_of(pair[0].data_type().clone(), pair[1].data_type().clone())
                }
                _ => return c.mismatch(0, "an ARRAY of STRUCT with two fields"),
            };
            c.returning(returns, |a| {
                let list = a.list(0)?;
                distinct_keys(pick(a, list.values(), |row, picks| {
                    let whole = items(&list, row).all(|at| list.values().is_valid(at));
                    picks.extend(items(&list, row).filter(|_| whole).map(Some));
                    Ok(whole)
                })?)
            })
        },
    ),
    function(
        "map_concat(map, ...)",
        "The entries of all the maps.",
        |c| {
            let c = c.unify_all()?;
            let (count, (key, value)) = (c.len(), c.entry(0)?);
            c.returning(map_of(key, value), move |a| {
                distinct_keys(join_rows(a, count, count)?)
            })
        },
    ),
    function("map_keys(map)", "The keys, as an array.", |c| part(c, 0)),
    function("map_values(map)", "The values, as an array.", |c| {
        part(c, 1)
    }),
    function(
        "map_entries(map)",
        "An array of structs with `key` and `value`.",
        |c| {
            let (key, value) = c.entry(0)?;
            let entry = struct_of([("key", key), ("value", value)]);
            c.returning(array_of(entry.clone()), move |a| {
                let list = as_list(&a.array(0)?);
                let pairs = structure(&entry, list.values().as_struct().columns().to_vec(), None)?;
                assemble(&a.returns, list.offsets().clone(), pairs, a.nulls())
            })
        },
    ),
    function(
        "map_contains_key(map, key)",
        "Whether it has the key.",
        |c| {
            c.other(
                "array_contains",
                vec![c.other("map_keys", vec![c.arg(0)])?, c.arg(1)],
            )
        },
    ),
    function(
        "str_to_map(str[, between_pairs, within_pair])",
        "Splits text by two regular expressions, `,` and `:` by default.",
        str_to_map,
    ),
];

fn part(c: Call, side: usize) -> Result<Expr> {
    let returns = array_of(<[_; 2]>::from(c.entry(0)?)[side].clone());
    c.returning(returns, move |a| {
        let list = as_list(&a.array(0)?);
        assemble(
            &a.returns,
            list.offsets().clone(),
            list.values().as_struct().column(side).clone(),
            a.nulls(),
        )
    })
}

pub fn build(
    kind: &DataType,
    offsets: OffsetBuffer<i32>,
    keys: ArrayRef,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let pairs = [keys, values].map(|column| {
        (
            Arc::new(Field::new("", column.data_type().clone(), true)),
            column,
        )
    });
    distinct_keys(assemble(
        kind,
        offsets,
        Arc::new(StructArray::from(pairs.to_vec())),
        nulls,
    )?)
}

fn distinct_keys(map: ArrayRef) -> Result<ArrayRef> {
    let (list, keys) = (as_list(&map), map.as_map().keys());
    let (encoded, mut seen) = (sort_keys(keys)?, HashSet::new());
    for row in 0..list.len() {
        seen.clear();
        if let Some(repeated) = items(&list, row).find(|&at| !seen.insert(encoded.row(at))) {
            let key = cast_array(&keys.slice(repeated, 1), &STRING, chrono_tz::UTC)?;
            return Err(failure!(
                "the key {} appears twice in one map",
                excerpt(key.as_string::<i32>().value(0))
            ));
        }
    }
    Ok(map.clone())
}

fn str_to_map(c: Call) -> Result<Expr> {
    let c = c.or(1, ",").or(2, ":").taking(&[STRING])?;
    let (between, within) = (
        Compiled::new(&c, 1, JavaRegex::new)?,
        Compiled::new(&c, 2, JavaRegex::new)?,
    );
    c.returning(map_of(STRING, STRING), move |a| {
        let (text, mut between, mut within) = (a.text(0), between.rows(a), within.rows(a));
        let (mut keys, mut values, mut pairs) =
            (StringBuilder::new(), StringBuilder::new(), Vec::new());
        let (offsets, nulls) = a.ranges(|row| {
            between
                .get_mut(row)?
                .split(&text[row], -1, |pair| pairs.push(pair))?;
            for pair in pairs.drain(..) {
                let (mut sides, mut count) = ([None; 2], 0);
                within.get_mut(row)?.split(pair, 2, |side| {
                    (sides[count], count) = (Some(side), count + 1)
                })?;
                keys.append_option(sides[0]);
                values.append_option(sides[1]);
            }
            Ok((true, keys.len()))
        })?;
        build(
            &a.returns,
            offsets,
            Arc::new(keys.finish()),
            Arc::new(values.finish()),
            nulls,
        )
    })
}

//! What each function does with its lambdas.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, ListArray, UInt64Array};
use arrow::compute::{interleave, take};
use arrow::datatypes::Int32Type;

use super::{Definition, Lambda, indexes, owners};
use crate::cast::cast_array;
use crate::scalar::collection::array::side_by_side;
use crate::scalar::collection::lists::*;
use crate::scalar::collection::map;
use crate::scalar::prelude::*;
use crate::usage::Usage;

pub const DEFINITIONS: &[Definition] = &[
    Definition {
        usage: Usage("transform(array, (x[, i]) -> value)"),
        about: "The lambda's value for each element; `i` counts from 0.",
        values: 1,
        parameters: element_and_index,
        returns: |types| Some(array_of(types[1].clone())),
        run: |a, lambdas| {
            let (list, results) = each(a, &lambdas[0])?;
            assemble(&a.returns, list.offsets().clone(), results, a.nulls())
        },
    },
    Definition {
        usage: Usage("filter(array, (x[, i]) -> condition)"),
        about: "The elements for which the condition is true.",
        values: 1,
        parameters: element_and_index,
        returns: |types| is_condition(&types[1]).then(|| types[0].clone()),
        run: filter,
    },
    Definition {
        usage: Usage("exists(array, x -> condition)"),
        about: "The conditions joined by `OR`.",
        values: 1,
        parameters: element_and_index,
        returns: |types| is_condition(&types[1]).then_some(BOOLEAN),
        run: |a, lambdas| quantify(a, &lambdas[0], true),
    },
    Definition {
        usage: Usage("forall(array, x -> condition)"),
        about: "The conditions joined by `AND`.",
        values: 1,
        parameters: element_and_index,
        returns: |types| is_condition(&types[1]).then_some(BOOLEAN),
        run: |a, lambdas| quantify(a, &lambdas[0], false),
    },
    Definition {
        usage: Usage("aggregate|reduce(array, start, (acc, x) -> value[, acc -> result])"),
        about: "Folds the elements into a value of the type of `start`.",
        values: 2,
        parameters: |types| {
            Some(vec![
                vec![types[1].clone(), element(&types[0])?],
                vec![types[1].clone()],
            ])
        },
        returns: |types| {
            let keeps_type = common_type(&types[1], &types[2])
                .is_some_and(|common| type_name(&common) == type_name(&types[1]));
            keeps_type.then(|| types.get(3).unwrap_or(&types[1]).clone())
        },
        run: fold,
    },
    Definition {
        usage: Usage("array_sort|__sort_by(array, (left, right) -> order)"),
        about: "Sorted by a lambda that is negative when `left` comes first.",
        values: 1,
        parameters: |types| Some(vec![vec![element(&types[0])?; 2]]),
        returns: |types| (types[1] == INT).then(|| types[0].clone()),
        run: sort,
    },
    Definition {
        usage: Usage("zip_with(left, right, (x, y) -> value)"),
        about: "The lambda's value at each position; the shorter array is padded with NULL.",
        values: 2,
        parameters: |types| Some(vec![vec![element(&types[0])?, element(&types[1])?]]),
        returns: |types| Some(array_of(types[2].clone())),
        run: |a, lambdas| {
            let (offsets, nulls, columns) = side_by_side(a)?;
            let rows = offsets
                .lengths()
                .enumerate()
                .flat_map(|(row, length)| std::iter::repeat_n(row as u64, length));
            let results = lambdas[0].apply(&columns, &UInt64Array::from_iter_values(rows))?;
            assemble(&a.returns, offsets, results, nulls)
        },
    },
    Definition {
        usage: Usage("map_filter(map, (k, v) -> condition)"),
        about: "The entries for which the condition is true.",
        values: 1,
        parameters: key_and_value_of,
        returns: |types| is_condition(&types[1]).then(|| types[0].clone()),
        run: filter,
    },
    Definition {
        usage: Usage("transform_keys(map, (k, v) -> key)"),
        about: "The map with new keys.",
        values: 1,
        parameters: key_and_value_of,
        returns: |types| Some(map_of(types[1].clone(), entry(&types[0])?.1)),
        run: |a, lambdas| {
            let (list, keys) = each(a, &lambdas[0])?;
            map::build(
                &a.returns,
                list.offsets().clone(),
                keys,
                list.values().as_struct().column(1).clone(),
                a.nulls(),
            )
        },
    },
    Definition {
        usage: Usage("transform_values(map, (k, v) -> value)"),
        about: "The map with new values.",
        values: 1,
        parameters: key_and_value_of,
        returns: |types| Some(map_of(entry(&types[0])?.0, types[1].clone())),
        run: |a, lambdas| {
            let (list, values) = each(a, &lambdas[0])?;
            map::build(
                &a.returns,
                list.offsets().clone(),
                list.values().as_struct().column(0).clone(),
                values,
                a.nulls(),
            )
        },
    },
    Definition {
        usage: Usage("map_zip_with(left, right, (k, v1, v2) -> value)"),
        about: "The lambda's value for each key of either map.",
        values: 2,
        parameters: |types| {
            let (left, right) = (entry(&types[0])?, entry(&types[1])?);
            (left.0 == right.0).then(|| vec![vec![left.0, left.1, right.1]])
        },
        returns: |types| Some(map_of(entry(&types[0])?.0, types[2].clone())),
        run: zip_maps,
    },
];

fn element(kind: &DataType) -> Option<DataType> {
    let DataType::List(element) = kind else {
        return None;
    };
    Some(element.data_type().clone())
}

fn entry(kind: &DataType) -> Option<(DataType, DataType)> {
    let DataType::Map(entries, _) = kind else {
        return None;
    };
    let (key, value) = key_and_value(entries);
    Some((key.clone(), value.clone()))
}

fn element_and_index(types: &[DataType]) -> Option<Vec<Vec<DataType>>> {
    Some(vec![vec![element(&types[0])?, INT]])
}

fn key_and_value_of(types: &[DataType]) -> Option<Vec<Vec<DataType>>> {
    entry(&types[0]).map(|(key, value)| vec![vec![key, value]])
}

fn is_condition(kind: &DataType) -> bool {
    matches!(kind, DataType::Boolean | DataType::Null)
}

/// The first argument as a compact list, and the lambda's result for each element or entry.
fn each(a: &Args, lambda: &Lambda) -> Result<(ListArray, ArrayRef)> {
    let collection = a.array(0)?;
    let list = compact(&as_list(&collection))?;
    let parameters = match collection.data_type() {
        DataType::Map(..) => list.values().as_struct().columns().to_vec(),
        _ => vec![list.values().clone(), Arc::new(indexes(&list))],
    };
    let results = lambda.apply(&parameters, &owners(&list))?;
    Ok((list, results))
}

fn conditions(a: &Args, lambda: &Lambda) -> Result<(ListArray, BooleanArray)> {
    let (list, results) = each(a, lambda)?;
    Ok((
        list,
        arrow::compute::cast(&results, &BOOLEAN)?
            .as_boolean()
            .clone(),
    ))
}

fn filter(a: &mut Args, lambdas: &[Lambda]) -> Result<ArrayRef> {
    let (list, kept) = conditions(a, &lambdas[0])?;
    pick_range(a, list.values(), |row| {
        Ok(items(&list, row)
            .filter(|&at| kept.is_valid(at) && kept.value(at))
            .map(Some))
    })
}

/// One condition that is `decisive` settles the answer. Short of that, one NULL makes it NULL.
fn quantify(a: &Args, lambda: &Lambda, decisive: bool) -> Result<ArrayRef> {
    let (list, holds) = conditions(a, lambda)?;
    a.booleans(|row| {
        let settled = items(&list, row).any(|at| holds.is_valid(at) && holds.value(at) == decisive);
        Ok((settled || items(&list, row).all(|at| holds.is_valid(at)))
            .then_some(settled == decisive))
    })
}

/// Takes the first elements of all rows together, then the second ones, and so on.
fn fold(a: &mut Args, lambdas: &[Lambda]) -> Result<ArrayRef> {
    a.null_with(1);
    let list = a.list(0)?;
    let mut rounds = vec![a.array(1)?];
    let mut latest: Vec<_> = (0..a.rows).map(|row| (0, row)).collect();
    let valid = || (0..a.rows).filter(|&row| a.is_valid(row));
    let states = |rounds: &[ArrayRef], latest: &[(usize, usize)], rows: &[usize]| {
        let sources: Vec<_> = rounds.iter().map(AsRef::as_ref).collect();
        interleave(
            &sources,
            &rows.iter().map(|&row| latest[row]).collect::<Vec<_>>(),
        )
    };
    let numbers =
        |rows: &[usize]| UInt64Array::from_iter_values(rows.iter().map(|&row| row as u64));
    let mut active: Vec<_> = valid().collect();
    for round in 0.. {
        active.retain(|&row| items(&list, row).len() > round);
        if active.is_empty() {
            break;
        }
        let so_far = gather(
            &rounds[round],
            active.iter().map(|&row| Some(latest[row].1)),
        )?;
        let elements = gather(
            list.values(),
            active.iter().map(|&row| items(&list, row).nth(round)),
        )?;
        let merged = lambdas[0].apply(&[so_far, elements], &numbers(&active))?;
        rounds.push(cast_array(&merged, rounds[0].data_type(), chrono_tz::UTC)?);
        active
            .iter()
            .enumerate()
            .for_each(|(place, &row)| latest[row] = (round + 1, place));
    }
    let rows: Vec<_> = valid().collect();
    let mut results = states(&rounds, &latest, &rows)?;
    if let Some(finish) = lambdas.get(1) {
        results = finish.apply(&[results], &numbers(&rows))?;
    }
    let mut places = 0..;
    select(a, &results, |_| Ok(places.next()))
}

/// A merge sort of all rows at once: each call of the lambda advances every merge by one element.
fn sort(a: &mut Args, lambdas: &[Lambda]) -> Result<ArrayRef> {
    let list = compact(&a.list(0)?)?;
    let mut order: Vec<usize> = (0..list.values().len()).collect();
    let longest = list.offsets().lengths().max().unwrap_or(0);
    for run in (0..usize::BITS)
        .map(|level| 1 << level)
        .take_while(|&run| run < longest)
    {
        let mut merges = Vec::new();
        for (row, items) in (0..a.rows).map(|row| (row as u64, items(&list, row))) {
            let starts = items
                .clone()
                .step_by(2 * run)
                .filter(|start| start + run < items.end);
            merges.extend(starts.map(|start| {
                (
                    row,
                    start,
                    start..start + run,
                    start + run..items.end.min(start + 2 * run),
                )
            }));
        }
        let before = order.clone();
        while !merges.is_empty() {
            let lefts = gather(
                list.values(),
                merges.iter().map(|merge| Some(before[merge.2.start])),
            )?;
            let rights = gather(
                list.values(),
                merges.iter().map(|merge| Some(before[merge.3.start])),
            )?;
            let verdicts = lambdas[0].apply(
                &[lefts, rights],
                &merges
                    .iter()
                    .map(|merge| merge.0)
                    .collect::<Vec<_>>()
                    .into(),
            )?;
            for ((_, next, left, right), verdict) in
                merges.iter_mut().zip(verdicts.as_primitive::<Int32Type>())
            {
                let verdict = verdict.ok_or_else(|| {
                    failure!("the lambda of array_sort gave NULL; it must give a number")
                })?;
                let taken = if verdict <= 0 {
                    left.next()
                } else {
                    right.next()
                };
                let rest = (left.start == left.end || right.start == right.end)
                    .then(|| left.by_ref().chain(right.by_ref()));
                for source in taken.into_iter().chain(rest.into_iter().flatten()) {
                    order[*next] = before[source];
                    *next += 1;
                }
            }
            merges.retain(|merge| !merge.2.is_empty());
        }
    }
    assemble(
        &a.returns,
        list.offsets().clone(),
        gather(list.values(), order.into_iter().map(Some))?,
        a.nulls(),
    )
}

fn zip_maps(a: &mut Args, lambdas: &[Lambda]) -> Result<ArrayRef> {
    let sides = [as_list(&a.array(0)?), as_list(&a.array(1)?)];
    let column = |side: usize, at| sides[side].values().as_struct().column(at);
    let all_keys = arrow::compute::concat(&[column(0, 0), column(1, 0)])?;
    let encoded = sort_keys(&all_keys)?;
    let (mut keys, mut rows, mut values, mut places) =
        (Vec::new(), Vec::new(), Vec::new(), HashMap::new());
    let (offsets, nulls) = a.ranges(|row| {
        places.clear();
        for (side, at) in (0..2).flat_map(|side| items(&sides[side], row).map(move |at| (side, at)))
        {
            let key = at + side * column(0, 0).len();
            let place = *places.entry(encoded.row(key)).or_insert(keys.len());
            if place == keys.len() {
                keys.push(key as u64);
                rows.push(row as u64);
                values.push([None; 2]);
            }
            values[place][side] = Some(at);
        }
        Ok((true, keys.len()))
    })?;
    let keys = take(&all_keys, &UInt64Array::from(keys), None)?;
    let side = |side: usize| gather(column(side, 1), values.iter().map(|pair| pair[side]));
    let results = lambdas[0].apply(&[keys.clone(), side(0)?, side(1)?], &rows.into())?;
    map::build(&a.returns, offsets, keys, results, nulls)
}

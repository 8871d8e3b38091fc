//! Array functions that compare elements. In those that treat arrays as sets, NULL equals NULL.

use std::collections::HashSet;

use arrow::array::make_comparator;
use arrow::compute::SortOptions;

use super::array::with_element;
use super::lists::*;
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function(
        "array_contains(array, value)",
        "Whether it holds the value; NULL if it does not, but holds a NULL.",
        |c| {
            with_element(c, 1)?.0.returning(BOOLEAN, |a| {
                let (list, equal) = equal_to_argument(a)?;
                let present = presence(list.values());
                a.booleans(|row| {
                    let found = items(&list, row).any(|at| equal(at, row));
                    Ok((found || items(&list, row).all(&present)).then_some(found))
                })
            })
        },
    ),
    function(
        "array_position(array, value)",
        "The value's first position from 1, or 0.",
        |c| {
            with_element(c, 1)?.0.returning(BIGINT, |a| {
                let (list, equal) = equal_to_argument(a)?;
                a.numbers(|row| {
                    Ok(Some(
                        items(&list, row)
                            .position(|at| equal(at, row))
                            .map_or(0, |place| place as i64 + 1),
                    ))
                })
            })
        },
    ),
    function(
        "array_remove(array, value)",
        "Without the elements that equal the value.",
        |c| {
            let (c, returns) = with_element(c, 1)?;
            c.returning(returns, |a| {
                let (list, equal) = equal_to_argument(a)?;
                let equal = &equal;
                pick_range(a, list.values(), |row| {
                    Ok(items(&list, row)
                        .filter(move |&at| !equal(at, row))
                        .map(Some))
                })
            })
        },
    ),
    function(
        "array_distinct(array)",
        "The first of each distinct element.",
        |c| combine(c, None),
    ),
    function(
        "array_union(left, right)",
        "The distinct elements of both.",
        |c| combine(c, None),
    ),
    function(
        "array_intersect(left, right)",
        "The distinct elements of `left` that are in `right`.",
        |c| combine(c, Some(true)),
    ),
    function(
        "array_except(left, right)",
        "The distinct elements of `left` that are not in `right`.",
        |c| combine(c, Some(false)),
    ),
    function(
        "arrays_overlap(left, right)",
        "Whether they share an element; NULL if only a NULL might be shared.",
        |c| {
            same_arrays(c)?.returning(BOOLEAN, |a| {
                let pool = Pool::new(a, 2)?;
                let (keys, present, mut left) = (
                    sort_keys(&pool.values)?,
                    presence(&pool.values),
                    HashSet::new(),
                );
                a.booleans(|row| {
                    left.clear();
                    left.extend(
                        pool.items(0, row)
                            .filter(|&at| present(at))
                            .map(|at| keys.row(at)),
                    );
                    let found = pool.items(1, row).any(|at| left.contains(&keys.row(at)));
                    let certain = pool.row(row).all(&present)
                        || (0..2).any(|side| pool.items(side, row).is_empty());
                    Ok((found || certain).then_some(found))
                })
            })
        },
    ),
    function(
        "array_min(array)",
        "The least element that is not NULL.",
        extreme,
    ),
    function(
        "array_max(array)",
        "The greatest element that is not NULL.",
        extreme,
    ),
    function(
        "sort_array(array[, ascending])",
        "Sorted, with NULL as the least.",
        |c| sort(c.or(1, true), true),
    ),
    function("array_sort(array)", "Sorted, with NULLs last.", |c| {
        sort(c.or(1, true), false)
    }),
];

/// The array, and whether an element of it equals a row's second argument.
fn equal_to_argument(
    a: &Args,
) -> Result<(
    arrow::array::ListArray,
    impl Fn(usize, usize) -> bool + use<>,
)> {
    let (list, (wanted, place)) = (a.list(0)?, a.column(1));
    let compare = make_comparator(list.values(), wanted, SortOptions::default())?;
    Ok((list, move |at, row| compare(at, place(row)).is_eq()))
}

fn same_arrays(c: Call) -> Result<Call> {
    let c = c.unify_all()?;
    c.element(0).map(|_| c)
}

/// The distinct elements of all arguments, or those of the first that are or are not `in_second`.
fn combine(c: Call, in_second: Option<bool>) -> Result<Expr> {
    let c = same_arrays(c)?;
    let returns = c.types[0].clone();
    c.returning(returns, move |a| {
        let pool = Pool::new(a, a.len())?;
        let keys = sort_keys(&pool.values)?;
        let (mut seen, mut second) = (HashSet::new(), HashSet::new());
        pick(a, &pool.values, |row, picks| {
            seen.clear();
            second.clear();
            if in_second.is_some() {
                second.extend(pool.items(1, row).map(|at| keys.row(at)));
            }
            let candidates = pool.row(row).take(if in_second.is_some() {
                pool.items(0, row).len()
            } else {
                usize::MAX
            });
            let wanted = |&at: &usize| {
                in_second.is_none_or(|wanted| second.contains(&keys.row(at)) == wanted)
            };
            picks.extend(
                candidates
                    .filter(wanted)
                    .filter(|&at| seen.insert(keys.row(at)))
                    .map(Some),
            );
            Ok(true)
        })
    })
}

fn extreme(c: Call) -> Result<Expr> {
    let (returns, order) = (
        c.element(0)?,
        SortOptions {
            descending: c.name == "array_max",
            nulls_first: false,
        },
    );
    c.returning(returns, move |a| {
        let list = a.list(0)?;
        let compare = make_comparator(list.values(), list.values(), order)?;
        select(a, list.values(), |row| {
            Ok(items(&list, row).min_by(|&left, &right| compare(left, right)))
        })
    })
}

fn sort(c: Call, nulls_first: bool) -> Result<Expr> {
    let returns = array_of(c.element(0)?);
    c.coerce(1, &BOOLEAN)?.returning(returns, move |a| {
        let (list, ascending) = (a.list(0)?, a.flags(1));
        let compare = make_comparator(
            list.values(),
            list.values(),
            SortOptions {
                descending: false,
                nulls_first,
            },
        )?;
        let mut order = Vec::new();
        pick(a, list.values(), |row, picks| {
            order.extend(items(&list, row));
            order.sort_unstable_by(|&left, &right| {
                if ascending(row) {
                    compare(left, right)
                } else {
                    compare(right, left)
                }
            });
            picks.extend(order.drain(..).map(Some));
            Ok(true)
        })
    })
}

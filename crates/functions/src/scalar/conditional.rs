//! Choices and comparisons. A branch that is not taken is not evaluated, so it cannot fail.

use arrow::array::{make_comparator, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, interleave, is_not_null};
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Operator, binary_expr};

use super::prelude::*;
use crate::cast::cast_array;

pub const FUNCTIONS: &[Function] = &[
    function("__case(condition, value, ...)", "", |c| {
        case(c.named("CASE"))
    }),
    function("__case_of(operand, match, value, ...)", "", case_of),
    function(
        "if|iff(condition, then, otherwise)",
        "`then` if the condition is true.",
        case,
    ),
    function(
        "coalesce(value, ...)",
        "The first value that is not NULL.",
        coalesce,
    ),
    function(
        "nvl|ifnull(value, default)",
        "`default` if `value` is NULL.",
        coalesce,
    ),
    function(
        "nvl2(value, then, otherwise)",
        "`then` if `value` is not NULL.",
        |c| case(c.on(vec![c.arg(0).is_not_null(), c.arg(1), c.arg(2)])?),
    ),
    function(
        "nullif(value, other)",
        "NULL if the two are equal, or else `value`.",
        |c| {
            let sides = comparable(c.clone())?;
            case(c.on(vec![sides.arg(0).eq(sides.arg(1)), null(), c.arg(0)])?)
        },
    ),
    function("nullifzero(value)", "NULL in place of 0.", |c| {
        c.other("nullif", vec![c.arg(0), lit(0)])
    }),
    function("zeroifnull(value)", "0 in place of NULL.", |c| {
        coalesce(c.or(1, 0))
    }),
    function("isnull(value)", "`value IS NULL`.", |c| {
        Ok(c.arg(0).is_null())
    }),
    function("isnotnull(value)", "`value IS NOT NULL`.", |c| {
        Ok(c.arg(0).is_not_null())
    }),
    function(
        "equal_null(left, right)",
        "`left <=> right`: equality in which NULL equals NULL.",
        |c| {
            let sides = comparable(c)?;
            Ok(binary_expr(
                sides.arg(0),
                Operator::IsNotDistinctFrom,
                sides.arg(1),
            ))
        },
    ),
    function("isnan(number)", "Whether it is NaN; false for NULL.", |c| {
        c.taking(&[DOUBLE])?.returning(BOOLEAN, |a| {
            let (values, nulls) = (a.values::<f64>(0), a.nulls());
            a.null_with(0);
            a.booleans(|row| {
                Ok(Some(
                    values[row].is_nan() && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)),
                ))
            })
        })
    }),
    function(
        "nanvl(number, default)",
        "`default` in place of NaN.",
        |c| {
            let c = c.taking(&[DOUBLE])?;
            case(c.on(vec![c.other("isnan", vec![c.arg(0)])?, c.arg(1), c.arg(0)])?)
        },
    ),
    function(
        "least(value, other, ...)",
        "The least value that is not NULL.",
        extreme,
    ),
    function(
        "greatest(value, other, ...)",
        "The greatest value that is not NULL.",
        extreme,
    ),
    function("raise_error(message)", "Fails with the message.", |c| {
        c.taking(&[STRING])?.returning(DataType::Null, |a| {
            Err(failure!("{}", a.text(0).get(0).unwrap_or("NULL")))
        })
    }),
    function(
        "assert_true(condition[, message])",
        "NULL if the condition is true; otherwise fails.",
        |c| {
            c.or(1, "assert_true: the condition is not true")
                .taking(&[BOOLEAN, STRING])?
                .returning(DataType::Null, |a| {
                    let holds = a.array(0)?;
                    match holds
                        .as_boolean()
                        .iter()
                        .position(|holds| holds != Some(true))
                    {
                        Some(row) => Err(failure!("{}", a.text(1).get(row).unwrap_or("NULL"))),
                        None => Ok(new_null_array(&a.returns, a.rows)),
                    }
                })
        },
    ),
];

/// Brings the arguments to one type in which to compare them.
pub fn comparable(mut c: Call) -> Result<Call> {
    // Where it loses nothing, a literal takes the other side's type, and the column needs no cast.
    let kind = c.types[0].clone();
    for at in 1..c.len() {
        if kind.is_integer()
            && c.types[at].is_integer()
            && let Some(value) = c.args[at].as_literal()
            && cast_array(&value.to_array()?, &kind, c.timezone).is_ok()
        {
            c = c.cast(at, &kind)?;
        }
    }
    let c = c.unify_all()?;
    if matches!(c.types[0], DataType::Map(..)) {
        refuse!("maps cannot be compared; compare their keys or values");
    }
    Ok(c)
}

/// Conditions and values in turn, and last the value for when no condition holds.
pub fn case(c: Call) -> Result<Expr> {
    let last = c.len() - 1;
    let c = (0..last)
        .step_by(2)
        .try_fold(c, |c, at| c.coerce(at, &BOOLEAN))?;
    Ok(branches(
        None,
        c.unify((1..last).step_by(2).chain([last]))?.args,
    ))
}

fn case_of(c: Call) -> Result<Expr> {
    let last = c.len() - 1;
    let c = c
        .named("CASE")
        .unify([0].into_iter().chain((1..last).step_by(2)))?;
    let mut args = c.unify((2..last).step_by(2).chain([last]))?.args;
    Ok(branches(Some(args.remove(0)), args))
}

fn branches(operand: Option<Expr>, mut args: Vec<Expr>) -> Expr {
    let otherwise = args.pop().map(Box::new);
    let mut args = args.into_iter().map(Box::new);
    let pairs = std::iter::from_fn(|| Some((args.next()?, args.next()?))).collect();
    Expr::Case(Case::new(operand.map(Box::new), pairs, otherwise))
}

fn coalesce(c: Call) -> Result<Expr> {
    let c = c.unify_all()?.named("coalesce");
    // Where the fallbacks cannot fail, all are evaluated, and the first value only once.
    let plain = |value: &Expr| matches!(value, Expr::Column(_) | Expr::Literal(..));
    if !plain(&c.args[0]) && c.args[1..].iter().all(plain) {
        let returns = c.types[0].clone();
        return c.returning(returns, |a| {
            (1..a.len()).try_fold(a.array(0)?, |so_far, at| {
                match so_far.logical_null_count() {
                    0 => Ok(so_far),
                    _ => Ok(zip(&is_not_null(&so_far)?, &so_far, &a.array(at)?)?),
                }
            })
        });
    }
    let mut values = c.args;
    let last = values.pop().unwrap_or_else(null);
    if values.is_empty() {
        return Ok(last);
    }
    let tested = values
        .into_iter()
        .flat_map(|value| [value.clone().is_not_null(), value]);
    Ok(branches(None, tested.chain([last]).collect()))
}

fn extreme(c: Call) -> Result<Expr> {
    let order = SortOptions {
        descending: c.name == "greatest",
        nulls_first: false,
    };
    let c = c.unify_all()?;
    let returns = c.types[0].clone();
    c.returning(returns, move |a| {
        a.arrays()?
            .into_iter()
            .try_fold(new_null_array(&a.returns, a.rows), |best, next| {
                let compare = make_comparator(&next, &best, order)?;
                let choices: Vec<_> = (0..a.rows)
                    .map(|row| (usize::from(compare(row, row).is_lt()), row))
                    .collect();
                Ok(interleave(&[&best, &next], &choices)?)
            })
    })
}

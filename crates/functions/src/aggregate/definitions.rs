//! The table of aggregates.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::*;
use datafusion::logical_expr::AggregateUDF;

use super::gathered::{self, Finish};
use super::pick::Rule;
use super::total::Outcome;
use super::{Definition, Method, Plan};
use crate::types::*;
use crate::usage::Usage;

/// Those that DataFusion computes as Spark does. `count_if` is rewritten to `count`.
pub const UNCHANGED: &[(Usage, &str)] = &[
    (
        Usage("count(value, ...)"),
        "The rows in which no value is NULL; `count(*)` counts all.",
    ),
    (
        Usage("count_if(condition)"),
        "The rows for which the condition is true.",
    ),
    (Usage("min(value)"), "The least value."),
    (Usage("max(value)"), "The greatest value."),
];

const fn aggregate(
    usage: &'static str,
    about: &'static str,
    plan: fn(&[DataType]) -> Option<Plan>,
) -> Definition {
    Definition {
        usage: Usage(usage),
        about,
        plan,
    }
}

pub const DEFINITIONS: &[Definition] = &[
    aggregate(
        "sum(number)",
        "The sum, which fails on overflow. Integers give BIGINT, and a decimal gains ten digits.",
        |t| total(&t[0], Outcome::Sum),
    ),
    aggregate("try_sum(number)", "The sum, or NULL on overflow.", |t| {
        total(&t[0], Outcome::SumOrNull)
    }),
    aggregate(
        "avg|mean|try_avg(number)",
        "The mean: a DOUBLE, or a decimal with four more places.",
        |t| match t[0] {
            DataType::Decimal128(..) | DAY_TIME => total(&t[0], Outcome::Mean),
            _ => statistic(t, average::avg_udaf()),
        },
    ),
    aggregate(
        "stddev_samp|stddev|std(number)",
        "The sample standard deviation.",
        |t| statistic(t, stddev::stddev_udaf()),
    ),
    aggregate(
        "stddev_pop(number)",
        "The population standard deviation.",
        |t| statistic(t, stddev::stddev_pop_udaf()),
    ),
    aggregate("var_samp|variance(number)", "The sample variance.", |t| {
        statistic(t, variance::var_samp_udaf())
    }),
    aggregate("var_pop(number)", "The population variance.", |t| {
        statistic(t, variance::var_pop_udaf())
    }),
    aggregate("covar_samp(x, y)", "The sample covariance.", |t| {
        statistic(t, covariance::covar_samp_udaf())
    }),
    aggregate("covar_pop(x, y)", "The population covariance.", |t| {
        statistic(t, covariance::covar_pop_udaf())
    }),
    aggregate("corr(x, y)", "Pearson's correlation.", |t| {
        statistic(t, correlation::corr_udaf())
    }),
    aggregate(
        "regr_slope(y, x)",
        "The slope of the least-squares line.",
        |t| statistic(t, regr::regr_slope_udaf()),
    ),
    aggregate("regr_intercept(y, x)", "The intercept of that line.", |t| {
        statistic(t, regr::regr_intercept_udaf())
    }),
    aggregate("regr_r2(y, x)", "Its coefficient of determination.", |t| {
        statistic(t, regr::regr_r2_udaf())
    }),
    aggregate("bool_and|every(condition)", "Whether all are true.", |t| {
        library(t, BOOLEAN, bool_and_or::bool_and_udaf())
    }),
    aggregate("bool_or|any|some(condition)", "Whether any is true.", |t| {
        library(t, BOOLEAN, bool_and_or::bool_or_udaf())
    }),
    aggregate("bit_and(integer)", "The bitwise AND.", |t| {
        bitwise(t, bit_and_or_xor::bit_and_udaf())
    }),
    aggregate("bit_or(integer)", "The bitwise OR.", |t| {
        bitwise(t, bit_and_or_xor::bit_or_udaf())
    }),
    aggregate("bit_xor(integer)", "The bitwise XOR.", |t| {
        bitwise(t, bit_and_or_xor::bit_xor_udaf())
    }),
    aggregate(
        "first|first_value(value[, ignore_nulls])",
        "The first value to arrive.",
        |t| pick(t, Rule::First),
    ),
    aggregate(
        "last|last_value(value[, ignore_nulls])",
        "The last value to arrive.",
        |t| pick(t, Rule::Last),
    ),
    aggregate(
        "any_value(value[, ignore_nulls])",
        "One of the values.",
        |t| pick(t, Rule::First),
    ),
    aggregate(
        "min_by(value, key)",
        "The value in the row with the least key.",
        |t| pick(t, Rule::LeastKey),
    ),
    aggregate(
        "max_by(value, key)",
        "The value in the row with the greatest key.",
        |t| pick(t, Rule::GreatestKey),
    ),
    aggregate(
        "collect_list|array_agg(value)",
        "The values that are not NULL, as an array.",
        |t| gather(t.to_vec(), array_of(t[0].clone()), false, gathered::list),
    ),
    aggregate("collect_set(value)", "The distinct ones.", |t| {
        gather(t.to_vec(), array_of(t[0].clone()), true, gathered::list)
    }),
    aggregate(
        "listagg|string_agg(str[, separator])",
        "The strings, joined.",
        |t| gather(all_as(t, STRING)?, STRING, false, gathered::joined),
    ),
    aggregate(
        "mode(value)",
        "The most frequent value; the least of them in a tie.",
        |t| gather(t.to_vec(), t[0].clone(), false, gathered::mode),
    ),
    aggregate("median(number)", "`percentile(number, 0.5)`.", |t| {
        gather(all_as(t, DOUBLE)?, DOUBLE, false, gathered::interpolated)
    }),
    aggregate(
        "percentile|percentile_cont(number, fraction)",
        "The exact percentile, interpolated; an array of fractions gives an array.",
        |t| percentile(t, DOUBLE, gathered::interpolated),
    ),
    aggregate(
        "percentile_disc(number, fraction)",
        "The least value at or above that percentile.",
        |t| percentile(t, DOUBLE, gathered::ranked),
    ),
    aggregate(
        "percentile_approx|approx_percentile(value, fraction[, accuracy])",
        "The same in the value's own type. It is exact, so it meets any accuracy.",
        |t| {
            percentile(
                t,
                if t[0].is_numeric() || is_datetime(&t[0]) {
                    t[0].clone()
                } else {
                    DOUBLE
                },
                gathered::ranked,
            )
        },
    ),
    aggregate(
        "approx_count_distinct(value[, relative_error])",
        "The number of distinct values: exact up to 1,024, and then within about 3%, or the given error.",
        |t| {
            let takes = [t[0].clone()]
                .into_iter()
                .chain(all_as(&t[1..], DOUBLE)?)
                .collect();
            Some(Plan {
                takes,
                returns: BIGINT,
                method: Method::Sketch,
            })
        },
    ),
];

fn all_as(types: &[DataType], wanted: DataType) -> Option<Vec<DataType>> {
    types
        .iter()
        .map(|kind| converts_implicitly(kind, &wanted).then(|| wanted.clone()))
        .collect()
}

fn library(types: &[DataType], kind: DataType, function: Arc<AggregateUDF>) -> Option<Plan> {
    Some(Plan {
        takes: all_as(types, kind.clone())?,
        returns: kind,
        method: Method::Library(function),
    })
}

fn statistic(types: &[DataType], function: Arc<AggregateUDF>) -> Option<Plan> {
    library(types, DOUBLE, function)
}

fn bitwise(types: &[DataType], function: Arc<AggregateUDF>) -> Option<Plan> {
    library(
        types,
        Some(types[0].clone()).filter(DataType::is_integer)?,
        function,
    )
}

fn total(kind: &DataType, outcome: Outcome) -> Option<Plan> {
    let (takes, returns) = match *kind {
        DataType::Decimal128(precision, scale) => {
            let (digits, places) = if outcome == Outcome::Mean {
                (4, 4)
            } else {
                (10, 0)
            };
            (
                kind.clone(),
                DataType::Decimal128(
                    (precision + digits).min(MAX_PRECISION),
                    (scale + places).min(MAX_PRECISION as i8),
                ),
            )
        }
        DAY_TIME => (DAY_TIME, DAY_TIME),
        _ if kind.is_integer() => (BIGINT, BIGINT),
        _ => return statistic(std::slice::from_ref(kind), sum::sum_udaf()),
    };
    Some(Plan {
        takes: vec![takes],
        returns,
        method: Method::Total(outcome),
    })
}

fn pick(types: &[DataType], rule: Rule) -> Option<Plan> {
    Some(Plan {
        takes: types.to_vec(),
        returns: types[0].clone(),
        method: Method::Pick(rule),
    })
}

fn gather(takes: Vec<DataType>, returns: DataType, distinct: bool, finish: Finish) -> Option<Plan> {
    Some(Plan {
        takes,
        returns,
        method: Method::Gather { distinct, finish },
    })
}

fn percentile(types: &[DataType], value: DataType, finish: Finish) -> Option<Plan> {
    let shaped = |kind| {
        if matches!(types[1], DataType::List(_)) {
            array_of(kind)
        } else {
            kind
        }
    };
    let takes = [value.clone(), shaped(DOUBLE), BIGINT];
    let takes = types
        .iter()
        .zip(takes)
        .map(|(given, wanted)| converts_implicitly(given, &wanted).then_some(wanted));
    gather(takes.collect::<Option<_>>()?, shaped(value), false, finish)
}

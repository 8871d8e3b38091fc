use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, RecordBatch};
use arrow::datatypes::{Field, Float64Type, Schema};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::functions_aggregate::variance::var_samp_udaf;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::col;
use rillway_keyed::SlotState;

use super::{Accumulators, AggregateCall};
use crate::testing::lines;
use crate::{Output, Rows, Tick, evaluate};

/// Aggregates `values`, in two halves that are merged unless there are `diffs`.
fn aggregate(
    function: Arc<AggregateUDF>,
    values: ArrayRef,
    diffs: Option<&[i8]>,
) -> Result<ArrayRef, String> {
    let schema = Arc::new(Schema::new(vec![Field::new(
        "x",
        values.data_type().clone(),
        true,
    )]));
    let builder = AggregateExprBuilder::new(function, vec![col("x", &schema).unwrap()]);
    let function = Arc::new(
        builder
            .schema(schema.clone())
            .alias("result")
            .build()
            .unwrap(),
    );
    let calls = [AggregateCall {
        function,
        filter: None,
    }];
    let mut accumulators = Accumulators::new(&calls, &schema, diffs.is_some()).unwrap();
    accumulators.grow(3);

    let slots: Vec<_> = (0..values.len())
        .map(|row| u32::from(diffs.is_none() && row >= values.len() / 2))
        .collect();
    let rows = Rows::inserts(RecordBatch::try_new(schema, vec![values]).unwrap());
    let tick = Tick {
        late_before: 0,
        watermark: 0,
        now: 0,
        emit: true,
    };
    let (_, inputs) = evaluate(accumulators.inputs(), rows, &tick, &mut Output::default()).unwrap();
    accumulators.update(&inputs, &slots, diffs);
    for half in 0..2 {
        let mut stored = Vec::new();
        accumulators.store(half, &mut stored);
        accumulators.merge(2, &stored).unwrap();
    }
    Ok(accumulators
        .evaluate(&[2])
        .map_err(|error| error.to_string())?
        .remove(0))
}

fn text(result: Result<ArrayRef, String>) -> String {
    lines(&Rows::inserts(
        RecordBatch::try_from_iter([("result", result.unwrap())]).unwrap(),
    ))
    .remove(0)
}

fn doubles(values: &[f64]) -> ArrayRef {
    Arc::new(Float64Array::from(values.to_vec()))
}

fn decimals(values: &[i128], precision: u8) -> ArrayRef {
    Arc::new(
        Decimal128Array::from(values.to_vec())
            .with_precision_and_scale(precision, 2)
            .unwrap(),
    )
}

#[test]
fn a_decimal_mean_rounds_half_away_from_zero() {
    assert_eq!(
        text(aggregate(avg_udaf(), decimals(&[100, 100, 0], 10), None)),
        "0.666667"
    );
    assert_eq!(
        text(aggregate(avg_udaf(), decimals(&[-100, -100, 0], 10), None)),
        "-0.666667"
    );
}

#[test]
fn only_a_decimal_sum_that_ends_too_large_overflows() {
    let large = 10i128.pow(38) - 1;
    let values = [large, large, large, 5, -large, -large, -large];
    assert_eq!(
        text(aggregate(sum_udaf(), decimals(&values, 38), None)),
        "0.05"
    );
    let error = aggregate(sum_udaf(), decimals(&[large; 4], 38), None).unwrap_err();
    assert!(error.contains("overflows DECIMAL(38,2)"), "{error}");
}

#[test]
fn retracting_huge_and_undefined_doubles_leaves_no_trace() {
    let values = doubles(&[
        1.0,
        1e12,
        f64::NAN,
        2.0,
        f64::INFINITY,
        6.0,
        f64::NAN,
        1e12,
        f64::INFINITY,
    ]);
    let diffs = [1, 1, 1, 1, 1, 1, -1, -1, -1];
    assert_eq!(
        text(aggregate(sum_udaf(), values.clone(), Some(&diffs))),
        "9.0"
    );
    assert_eq!(
        text(aggregate(var_samp_udaf(), values.clone(), Some(&diffs))),
        "7.0"
    );
    assert_eq!(text(aggregate(max_udaf(), values, Some(&diffs))), "6.0");
}

#[test]
fn a_variance_far_from_zero_keeps_its_digits() {
    let values = doubles(&[4.0, 7.0, 13.0, 16.0].map(|value| value + 1e9));
    for diffs in [None, Some(&[1i8; 4][..])] {
        let variance = aggregate(var_samp_udaf(), values.clone(), diffs).unwrap();
        assert_eq!(variance.as_primitive::<Float64Type>().value(0), 30.0);
    }
    assert_eq!(text(aggregate(var_samp_udaf(), doubles(&[1.0]), None)), "-");
}

#[test]
fn nan_is_the_greatest_double() {
    let values = doubles(&[1.0, -f64::NAN, f64::INFINITY]);
    assert_eq!(text(aggregate(max_udaf(), values.clone(), None)), "NaN");
    assert_eq!(text(aggregate(min_udaf(), values, None)), "1.0");
}

#[test]
fn order_survives_merging_and_summarizing() {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..2000));
    assert_eq!(
        text(aggregate(first_value_udaf(), values.clone(), None)),
        "0"
    );
    assert_eq!(
        text(aggregate(last_value_udaf(), values.clone(), None)),
        "1999"
    );
    let collected = aggregate(array_agg_udaf(), values.clone(), None).unwrap();
    assert_eq!(&collected.as_list::<i32>().value(0), &values);
}

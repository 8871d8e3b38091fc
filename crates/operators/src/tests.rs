//! The operators that are small enough to share a file.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::logical_expr::Operator::{Divide, Gt};
use datafusion::physical_expr::expressions::{BinaryExpr, lit};
use datafusion::physical_plan::unnest::ListUnnest;

use crate::testing::*;
use crate::{
    AssignWindows, Blueprint, Cause, Filter, Limit, Now, Output, Project, Rows, Snapshot, Unnest,
    Windows,
};
use crate::{timestamp_type, window_type};

fn chain(blueprint: impl Blueprint + 'static) -> Chain {
    Chain::new(vec![Arc::new(blueprint)], 2)
}

fn schema(types: &[DataType]) -> SchemaRef {
    Arc::new(Schema::new(
        types
            .iter()
            .map(|to| Field::new("column", to.clone(), true))
            .collect::<Vec<_>>(),
    ))
}

fn values(values: &[i64]) -> Rows {
    inserts(
        &values
            .iter()
            .map(|&v| Event::new(v, "a", v))
            .collect::<Vec<_>>(),
    )
}

fn in_order(output: &Output) -> Vec<String> {
    output.rows.iter().flat_map(lines).collect()
}

#[test]
fn rows_that_fail_are_set_aside_whole_and_the_rest_go_on() {
    let exprs = vec![
        Arc::new(BinaryExpr::new(lit(12i64), Divide, column("v"))) as _,
        Arc::new(Now) as _,
    ];
    let mut chain = chain(Project {
        exprs,
        schema: schema(&[DataType::Int64, timestamp_type()]),
    });
    chain.tick.now = 77;
    let output = chain.step(vec![values(&[1, 0, 2, 3, 0]), values(&[0])], 0);
    assert_eq!(in_order(&output), ["12 77", "6 77", "4 77"]);
    let origin = |rows: &Rows| rows.origins.as_ref().unwrap().value(0);
    let failed: Vec<_> = output
        .set_aside
        .iter()
        .map(|aside| (aside.cause, origin(&aside.rows)))
        .collect();
    assert_eq!(
        failed,
        [(Cause::Failed, 1), (Cause::Failed, 4), (Cause::Failed, 0)]
    );
    assert_eq!(lines(&output.set_aside[0].rows), ["0 a 0"]);
}

#[test]
fn a_filter_drops_false_and_null_and_keeps_diffs() {
    let predicate = Arc::new(BinaryExpr::new(column("v"), Gt, lit(1i64)));
    let events = [
        Event::new(0, "a", 1),
        Event {
            v: None,
            ..Event::new(0, "b", 0)
        },
        Event::new(0, "c", 2),
    ];
    let rows = with_diffs(inserts(&events), vec![1, 1, -1]);
    let output = chain(Filter {
        predicate,
        schema: event_schema(),
    })
    .step(vec![rows], 0);
    assert_eq!(
        (in_order(&output), output.rows[0].diff(0)),
        (vec!["0 c 2".into()], -1)
    );
}

#[test]
fn unnest_treats_null_and_empty_lists_as_told() {
    let lists = [
        Some(vec![Some(1), Some(2)]),
        None,
        Some(vec![]),
        Some(vec![Some(3)]),
    ];
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists));
    let numbered = values(&[0, 1, 2, 3]);
    let batch =
        RecordBatch::try_from_iter([("v", numbered.batch.column(2).clone()), ("list", lists)])
            .unwrap();
    let cases = [
        (NullHandling::Drop, "0 1,0 2,3 3"),
        (NullHandling::Preserve, "0 1,0 2,1 -,3 3"),
        (NullHandling::PreserveAndExpandEmpty, "0 1,0 2,1 -,2 -,3 3"),
    ];
    for (nulls, expected) in cases {
        let unnest = Unnest {
            lists: vec![ListUnnest {
                index_in_input_schema: 1,
                depth: 1,
            }],
            structs: Vec::new(),
            options: UnnestOptions::new().with_null_handling(nulls),
            schema: schema(&[DataType::Int64, DataType::Int64]),
        };
        let output = chain(unnest).step(vec![numbered.with_batch(batch.clone())], 0);
        assert_eq!(in_order(&output).join(","), expected);
        assert_eq!(
            output.rows[0].origins.as_ref().unwrap().values()[..2],
            [0, 0]
        );
    }
}

#[test]
fn a_row_is_repeated_for_each_of_its_windows() {
    let schema = schema(&[
        timestamp_type(),
        DataType::Utf8,
        DataType::Int64,
        window_type(&timestamp_type()),
    ]);
    let assign = AssignWindows {
        time: column("ts"),
        windows: Windows::sliding(10, 4, 1).unwrap(),
        schema,
    };
    let events = [
        Event {
            ts: None,
            ..Event::new(0, "b", 0)
        },
        Event::new(-1, "a", 0),
    ];
    let output = chain(assign).step(vec![inserts(&events)], 0);
    assert_eq!(in_order(&output), ["-1 a 0 -7..3", "-1 a 0 -3..7"]);
    assert_eq!(output.set_aside[0].cause, Cause::Unplaceable);
}

#[test]
fn impossible_windows_are_refused() {
    let day = 86_400_000_000;
    assert!(
        Windows::sliding(day, 1000, 0)
            .unwrap_err()
            .contains("the limit is 100000 windows per row")
    );
    assert!(
        Windows::sliding(day, 0, 0)
            .unwrap_err()
            .contains("must be positive")
    );
    assert!(
        Windows::sliding(5, 10, 0)
            .unwrap_err()
            .contains("must not be longer")
    );
    assert!(
        Windows::sliding(i64::MAX, i64::MAX, 0)
            .unwrap_err()
            .contains("shorten it")
    );
    assert!(
        Windows::cumulating(10, 4, 0)
            .unwrap_err()
            .contains("must be a multiple")
    );
}

#[test]
fn a_limit_counts_across_restarts() {
    let mut chain = chain(Limit {
        skip: 1,
        fetch: Some(3),
        schema: event_schema(),
    });
    assert_eq!(
        in_order(&chain.step(vec![values(&[1, 2, 3])], 0)),
        ["2 a 2", "3 a 3"]
    );
    chain.restart(3);
    assert_eq!(
        in_order(&chain.step(vec![values(&[4, 5]), values(&[6])], 0)),
        ["4 a 4"]
    );
}

#[test]
fn a_snapshot_repeats_the_whole_result_after_a_change() {
    let order = vec![(2, SortOptions::default().desc())];
    let mut chain = chain(Snapshot {
        order,
        skip: 1,
        fetch: Some(2),
        columns: vec![0],
        input: event_schema(),
    });
    assert_eq!(
        in_order(&chain.step(vec![values(&[3, 9, 5, 1, 5])], 0)),
        ["5", "5"]
    );
    assert!(chain.step(Vec::new(), 0).rows.is_empty());
    chain.restart(1);
    chain.tick.emit = false;
    assert!(
        chain
            .step(vec![with_diffs(values(&[9]), vec![-1])], 0)
            .rows
            .is_empty()
    );
    chain.tick.emit = true;
    assert_eq!(in_order(&chain.step(Vec::new(), 0)), ["5", "3"]);
    let emptied = chain.step(vec![with_diffs(values(&[5, 5, 3, 1]), vec![-1; 4])], 0);
    assert!(emptied.rows.len() == 1 && emptied.rows[0].is_empty());
    assert_eq!(chain.stored_keys(), 0);
}

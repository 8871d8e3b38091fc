//! Expressions and queries, run on DataFusion and compared with what Spark gave.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionConfig;
use datafusion::sql::parser::Statement;
use rillway_sql::ast;
use serde_json::{Value, json};

use crate::types::{BIGINT, DOUBLE, STRING};
use crate::*;

fn run(sql: &str, timezone: Tz) -> Result<RecordBatch> {
    let parsed = rillway_sql::parse_expr(&format!("({sql})"))
        .map_err(|error| DataFusionError::Plan(error.to_string()))?;
    let ast::Expr::Subquery(mut query) = parsed else {
        panic!("not a query: {sql}")
    };
    rewrite_query(&mut query, timezone)?;
    let mut config = SessionConfig::new().with_target_partitions(2);
    config.options_mut().sql_parser.enable_ident_normalization = false;
    let state = session_state(config, timezone).build();
    tokio::runtime::Builder::new_current_thread()
        .build()?
        .block_on(async {
            let plan = state
                .statement_to_plan(Statement::Statement(ast::Statement::Query(query).into()))
                .await?;
            let plan = spark_semantics(spark_semantics(plan, &state)?, &state)?;
            let plan = state.create_physical_plan(&plan).await?;
            Ok(concat_batches(
                &plan.schema(),
                &collect(plan.clone(), state.task_ctx()).await?,
            )?)
        })
}

/// A value in the form that the recordings use.
fn recorded_form(array: &ArrayRef, row: usize) -> Value {
    let as_type = |kind| cast_array(&array.slice(row, 1), &kind, Tz::UTC).unwrap();
    let text = || as_type(STRING).as_string::<i32>().value(0).to_owned();
    let all = |array: &ArrayRef| {
        (0..array.len())
            .map(|row| recorded_form(array, row))
            .collect::<Vec<_>>()
    };
    match array.data_type() {
        _ if array
            .logical_nulls()
            .is_some_and(|nulls| nulls.is_null(row)) =>
        {
            Value::Null
        }
        DataType::Boolean => array.as_boolean().value(row).into(),
        kind if kind.is_integer() => as_type(BIGINT).as_primitive::<Int64Type>().value(0).into(),
        kind if kind.is_floating() => {
            match as_type(DOUBLE).as_primitive::<Float64Type>().value(0) {
                finite if finite.is_finite() => finite.into(),
                _ => text().into(),
            }
        }
        DataType::Binary => array
            .as_binary::<i32>()
            .value(row)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
            .into(),
        DataType::Timestamp(..) => text()
            .split_once('.')
            .map_or(text(), |(whole, part)| format!("{whole}.{part:0<6}"))
            .into(),
        DataType::List(_) => all(&array.as_list::<i32>().value(row)).into(),
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let keys = all(entries.column(0))
                .into_iter()
                .map(|key| key.as_str().map_or(key.to_string(), str::to_owned));
            keys.zip(all(entries.column(1))).collect()
        }
        DataType::Struct(fields) => fields
            .iter()
            .zip(array.as_struct().columns())
            .map(|(field, column)| (field.name(), recorded_form(column, row)))
            .collect(),
        _ => text().into(),
    }
}

fn alike(got: &Value, expected: &Value) -> bool {
    match (got, expected) {
        (Value::Array(got), Value::Array(expected)) => {
            got.len() == expected.len() && got.iter().zip(expected).all(|(a, b)| alike(a, b))
        }
        (Value::Object(got), Value::Object(expected)) => {
            got.len() == expected.len()
                && got
                    .iter()
                    .all(|(key, a)| expected.get(key).is_some_and(|b| alike(a, b)))
        }
        (Value::Number(a), Value::Number(b)) if b.is_f64() => a
            .as_f64()
            .zip(b.as_f64())
            .is_some_and(|(a, b)| (a - b).abs() <= b.abs() * 1e-10),
        _ => got == expected,
    }
}

fn difference(case: &Value) -> Option<String> {
    let expr = case["expr"].as_str().unwrap();
    let got = match run(&format!("SELECT {expr} AS c"), Tz::UTC) {
        Ok(batch) => {
            let kind = type_name(batch.column(0).data_type())
                .to_lowercase()
                .replace([' ', '`'], "");
            let value = recorded_form(batch.column(0), 0);
            if case["type"]
                .as_str()
                .is_some_and(|expected| expected.to_lowercase() == kind)
                && alike(&value, &case["value"])
            {
                return None;
            }
            format!("{kind} {value}")
        }
        Err(error)
            if case.get("error").is_some()
                && !matches!(error.find_root(), DataFusionError::Internal(_)) =>
        {
            return None;
        }
        Err(error) => error_text(&error),
    };
    Some(format!(
        "{expr}\n    gave {got}\n    not  {} {}",
        case["type"],
        case.get("error").unwrap_or(&case["value"])
    ))
}

fn check_recordings(path: &str) {
    let text = std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let differences: Vec<_> = text
        .lines()
        .filter_map(|line| difference(&serde_json::from_str(line).unwrap()))
        .collect();
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
}

#[test]
fn the_conformance_expressions_match_spark() {
    check_recordings("../../tests/conformance/expressions.jsonl");
}

#[test]
fn further_expressions_match_spark() {
    check_recordings("src/tests/recorded.jsonl");
}

fn first_row(sql: &str, timezone: Tz) -> Value {
    run(sql, timezone)
        .unwrap()
        .columns()
        .iter()
        .map(|column| recorded_form(column, 0))
        .collect()
}

#[test]
fn text_and_calendars_follow_the_sessions_zone() {
    let sql = "SELECT t, string(t), hour(t), date_trunc('DAY', t), t + INTERVAL 1 DAY, date(t) \
               FROM (SELECT TIMESTAMP '2024-03-09 22:00:00' AS t)";
    let expected = json!([
        "2024-03-10 03:00:00",
        "2024-03-09 22:00:00",
        22,
        "2024-03-09 05:00:00",
        "2024-03-11 02:00:00",
        "2024-03-09"
    ]);
    assert_eq!(first_row(sql, Tz::America__New_York), expected);
}

#[test]
fn a_formatted_zero_keeps_its_sign() {
    let sql = "SELECT format_string('%.2f %.2f %.1f', double('-0.0'), -0.001D, 0.25F)";
    assert_eq!(first_row(sql, Tz::UTC), json!(["-0.00 -0.00 0.3"]));
}

#[test]
fn columns_have_sparks_names() {
    let batch = run(
        "SELECT count(*), sum(v), max(v + 1), 'x' FROM (VALUES (1)) AS t(v)",
        Tz::UTC,
    )
    .unwrap();
    let names: Vec<_> = batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .collect();
    assert_eq!(names, ["count(1)", "sum(v)", "max((v + 1))", "x"]);
}

#[test]
fn errors_give_the_cause_and_the_remedy() {
    for (expr, expected) in [
        (
            "CAST('1x' AS INT)",
            "'1x' is not a valid INT; correct the value, or use try_cast to get NULL instead",
        ),
        (
            "2147483647 + 1",
            "2147483647 + 1 overflows INT; cast to a wider type, or use try_add to get NULL instead",
        ),
        (
            "7 % 0",
            "division by zero in 7 % 0; use try_mod to get NULL instead",
        ),
        (
            "split('a')",
            "split cannot take 1 argument; write split(str, regex[, limit])",
        ),
        ("year(1)", "argument 1 of year must be DATE, but is INT"),
        ("sum(true)", "sum cannot take (BOOLEAN); write sum(number)"),
        (
            "named_struct('price', 1).prise",
            "the struct has no field prise; did you mean price?",
        ),
        (
            "from_json('', 'a STRNG')",
            "unknown type STRNG; did you mean STRING?",
        ),
    ] {
        assert_eq!(
            error_text(&run(&format!("SELECT {expr}"), Tz::UTC).unwrap_err()),
            expected
        );
    }
}

#[test]
fn the_distinct_count_stays_close_beyond_its_exact_range() {
    let counted = first_row(
        "SELECT approx_count_distinct(col % 20000) FROM explode(sequence(1, 50000))",
        Tz::UTC,
    );
    assert!(
        (18_000..22_000).contains(&counted[0].as_i64().unwrap()),
        "{counted}"
    );
}

#[test]
fn long_chains_of_operators_keep_apart() {
    let chain = |last| format!("{}{last}", "a + ".repeat(40));
    let sql = format!(
        "SELECT sum({}), sum({}) FROM (VALUES (1)) AS t(a)",
        chain(1),
        chain(2)
    );
    assert_eq!(first_row(&sql, Tz::UTC), json!([41, 42]));
}

#[test]
fn delimiters_are_found_from_the_left_with_no_overlap() {
    let sql = "SELECT split_part('aaa', 'aa', -1), split_part('a/b', '/', -2), split_part('a/b', '/', -3),
        split_part('яéзéь', 'é', 2), split_part(repeat('ab/', 50) || 'z', '/', 51),
        split_part('ab', '', -1), replace('aaaaa', 'aa', 'b')";
    let expected = json!(["a", "a", "", "з", "z", "ab", "bba"]);
    assert_eq!(first_row(sql, Tz::UTC), expected);
}

#[test]
fn a_formatted_time_is_repeated_only_within_its_period() {
    let sql = "SELECT collect_list(date_format(timestamp_seconds(col), 'dd HH:mm'))
        FROM explode(array(-61, -60, -1, 0, 59, 60, 59))";
    let texts = [
        "31 23:58", "31 23:59", "31 23:59", "01 00:00", "01 00:00", "01 00:01", "01 00:00",
    ];
    assert_eq!(first_row(sql, Tz::UTC), json!([texts]));
}

#[test]
fn percentiles_are_exact_among_shuffled_values_and_nulls() {
    let sql = "SELECT percentile_approx(v, array(0.9, 0.0, 1.0)), percentile(v, 0.5)
        FROM (SELECT nullif(col * 37 % 101, 0) AS v FROM explode(sequence(0, 100)))";
    assert_eq!(first_row(sql, Tz::UTC), json!([[90, 1, 100], 50.5]));
}

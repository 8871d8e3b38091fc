use rillway_sql::{
    is_complete, lex, parse, parse_columns, parse_data_type, parse_duration, redact, split,
};

use crate::mutate;

const STATEMENTS: &[&str] = &[
    "CREATE OR REPLACE TABLE t (a INT PRIMARY KEY, p INT METADATA FROM 'partition', ts AS to_timestamp(r), \
     WATERMARK FOR ts AS ts - INTERVAL '5' SECOND) WITH (connector = 'kafka', password = SECRET p, 'k.a' = 1)",
    "CREATE QUERY q WITH (on_error = 'dead_letter') AS INSERT INTO o BY NAME SELECT * FROM v EMIT APPEND TRIGGER EVERY '5 seconds'",
    "CREATE MATERIALIZED VIEW v AS SELECT window.end, count(*) FILTER (WHERE a <=> 1L) FROM t GROUP BY window(ts, '1 minute')",
    "CREATE FUNCTION f(n ARRAY<STRUCT<a: INT, `b c`: MAP<STRING, DECIMAL(10, 2)>>>) RETURN transform(n, x -> x.a DIV 2)",
    "SELECT * FROM TABLE(SESSION(TABLE t PARTITION BY a, b, DESCRIPTOR(ts), INTERVAL 1 DAY 2 HOURS)) s",
    "SELECT r'\\d', 'a''b\\u00e9\\101', X'0aFF', 1.5e3BD, .5F, \"q\"\"\" /* c */ FROM v WATERMARK ts DELAY OF INTERVAL '1 02' DAY TO HOUR -- d",
    "WITH c AS (SELECT CASE WHEN !a THEN b[0].c END FROM t WITH (k = 'v') LATERAL VIEW explode(z) e AS y) SELECT * FROM c",
    "SELECT * FROM a JOIN b FOR SYSTEM_TIME AS OF a.ts ON a.k = b.k WHERE x BETWEEN 1 AND 2 EMIT CHANGES; FLUSH v;",
    "ALTER QUERY q SEEK TO TIMESTAMP '2024-01-01'; ALTER QUERY q RESUME SKIP TRIGGER ONCE",
    "UPDATE t SET a = 1 WHERE b IN (1, 2)",
    "SUBSCRIBE v AFTER 12",
    "SET TIME ZONE 'Asia/Tokyo'",
];

#[test]
fn statements() {
    mutate::text(STATEMENTS, 4000, |sql| {
        assert_eq!(lex(sql).map(|lexeme| lexeme.text).collect::<String>(), sql);
        let _ = (redact(sql), split(sql), is_complete(sql));
        if let Err(error) = parse(sql) {
            assert!(error.line as usize <= sql.split('\n').count(), "{error}");
        }
    });
}

#[test]
fn types_and_columns() {
    let samples = [
        "a INT, `b c` ARRAY<STRUCT<x: DECIMAL(10, 2), y MAP<STRING, TIMESTAMP_NTZ>>> NOT NULL",
        "STRUCT<a: ARRAY<ARRAY<VARCHAR(10)>>>",
    ];
    mutate::text(&samples, 4000, |text| {
        let _ = (parse_columns(text), parse_data_type(text));
    });
}

#[test]
fn durations() {
    let samples = [
        "5 seconds",
        "interval 1 day -2 hours 1.5 s",
        "100ms",
        "2 weeks 3 microseconds",
    ];
    mutate::text(&samples, 20_000, |text| {
        if let Ok(micros) = parse_duration(text)
            && micros > i64::MIN
        {
            assert_eq!(
                parse_duration(&format!("{micros} microseconds")),
                Ok(micros)
            );
        }
    });
}

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

fn refusal(sql: &str) -> String {
    parse(sql).expect_err(sql).to_string()
}

fn lowered(sql: &str) -> String {
    match parse(sql) {
        Ok(Statement::Select { query, .. }) => query.to_string(),
        other => panic!("{sql}: {other:?}"),
    }
}

fn created(sql: &str) -> Create {
    match parse(sql) {
        Ok(Statement::Create(create)) => *create,
        other => panic!("{sql}: {other:?}"),
    }
}

#[test]
fn table_has_every_kind_of_column() {
    let create = created(
        "CREATE OR REPLACE TABLE Readings (
           id STRING PRIMARY KEY, n INT NOT NULL, part INT METADATA FROM 'partition',
           nested MAP<STRING, ARRAY<STRUCT<a: INT, b STRING>>>, ts AS to_timestamp(id),
           WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
         ) WITH (connector = 'kafka', kafka.group.id = 7, password = SECRET pw, reset = true);",
    );
    assert!(create.or_replace && create.reset);
    assert_eq!(create.name, "readings");
    let Definition::Table(table) = create.definition else {
        panic!("not a table");
    };
    assert!(matches!(
        table.columns[1].kind,
        ColumnKind::Stored { not_null: true, .. }
    ));
    assert!(
        matches!(&table.columns[2].kind, ColumnKind::Metadata { key, .. } if key == "partition")
    );
    assert!(matches!(table.columns[4].kind, ColumnKind::Computed(_)));
    assert_eq!(table.primary_key[0].value, "id");
    assert_eq!(
        table.watermark.map(|watermark| watermark.delay),
        Some(5_000_000)
    );
    assert_eq!(
        table.options[1..],
        [
            ("kafka.group.id".into(), OptionValue::Text("7".into())),
            ("password".into(), OptionValue::Secret("pw".into())),
        ]
    );
}

#[test]
fn emit_and_trigger_are_not_aliases() {
    let emit = |sql| match parse(sql) {
        Ok(Statement::Select { emit, .. }) => emit.map(|emit| (emit.mode, emit.trigger)),
        other => panic!("{other:?}"),
    };
    assert_eq!(emit("SELECT 1 AS emit, trigger FROM t"), None);
    assert_eq!(
        emit("SELECT 1 EMIT UPDATE"),
        Some((EmitMode::Update, Trigger::Continuous))
    );
    assert_eq!(
        emit("SELECT * FROM t EMIT APPEND TRIGGER EVERY '1.5 seconds'"),
        Some((
            EmitMode::Append,
            Trigger::Every(Duration::from_millis(1500))
        ))
    );
    let Definition::Query(query) =
        created("CREATE QUERY q AS INSERT INTO o (SELECT * FROM t) TRIGGER AVAILABLE NOW")
            .definition
    else {
        panic!("not a query");
    };
    assert_eq!((query.mode, query.trigger), (None, Trigger::AvailableNow));
}

#[test]
fn short_statements() {
    let name = || "q".to_owned();
    let alter = |action| Statement::AlterQuery {
        name: name(),
        action,
    };
    let zone = Statement::Set {
        name: "timezone".into(),
        value: "Asia/Tokyo".into(),
    };
    let cases = [
        ("FLUSH", Statement::Flush(None)),
        ("await Q", Statement::Await(name())),
        (
            "SUBSCRIBE q AFTER 3",
            Statement::Subscribe {
                name: name(),
                after: Some(3),
            },
        ),
        (
            "ACK q 4",
            Statement::Ack {
                name: name(),
                batch: 4,
            },
        ),
        ("BACKUP TO 'b'", Statement::Backup { path: "b".into() }),
        (
            "SHOW CREATE MATERIALIZED VIEW q",
            Statement::Show(Show::Create(name())),
        ),
        ("SHOW TOPICS FROM q", Statement::Show(Show::Topics(name()))),
        (
            "DESCRIBE rillway.Queries",
            Statement::Describe("rillway.queries".into()),
        ),
        (
            "EXPLAIN ANALYZE q",
            Statement::ExplainObject {
                analyze: true,
                name: name(),
            },
        ),
        (
            "ALTER QUERY q SEEK TO 'earliest'",
            alter(AlterQuery::Seek(SeekTarget::Earliest)),
        ),
        (
            "ALTER QUERY q RESUME SKIP TRIGGER ONCE",
            alter(AlterQuery::Resume {
                skip: true,
                force: false,
                trigger: Some(Trigger::Once),
            }),
        ),
        ("SET TIME ZONE 'Asia/Tokyo'", zone.clone()),
        ("SET spark.sql.session.timeZone = Asia/Tokyo", zone),
    ];
    for (sql, expected) in cases {
        assert_eq!(parse(sql), Ok(expected), "{sql}");
    }
}

#[test]
fn layout_is_no_part_of_a_definition() {
    let view = |sql| created(sql).definition;
    let plain = view("CREATE VIEW v AS SELECT a + 1 FROM t");
    assert_eq!(
        plain,
        view("create view v as\n  select a+1 /* why */ from t")
    );
    assert_ne!(plain, view("CREATE VIEW v AS SELECT a + 2 FROM t"));
}

#[test]
fn relations_are_lowered() {
    let cases = [
        (
            "v WATERMARK ts DELAY OF INTERVAL '5' SECOND JOIN w x WATERMARK t DELAY OF INTERVAL 1 MINUTE ON true",
            "(SELECT * FROM v WHERE __watermark(ts, 5000000)) AS v JOIN (SELECT * FROM w x WHERE __watermark(t, 60000000)) AS x ON true",
        ),
        (
            "(SELECT 1) WATERMARK f(a) AS ts DELAY OF INTERVAL 0 SECONDS AS z",
            "(SELECT * FROM (SELECT *, f(a) AS ts FROM (SELECT 1)) WHERE __watermark(ts, 0)) AS z",
        ),
        (
            "TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND)) b",
            "HOP((SELECT * FROM bid), ts, INTERVAL '2 second', INTERVAL '10 second') b",
        ),
        (
            "SESSION(TABLE t PARTITION BY a, b, DESCRIPTOR(ts), INTERVAL '1 minute')",
            "SESSION((SELECT * FROM t), ts, INTERVAL '1 minute', a, b)",
        ),
        (
            "t WITH ('a.b' = 1, c = 'x') AS u",
            "t AS u WITH (`a.b` = '1', `c` = 'x')",
        ),
        (
            "o JOIN r FOR SYSTEM_TIME AS OF o.ts AS x ON o.k = x.k",
            "o JOIN r AS x FOR SYSTEM_TIME AS OF o.ts ON o.k = x.k",
        ),
        (
            "t LATERAL VIEW OUTER posexplode(a) e AS p, w",
            "t LATERAL VIEW OUTER posexplode(a) e AS p, w",
        ),
    ];
    for (written, expected) in cases {
        assert_eq!(
            lowered(&format!("SELECT * FROM {written}")),
            format!("SELECT * FROM {expected}")
        );
    }
}

#[test]
fn expressions_are_sparks() {
    let cases = [
        ("a <=> b", "a IS NOT DISTINCT FROM b"),
        ("!a AND 7 DIV 2 = 3", "NOT a AND 7 DIV 2 = 3"),
        ("-128Y - 1L", "CAST(-128 AS TINYINT) - CAST(1 AS BIGINT)"),
        (
            "t + INTERVAL 1 DAY -2 HOURS - x",
            "t + INTERVAL '1 day -2 hour' - x",
        ),
        (
            "exists(array(1), x -> x > \"a b\".c)",
            "exists(array(1), x -> x > \"a b\".c)",
        ),
        ("interval + top", "interval + top"),
    ];
    for (written, expected) in cases {
        assert_eq!(parse_expr(written).unwrap().to_string(), expected);
    }
    assert_eq!(
        lowered("SELECT from_json(v, 'a INT').* FROM t"),
        "SELECT from_json(v, 'a INT').* FROM t"
    );
}

#[test]
fn nested_calls_are_read_once() {
    let nested = format!(
        "{}position(a IN b){}",
        "position(".repeat(60),
        ", a)".repeat(60)
    );
    assert_eq!(
        parse_expr(&nested).unwrap().to_string().to_lowercase(),
        nested.to_lowercase()
    );
}

fn string_value(literal: &str) -> Option<String> {
    match parse_expr(literal) {
        Ok(ast::Expr::Value(value)) => value.value.into_string(),
        _ => None,
    }
}

#[test]
fn strings_take_sparks_escapes() {
    let cases = [
        (r"'\d+'", r"\d+"),
        (r"'\\d+'", r"\d+"),
        (r"r'\\d\'", r"\\d\"),
        (r"'it''s \'so\'\n'", "it's 'so'\n"),
        (r"'\u00e9\uD83D\uDE00\U0001F600\101\%'", "é😀😀A\\%"),
    ];
    for (literal, value) in cases {
        assert_eq!(string_value(literal).as_deref(), Some(value));
    }
}

#[test]
fn durations() {
    assert_eq!(parse_duration("1 day 2 Hours"), Ok(26 * 3_600_000_000));
    assert_eq!(parse_duration("0.3s"), Ok(300_000));
    assert_eq!(parse_duration("interval -5 ms"), Ok(-5_000));
    let ranged = parse_expr("INTERVAL '-1:02.5' MINUTE TO SECOND").unwrap();
    assert_eq!(interval_micros(&ranged), Ok(-62_500_000));
    let cause = |text| parse_duration(text).unwrap_err().message;
    assert!(cause("5 secnds").ends_with("did you mean seconds?"));
    assert!(cause("1 month").ends_with("no fixed length; use days"));
    assert!(cause("99999999999 weeks").ends_with("too long"));
    assert!(cause("").contains("a number and a unit"));
}

#[test]
fn errors_give_the_place_and_the_nearest_keyword() {
    let cases = [
        (
            "SELEC 1",
            "line 1, column 1: expected a statement, found SELEC; did you mean SELECT?",
        ),
        (
            "SELECT a\n  FORM t",
            "line 2, column 8: expected the end of the statement, found t; did you mean FROM for FORM?",
        ),
        (
            "SELECT 1 EMIT APEND",
            "line 1, column 15: expected APPEND, UPDATE, COMPLETE or CHANGES, found APEND; did you mean APPEND?",
        ),
        (
            "SELECT 1 +",
            "line 1, column 11: expected an expression, found the end of the statement",
        ),
        (
            "CREATE TABLE t (a INT, A INT)",
            "line 1, column 24: \"A\" is named twice; names ignore case",
        ),
        (
            "CREATE CONNECTION c WITH (username 'x')",
            "line 1, column 36: expected \"=\", found a string",
        ),
        (
            "CREATE CONNECTION c WITH (password 'x')",
            "line 1, column 36: write password = '…' or password = SECRET name, then a comma or \")\"",
        ),
    ];
    for (sql, expected) in cases {
        assert_eq!(refusal(sql), expected);
    }
    let error = parse_at("SELECT 'a", 7, 3).unwrap_err();
    assert_eq!((error.line, error.column), (7, 10));
}

#[test]
fn tall_trees_are_refused_and_wide_ones_are_not() {
    let repeated = |start: &str, part: &str| format!("{start}{}", part.repeat(5_000));
    for (start, part) in [
        ("SELECT 1", " + 1"),
        ("SELECT a", " OR a = 1"),
        ("SELECT ", "("),
        ("SELECT ", "- "),
        ("SELECT a", "::MAP<INT, INT>"),
        ("SELECT a", " + CASE WHEN a THEN 1 END"),
        ("SELECT 1", " UNION SELECT 1"),
        ("SELECT 1 FROM t", ", t"),
        ("SELECT 1 FROM t", " JOIN t ON true"),
        ("WITH t AS (SELECT 1)", ", t AS (SELECT * FROM t)"),
    ] {
        assert!(
            refusal(&repeated(start, part)).contains("which is the limit"),
            "{part}"
        );
    }
    for (start, part, end) in [
        ("SELECT 1", ", a + 1", ""),
        ("SELECT 1 FROM t WHERE a IN (0", ", -1", ")"),
        ("SELECT CASE", " WHEN a = 1 THEN -2", " END"),
        ("INSERT INTO t VALUES (0)", ", (-1)", ""),
    ] {
        assert_eq!(parse(&(repeated(start, part) + end)).err(), None, "{part}");
    }
    assert!(refusal(&" ".repeat(MAX_STATEMENT_BYTES + 1)).contains("16 MiB"));
}

#[test]
fn scripts_split_at_semicolons_outside_quotes() {
    let pieces = split("-- a;\nSELECT ';' ;; /* ; */ SELECT\n`;`;\n-- done");
    let found: Vec<_> = pieces.iter().map(|p| (p.text, p.line, p.column)).collect();
    assert_eq!(found, [("SELECT ';'", 2, 1), ("SELECT\n`;`", 2, 23)]);
    assert!(is_complete("SELECT 1; -- so"));
    assert!(!is_complete("SELECT ';"));
}

#[test]
fn places_move_from_a_statement_to_its_script() {
    let piece = split("SELECT 1;\n\n  SELECT a,\nb")[1];
    assert_eq!(
        piece.relocate("line 1, column 8: no a"),
        "line 3, column 10: no a"
    );
    assert_eq!(
        piece.relocate("v: line 2, column 1: no b"),
        "v: line 4, column 1: no b"
    );
    assert_eq!(piece.relocate("line noise"), "line noise");
}

#[test]
fn secrets_are_hidden() {
    let cases = [
        (
            "WITH (user = 'a', Password = 'b')",
            "WITH (user = 'a', Password = '***')",
        ),
        (
            "SET ('kafka.sasl.jaas.config'='x')",
            "SET ('kafka.sasl.jaas.config'='***')",
        ),
        ("WITH (password = Secret pw)", "WITH (password = Secret pw)"),
        ("WITH (password = secret)", "WITH (password = '***')"),
        ("WITH (password 'unfinished", "WITH (password '***'"),
        (
            "WITH (url = 'postgres://a:b@h/d?password=c&x=1')",
            "WITH (url = 'postgres://a:***@h/d?password=***&x=1')",
        ),
        ("WITH (password \"a\")", "WITH (password '***')"),
        (
            "WITH (url = \"mysql://a:b@h\")",
            "WITH (url = \"mysql://a:***@h\")",
        ),
        (
            "WITH (url = 'mysql://h?pwd=a b;c@d&f')",
            "WITH (url = 'mysql://h?pwd=***&f')",
        ),
        (
            "WITH (url = 'a=b password = c;d e=f')",
            "WITH (url = 'a=b password = *** e=f')",
        ),
        (
            "WITH (url = 'a=b password=''c d''')",
            "WITH (url = 'a=b password=***')",
        ),
        (
            "WITH (c = 'Endpoint=a;AccountKey=b==;')",
            "WITH (c = 'Endpoint=a;AccountKey=***;')",
        ),
        ("SELECT 1 WHERE token = 'a'", "SELECT 1 WHERE token = 'a'"),
    ];
    for (sql, expected) in cases {
        assert_eq!(redact(sql), expected);
    }
}

#[test]
fn a_trigger_shows_its_period_in_a_whole_unit() {
    for period in ["1 second", "90 seconds", "1500 milliseconds", "1 day"] {
        let micros = parse_duration(period).unwrap().unsigned_abs();
        let trigger = Trigger::Every(Duration::from_micros(micros));
        assert_eq!(trigger.to_string(), format!("EVERY '{period}'"));
    }
}

#[test]
fn an_interval_type_names_its_fields() {
    for text in ["INTERVAL", "INTERVAL DAY", "ARRAY<INTERVAL YEAR TO MONTH>"] {
        assert_eq!(parse_data_type(text).unwrap().to_string(), text);
    }
}

#[test]
fn a_password_in_a_comment_is_hidden() {
    assert_eq!(
        redact("WITH (-- 'sasl.password' = 'p q',\n a = 1 /* pg://u:p@h */) -- the token expires"),
        "WITH (-- 'sasl.password' = ***\n a = 1 /* pg://u:***@h */) -- the token expires"
    );
}

const FRAGMENTS: &str = "SELECT FROM ( ) , TABLE TUMBLE SESSION DESCRIPTOR WATERMARK DELAY OF WITH \
    PARTITION BY AS INTERVAL '1s' SECOND TO t = - 1L . EMIT CREATE VIEW ' \\ é /* ; < >>";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn any_text_parses_or_fails_at_a_place(
        words in prop::collection::vec(prop::sample::select(FRAGMENTS.split(' ').collect::<Vec<_>>()), 0..12)
    ) {
        let sql = format!("SELECT * FROM {}", words.join(" "));
        prop_assert_eq!(&lex(&sql).map(|lexeme| lexeme.text).collect::<String>(), &sql);
        prop_assert!(redact(&sql).starts_with("SELECT"));
        prop_assert!(parse(&sql).err().is_none_or(|error| error.line == 1));
    }

    #[test]
    fn quoted_strings_read_back(text in "[a'\\\\nu0é\n]{0,8}") {
        prop_assert_eq!(string_value(&quote_string(&text)), Some(text));
    }
}

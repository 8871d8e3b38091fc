//! What needs no broker. The tests under `tests/` use a real one.

use super::*;

fn table(extra: &[(&str, &str)]) -> Result<Arc<dyn Connector>> {
    let options = [("connector", "kafka"), ("kafka.bootstrap.servers", "")];
    let spec = TableSpec {
        name: "t".into(),
        columns: Vec::new(),
        primary_key: Vec::new(),
        options: options
            .iter()
            .chain(extra)
            .map(|&(key, value)| (key.into(), value.into()))
            .collect(),
        timezone: chrono_tz::UTC,
        paths: Default::default(),
    };
    Ok(crate::open(spec)?.connector)
}

#[test]
fn wrong_options_are_named() {
    for (options, expected) in [
        (
            &[("startingOffset", "earliest")][..],
            "Did you mean 'startingOffsets'?",
        ),
        (&[("on_eror", "fail")], "Did you mean 'on_error'?"),
        (
            &[("startingOffsets", "first")],
            "must be 'earliest', 'latest' or JSON",
        ),
        (
            &[("subscribe", "a"), ("assign", r#"{"a":[0]}"#)],
            "only one of",
        ),
        (
            &[("kafka.auto.offset.reset", "earliest")],
            "use startingOffsets",
        ),
        (&[("kafka.plugin.library.paths", "x")], "would run code"),
        (
            &[("kafka.sasl.pasword", "hunter2")],
            "No such configuration property",
        ),
        (
            &[(
                "kafka.sasl.jaas.config",
                "Module required password='hunter2';",
            )],
            "must hold username",
        ),
    ] {
        let error = table(options).err().unwrap().to_string();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

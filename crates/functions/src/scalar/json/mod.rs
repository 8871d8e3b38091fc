//! JSON and CSV in strings. Whole documents go through the decoder and encoder that tables use.

mod csv;
mod infer;
mod options;
mod path;

use jiter::Jiter;
use rillway_formats::json::{DecodeOptions, Decoder, EncodeOptions, Encoder};

use super::lists::string_lists;
use super::prelude::*;
use options::Options;
use path::Path;

pub const FUNCTIONS: &[Function] = &[
    function(
        "from_json(json, schema[, options])",
        "Reads a struct, array or map, with a schema such as `'a INT, b STRING'`. What does not fit is NULL. Options: `mode` (`PERMISSIVE`, `FAILFAST`), `timestampFormat`, `timestampNTZFormat`, `dateFormat`, `timeZone`.",
        from_json,
    ),
    function(
        "to_json(value[, options])",
        "Writes a struct, array or map. Options: `ignoreNullFields`, and the formats and zone of `from_json`.",
        to_json,
    ),
    function(
        "get_json_object(json, path)",
        "The text at a path such as `$.a[0].b` or `$.a[*].b`, or NULL.",
        |c| extract(c, |path| Ok(Path::new(path))),
    ),
    function(
        "schema_of_json(json)",
        "The type of a literal sample, as `from_json` takes it.",
        |c| Ok(lit(type_name(&infer::type_of(&c.literal_text(0)?)?))),
    ),
    function("__json_member(json, key)", "", |c| {
        extract(c, |key| Ok(Some(Path::member(key))))
    }),
    function(
        "json_array_length(json)",
        "The length of an array, or NULL for anything else.",
        |c| {
            c.taking(&[STRING])?.returning(INT, |a| {
                let json = a.bytes(0);
                a.numbers(|row| Ok(array_length(&mut Jiter::new(&json[row])).ok()))
            })
        },
    ),
    function(
        "json_object_keys(json)",
        "The keys of an object, or NULL for anything else.",
        |c| {
            c.taking(&[STRING])?.returning(array_of(STRING), |a| {
                let json = a.bytes(0);
                string_lists(a, |row, out| {
                    let whole = each_key(&json[row], |_| {}).is_ok();
                    Ok(whole && each_key(&json[row], |key| out.append_value(key)).is_ok())
                })
            })
        },
    ),
    function(
        "from_csv(line, schema[, options])",
        "Reads a struct. Options: `sep`, `nullValue`, and those of `from_json`.",
        csv::from_csv,
    ),
    function(
        "to_csv(struct[, options])",
        "Writes one line. Options: `sep`, `nullValue`, and the formats and zone of `from_json`.",
        csv::to_csv,
    ),
];

fn from_json(c: Call) -> Result<Expr> {
    let returns = parse_schema(&c.literal_text(1)?)?;
    let given = Options::new(&c, 2, &["mode"])?;
    let fail_fast = given.fail_fast()?;
    let options = given.decode(DecodeOptions::for_function(given.timezone))?;
    if let Err(cause) = Decoder::new(&returns, &options) {
        refuse!("from_json cannot read {}: {cause}", type_name(&returns));
    }
    c.coerce(0, &STRING)?.returning(returns, move |a| {
        const SAMPLE_ROWS: usize = 32;
        a.null_with(1);
        let (json, mut decoder) = (a.text(0), Decoder::new(&a.returns, &options)?);
        for row in 0..a.rows {
            match json.get(row) {
                None => decoder.push_null(),
                Some(text) if !fail_fast => decoder.push_permissive(text.as_bytes()),
                Some(text) => decoder.push(text.as_bytes()).map_err(|cause| {
                    failure!(
                        "from_json cannot read '{}': {cause}; without FAILFAST it gives NULL",
                        excerpt(text)
                    )
                })?,
            }
            if row == SAMPLE_ROWS {
                decoder.reserve(a.rows);
            }
        }
        Ok(decoder.finish()?)
    })
}

fn to_json(c: Call) -> Result<Expr> {
    if !c.types[0].is_nested() {
        return c.mismatch(0, "a STRUCT, an ARRAY or a MAP");
    }
    let given = Options::new(&c, 1, &["ignoreNullFields"])?;
    let mut options = given.encode(EncodeOptions::for_function(given.timezone))?;
    options.explicit_nulls = given
        .get("ignoreNullFields")
        .is_some_and(|ignore| ignore.eq_ignore_ascii_case("false"));
    c.returning(STRING, move |a| {
        a.null_with(1);
        let encoder = Encoder::new(&a.array(0)?, &options)?;
        a.binaries(|row, out| {
            encoder.write(row, out);
            Ok(true)
        })
    })
}

fn extract(c: Call, compile: fn(&str) -> Result<Option<Path>, String>) -> Result<Expr> {
    let c = c.taking(&[STRING])?;
    let path = Compiled::new(&c, 1, compile)?;
    c.returning(STRING, move |a| {
        let (json, mut path) = (a.bytes(0), path.rows(a));
        a.binaries(|row, out| {
            Ok(path
                .get(row)?
                .as_ref()
                .is_some_and(|path| path.extract(&json[row], out)))
        })
    })
}

fn array_length(json: &mut Jiter) -> jiter::JiterResult<i32> {
    let (mut next, mut length) = (json.next_array()?, 0);
    while let Some(element) = next {
        json.known_skip(element)?;
        (next, length) = (json.array_step()?, length + 1);
    }
    Ok(length)
}

fn each_key(json: &[u8], mut found: impl FnMut(&str)) -> jiter::JiterResult<()> {
    let mut json = Jiter::new(json);
    let mut more = json.next_object()?.map(&mut found).is_some();
    while more {
        json.next_skip()?;
        more = json.next_key()?.map(&mut found).is_some();
    }
    Ok(())
}

//! Bytes as text, and text as bytes.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use datafusion_spark::function::{math, string as spark};

use super::prelude::*;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub const FUNCTIONS: &[Function] = &[
    function(
        "base64(bytes)",
        "In Base64, with a line break after every 76 characters.",
        |c| {
            c.taking(&[BINARY])?.returning(STRING, |a| {
                const BYTES_PER_LINE: usize = 57;
                let bytes = a.bytes(0);
                a.texts(|row, out| {
                    for (count, line) in bytes[row].chunks(BYTES_PER_LINE).enumerate() {
                        out.push_str(if count == 0 { "" } else { "\r\n" });
                        BASE64.encode_string(line, out);
                    }
                    Ok(true)
                })
            })
        },
    ),
    function(
        "unbase64(str)",
        "Out of Base64, skipping characters that are no part of it.",
        |c| {
            c.taking(&[STRING])?.returning(BINARY, |a| {
                let (text, mut digits) = (a.text(0), Vec::new());
                a.binaries(|row, out| {
                    digits.clear();
                    digits.extend(
                        text[row]
                            .bytes()
                            .filter(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte)),
                    );
                    BASE64
                        .decode_vec(&digits, out)
                        .map(|()| true)
                        .map_err(|_| failure!("'{}' is not Base64", excerpt(&text[row])))
                })
            })
        },
    ),
    function(
        "hex(value)",
        "An integer, a string or bytes in hexadecimal.",
        |c| {
            let kind = if c.types[0].is_numeric() {
                BIGINT
            } else if c.types[0] == BINARY {
                BINARY
            } else {
                STRING
            };
            c.taking(&[kind])?.library(math::hex(), STRING)
        },
    ),
    function("unhex(str)", "Out of hexadecimal, or NULL.", |c| {
        c.taking(&[STRING])?.library(math::unhex(), BINARY)
    }),
    function(
        "to_binary(str[, format])",
        "Reads `hex` (the default), `base64` or `utf-8`.",
        |c| {
            c.or(1, "hex")
                .taking(&[STRING])?
                .library(spark::to_binary(), BINARY)
        },
    ),
    function(
        "try_to_binary(str[, format])",
        "The same, or NULL for malformed text.",
        |c| {
            c.or(1, "hex")
                .taking(&[STRING])?
                .library(spark::try_to_binary(), BINARY)
        },
    ),
    function(
        "encode(str, charset)",
        "The bytes in `UTF-8`, `US-ASCII`, `ISO-8859-1`, `UTF-16`, `UTF-16BE` or `UTF-16LE`.",
        |c| c.taking(&[STRING])?.library(spark::encode(), BINARY),
    ),
    function(
        "decode(bytes, charset[, ...])",
        "The text of bytes in one of those charsets. `decode(value, match, result, …[, default])` chooses as `CASE` does.",
        decode,
    ),
    function("is_valid_utf8(bytes)", "Whether they are UTF-8.", |c| {
        c.taking(&[BINARY])?.returning(BOOLEAN, |a| {
            let bytes = a.bytes(0);
            a.booleans(|row| Ok(Some(std::str::from_utf8(&bytes[row]).is_ok())))
        })
    }),
];

type Decode = fn(&[u8], &mut String) -> Option<()>;

fn decode(c: Call) -> Result<Expr> {
    if c.len() > 2 {
        let mut branches = Vec::new();
        for pair in c.args[1..].chunks_exact(2) {
            branches.extend([
                c.other("equal_null", vec![c.arg(0), pair[0].clone()])?,
                pair[1].clone(),
            ]);
        }
        branches.push(if c.len().is_multiple_of(2) {
            c.arg(c.len() - 1)
        } else {
            null()
        });
        return super::conditional::case(c.on(branches)?);
    }
    let c = c.taking(&[BINARY, STRING])?;
    let charset = Compiled::new(&c, 1, charset)?;
    c.returning(STRING, move |a| {
        let (bytes, name, mut charset) = (a.bytes(0), a.text(1), charset.rows(a));
        a.texts(|row, out| match charset.get(row)?(&bytes[row], out) {
            Some(()) => Ok(true),
            None => Err(failure!(
                "decode: the bytes are not valid {}; CAST(… AS STRING) replaces bad ones",
                &name[row]
            )),
        })
    })
}

fn charset(name: &str) -> Result<Decode, String> {
    Ok(match name.to_ascii_uppercase().as_str() {
        "UTF-8" => |bytes, out| {
            std::str::from_utf8(bytes)
                .ok()
                .map(|text| out.push_str(text))
        },
        "US-ASCII" => |bytes, out| {
            bytes
                .is_ascii()
                .then(|| out.extend(bytes.iter().copied().map(char::from)))
        },
        "ISO-8859-1" => |bytes, out| {
            out.extend(bytes.iter().copied().map(char::from));
            Some(())
        },
        "UTF-16BE" => |bytes, out| utf16(bytes, u16::from_be_bytes, out),
        "UTF-16LE" => |bytes, out| utf16(bytes, u16::from_le_bytes, out),
        "UTF-16" => |bytes, out| match bytes {
            [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes, out),
            [0xFE, 0xFF, rest @ ..] | rest => utf16(rest, u16::from_be_bytes, out),
        },
        _ => {
            return Err(format!(
                "unknown charset '{}'; use UTF-8, US-ASCII, ISO-8859-1, UTF-16, UTF-16BE or UTF-16LE",
                excerpt(name)
            ));
        }
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16, out: &mut String) -> Option<()> {
    let (pairs, []) = bytes.as_chunks() else {
        return None;
    };
    char::decode_utf16(pairs.iter().copied().map(unit))
        .try_for_each(|character| character.ok().map(|character| out.push(character)))
}

//! String literals, with Spark's escapes.

/// A literal that reads back as `text`.
pub fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// A quoted name that reads back as `name`.
pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// The value of what stands between a string's quotes.
pub(crate) fn unescape(body: &str) -> String {
    let mut value = String::with_capacity(body.len());
    let mut rest = body;
    while let Some(at) = rest.find(['\\', '\'']) {
        value.push_str(&rest[..at]);
        let after = &rest[at + 1..];
        let (character, length) = match rest.as_bytes()[at] {
            b'\'' => ('\'', usize::from(after.starts_with('\''))),
            // An unknown escape keeps its backslash.
            _ => escape(after).unwrap_or(('\\', 0)),
        };
        value.push(character);
        rest = &after[length..];
    }
    value + rest
}

/// The character that the text after a backslash stands for, and how many bytes it takes.
fn escape(text: &str) -> Option<(char, usize)> {
    let simple = match text.as_bytes() {
        [b'u', ..] => return utf16_escape(text),
        [b'U', ..] => return Some((char::from_u32(number(text.get(1..9)?, 16)?)?, 9)),
        [b'0' | b'1', b'0'..=b'7', b'0'..=b'7', ..] => {
            return Some((char::from_u32(number(&text[..3], 8)?)?, 3));
        }
        [b'0', ..] => '\0',
        [b'b', ..] => '\u{8}',
        [b'n', ..] => '\n',
        [b'r', ..] => '\r',
        [b't', ..] => '\t',
        [b'Z', ..] => '\u{1a}',
        [same @ (b'\\' | b'\'' | b'"'), ..] => char::from(*same),
        _ => return None,
    };
    Some((simple, 1))
}

fn utf16_escape(text: &str) -> Option<(char, usize)> {
    let first = number(text.get(1..5)?, 16)?;
    if let Some(character) = char::from_u32(first) {
        return Some((character, 5));
    }
    let second = number(text.get(5..11)?.strip_prefix("\\u")?, 16)?;
    let pair = char::decode_utf16([first as u16, second as u16]).next()?;
    Some((pair.ok()?, 11))
}

fn number(digits: &str, radix: u32) -> Option<u32> {
    digits
        .chars()
        .try_fold(0, |sum, digit| Some(sum * radix + digit.to_digit(radix)?))
}

//! The options of the format `csv`.

use rillway_formats::csv::Dialect;

use crate::{Options, Result};

pub fn take_dialect(options: &mut Options, dialect: &mut Dialect) -> Result<()> {
    let mut separator = |name| {
        options.take_with(name, "one or more characters, and no line break", |value| {
            let is_usable = !value.is_empty() && !value.contains(['\n', '\r']);
            is_usable.then(|| value.replace("\\t", "\t"))
        })
    };
    if let Some(separator) = separator("sep")?.or(separator("delimiter")?) {
        dialect.separator = separator;
    }
    let mut character = |name| {
        options.take_with(name, "one ASCII character, or none", |value| {
            match value.as_bytes() {
                [] | [0] => Some(None),
                [only] if only.is_ascii_graphic() => Some(Some(*only)),
                _ => None,
            }
        })
    };
    dialect.quote = character("quote")?.unwrap_or(dialect.quote);
    dialect.escape = character("escape")?
        .flatten()
        .filter(|&escape| Some(escape) != dialect.quote);
    if dialect
        .quote
        .is_some_and(|quote| dialect.separator.contains(char::from(quote)))
    {
        return Err(options.invalid("option sep must not hold the quote character"));
    }
    dialect.null_value = options.take("nullValue").unwrap_or_default();
    dialect.decimal_separator =
        options.take_choice("decimalSeparator", &[(".", '.'), (",", ',')])?;
    for (name, flag) in [
        ("ignoreLeadingWhiteSpace", &mut dialect.trim_start),
        ("ignoreTrailingWhiteSpace", &mut dialect.trim_end),
        ("quoteAll", &mut dialect.quote_all),
        ("escapeFormulas", &mut dialect.escape_formulas),
    ] {
        *flag = options.take_bool(name)?.unwrap_or(false);
    }
    Ok(())
}

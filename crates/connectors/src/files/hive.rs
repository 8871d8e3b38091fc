//! Folders named `key=value`, spelt as Hive and Spark spell them.

use std::fmt::Write;
use std::path::Path;

/// Stands for NULL, and for empty text.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

pub fn folder_name(key: &str, value: Option<&str>) -> String {
    let value = value.filter(|value| !value.is_empty());
    let mut name = String::new();
    escape(key, &mut name);
    name.push('=');
    escape(value.unwrap_or(NO_VALUE), &mut name);
    name
}

/// The keys and values in the folders above a file, outermost first.
pub fn folder_values(file: &Path) -> Vec<(String, Option<String>)> {
    let folders = file.parent().into_iter().flatten();
    let pairs = folders.filter_map(|name| name.to_str()?.split_once('='));
    pairs
        .filter(|(key, _)| !key.is_empty())
        .map(|(key, value)| {
            let has_value = !value.is_empty() && value != NO_VALUE;
            (unescape(key), has_value.then(|| unescape(value)))
        })
        .collect()
}

fn escape(text: &str, out: &mut String) {
    for character in text.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
            write!(out, "%{:02X}", character as u8).ok();
        } else {
            out.push(character);
        }
    }
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .into_owned()
}

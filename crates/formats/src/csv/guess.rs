//! The type of a column, from a sample of its cells.

use arrow::datatypes::{DataType, TimeUnit};

use super::Dialect;
use super::decode::push_cell;
use crate::columns::{Column, DecodeOptions};

/// The narrowest type that holds every cell so far without changing what it says.
pub struct TypeGuess {
    candidates: Vec<Column>,
    point: Option<char>,
    null_value: String,
    /// Words such as `Nan` parse as numbers, but alone they make no column numeric.
    has_evidence: bool,
}

impl TypeGuess {
    pub fn new(dialect: &Dialect, options: &DecodeOptions) -> Self {
        let types = [
            DataType::Boolean,
            DataType::Int64,
            DataType::Float64,
            DataType::Date32,
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        ];
        let columns = types.iter().flat_map(|kind| Column::new(kind, options));
        Self {
            candidates: columns.collect(),
            point: dialect.decimal_separator,
            null_value: dialect.null_value.clone(),
            has_evidence: false,
        }
    }

    pub fn add(&mut self, cell: &str) {
        let text = cell.trim();
        if text.is_empty() || cell == self.null_value {
            return;
        }
        let is_boolean = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
        self.has_evidence |= is_boolean || text.bytes().any(|byte| byte.is_ascii_digit());
        let digits = text.trim_start_matches('-');
        let is_whole = digits.bytes().all(|byte| byte.is_ascii_digit());
        let is_code = matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        self.candidates.retain_mut(|column| {
            let is_faithful = match column.data_type {
                DataType::Boolean => is_boolean,
                DataType::Int64 => !is_code && !text.contains(self.point.unwrap_or('.')),
                DataType::Float64 => !(is_code || is_whole && digits.len() > 15),
                DataType::Date32 => text.len() >= 8 && !text.contains(':'),
                _ => text.len() >= 8,
            };
            is_faithful && push_cell(text, column, self.point).is_some()
        });
    }

    pub fn data_type(&self) -> DataType {
        match self.candidates.first() {
            Some(column) if self.has_evidence => column.data_type.clone(),
            _ => DataType::Utf8,
        }
    }
}

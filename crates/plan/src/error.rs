//! Why a statement cannot be planned, in the user's terms.

use std::fmt;

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::tokenizer::Span;
use rillway_operators::OperatorError;

pub type Result<T, E = PlanError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanErrorKind {
    Invalid,
    /// A table, view or function does not exist.
    NotFound,
}

/// Displays as `line 1, column 8: message`.
#[derive(Clone, Debug, thiserror::Error)]
pub struct PlanError {
    pub kind: PlanErrorKind,
    pub message: String,
    /// Line and column, both from 1.
    pub position: Option<(u64, u64)>,
}

impl PlanError {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self {
            kind: PlanErrorKind::Invalid,
            message: message.into(),
            position: None,
        }
    }

    /// Says that there is no such `what`, and suggests the nearest of `known`.
    pub(crate) fn not_found(what: &str, name: &str, known: Vec<String>) -> Self {
        let message = format!(
            "{what} \"{name}\" does not exist.{}",
            suggestion(name, &known)
        );
        Self {
            kind: PlanErrorKind::NotFound,
            message,
            position: None,
        }
    }

    pub(crate) fn unknown_column(name: &str, mut known: Vec<String>) -> Self {
        const LISTED: usize = 20;
        known.retain(|column| !column.starts_with("__") && column == crate::names::shown(column));
        let mut seen = std::collections::HashSet::new();
        known.retain(|column| seen.insert(column.clone()));
        let last_part = name.rsplit('.').next().unwrap_or(name);
        let mut hint = suggestion(last_part, &known);
        if hint.is_empty() && (1..=LISTED).contains(&known.len()) {
            hint = format!(" The columns are {}.", known.join(", "));
        }
        Self::invalid(format!("column \"{name}\" does not exist.{hint}"))
    }

    /// Places the error, unless it already has a place.
    pub(crate) fn at(mut self, span: Span) -> Self {
        if self.position.is_none() && span.start.line > 0 {
            self.position = Some((span.start.line, span.start.column));
        }
        self
    }

    /// Blames a stored definition. A position would point into another statement, so it goes.
    pub(crate) fn within(self, what: &str, name: &str) -> Self {
        Self {
            message: format!("in {what} \"{name}\": {}", self.message),
            position: None,
            ..self
        }
    }
}

fn suggestion(name: &str, known: &[String]) -> String {
    let nearest = rillway_sql::nearest(name, known).filter(|near| !near.eq_ignore_ascii_case(name));
    nearest
        .map(|near| format!(" Did you mean \"{near}\"?"))
        .unwrap_or_default()
}

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((line, column)) = self.position {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl From<DataFusionError> for PlanError {
    fn from(error: DataFusionError) -> Self {
        let first = error.iter().next().unwrap_or(&error);
        let mut converted = match first.find_root() {
            DataFusionError::SchemaError(cause, _) => from_schema_error(cause),
            DataFusionError::External(cause) if cause.is::<Self>() => cause
                .downcast_ref::<Self>()
                .cloned()
                .unwrap_or_else(|| Self::invalid("")),
            root => Self::invalid(plain_words(&rillway_functions::error_text(root))),
        };
        let span = first.diagnostic().and_then(|diagnostic| diagnostic.span);
        let position = span.map(|span| (span.start.line, span.start.column));
        converted.position = converted.position.or(position);
        converted
    }
}

fn from_schema_error(error: &SchemaError) -> PlanError {
    PlanError::invalid(match error {
        SchemaError::FieldNotFound {
            field,
            valid_fields,
        } => {
            let known = valid_fields
                .iter()
                .map(|column| column.name.clone())
                .collect();
            return PlanError::unknown_column(&field.flat_name(), known);
        }
        SchemaError::AmbiguousReference { field } => {
            format!(
                "column \"{}\" is ambiguous. Qualify it with its table's name.",
                field.name
            )
        }
        SchemaError::DuplicateQualifiedField { qualifier, .. } => {
            format!("\"{qualifier}\" names two relations in one FROM. Give each its own alias.")
        }
        SchemaError::DuplicateUnqualifiedField { name } => {
            format!("two columns are named \"{name}\". Give each its own alias.")
        }
    })
}

/// Rewords the commonest of DataFusion's messages, which speak of its own plan nodes.
fn plain_words(message: &str) -> String {
    if message.starts_with("Cannot create filter with non-boolean") {
        return "a condition must be BOOLEAN. Compare the value with another.".to_owned();
    }
    if message.starts_with("Too many columns!") {
        return "this subquery must give one column. To match on several, use EXISTS.".to_owned();
    }
    let ungrouped = message.split_once("must be in GROUP BY or an aggregate function");
    match ungrouped.and_then(|(_, rest)| rest.split('"').nth(1)) {
        Some(column) => {
            let column = column
                .strip_prefix("__")
                .and_then(|name| name.split_once('.'))
                .map_or(column, |(_, name)| name);
            format!("column \"{column}\" must be in GROUP BY or inside an aggregate function.")
        }
        None => message.to_owned(),
    }
}

impl From<PlanError> for DataFusionError {
    fn from(error: PlanError) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<ArrowError> for PlanError {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<OperatorError> for PlanError {
    fn from(error: OperatorError) -> Self {
        match error {
            OperatorError::Evaluation(error) => error.into(),
            other => Self::invalid(other.to_string()),
        }
    }
}

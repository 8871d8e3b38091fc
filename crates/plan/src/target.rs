//! Matches a query's columns to those of the table that it is inserted into.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use rillway_functions::{Tz, can_store, type_name};

use crate::{Matching, PlanError, Result, Target, names};

impl Target {
    /// For each column of the table, which of the `given` columns fills it.
    pub(crate) fn sources(&self, given: &[String]) -> Result<Vec<Option<usize>>> {
        let columns = names::field_names(&self.schema);
        let wanted = match &self.matching {
            Matching::ByPosition => &columns,
            Matching::Listed(listed) => listed,
            Matching::ByName => given,
        };
        if wanted.len() != given.len() {
            return Err(PlanError::invalid(format!(
                "the insert into \"{}\" needs {} columns ({}), but is given {}.",
                self.table,
                wanted.len(),
                wanted.join(", "),
                given.len()
            )));
        }
        let mut sources = vec![None; columns.len()];
        for (source, name) in wanted.iter().enumerate() {
            let Some(column) = names::position(&self.schema, name) else {
                return Err(PlanError::unknown_column(name, columns.clone())
                    .within("the insert into", &self.table));
            };
            if sources[column].replace(source).is_some() {
                return Err(PlanError::invalid(format!(
                    "the insert into \"{}\" fills column \"{name}\" twice.",
                    self.table
                )));
            }
        }
        Ok(sources)
    }

    pub(crate) fn conform(&self, plan: LogicalPlan, timezone: Tz) -> Result<LogicalPlan> {
        let given = plan.schema();
        let sources = self.sources(&names::field_names(given.as_arrow()))?;
        let mut columns = Vec::new();
        for (field, source) in self.schema.fields().iter().zip(sources) {
            let value = match source.map(|source| given.qualified_field(source)) {
                None => lit(ScalarValue::try_new_null(field.data_type())?),
                Some(source) if source.1.data_type() == field.data_type() => {
                    Expr::Column(source.into())
                }
                Some(source) if takes(field.data_type(), source.1.data_type()) => {
                    rillway_functions::cast(
                        Expr::Column(source.into()),
                        field.data_type().clone(),
                        timezone,
                    )
                }
                Some((_, source)) => {
                    return Err(PlanError::invalid(format!(
                        "column \"{}\" of \"{}\" is {}, and cannot take \"{}\", which is {}. Convert it with CAST.",
                        field.name(),
                        self.table,
                        type_name(field.data_type()),
                        names::shown(source.name()),
                        type_name(source.data_type()),
                    )));
                }
            };
            columns.push(value.alias(field.name()));
        }
        Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
    }
}

/// Spark's rule, and text for bytes and times, as Kafka values and literals need.
fn takes(column: &DataType, value: &DataType) -> bool {
    let from_text = matches!(
        column,
        DataType::Binary | DataType::Date32 | DataType::Timestamp(..)
    );
    can_store(value, column) || (from_text && *value == DataType::Utf8)
}

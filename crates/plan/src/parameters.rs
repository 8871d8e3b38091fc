//! The types that a statement's parameters should have, for drivers that ask before they bind.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use rillway_functions::Tz;
use rillway_sql::ast::{Expr, Query, Value};

use crate::bind::Binder;
use crate::{Catalog, Result, Target, values};

/// By name, such as `$1`. A parameter has the type of the column that it fills, or of what it is
/// compared with. Others are left out.
pub fn parameter_types(
    catalog: &dyn Catalog,
    timezone: Tz,
    query: &Query,
    target: Option<&Target>,
) -> Result<HashMap<String, DataType>> {
    let Some((target, rows)) = target.zip(values::plain_rows(query)) else {
        let plan = Binder::new(catalog, timezone).bind(query)?;
        let types = plan.get_parameter_types()?.into_iter();
        return Ok(types
            .filter_map(|(name, known)| Some((name, known?)))
            .collect());
    };
    let mut types = HashMap::new();
    for row in rows {
        let sources = target.sources(&vec![String::new(); row.len()])?;
        for (column, source) in target.schema.fields().iter().zip(sources) {
            if let Some(Expr::Value(value)) = source.map(|source| &row[source])
                && let Value::Placeholder(name) = &value.value
            {
                types.insert(name.clone(), column.data_type().clone());
            }
        }
    }
    Ok(types)
}

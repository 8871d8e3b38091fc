//! `SELECT columns FROM t WHERE key = constant`, answered without a plan, which would take far
//! longer than the read. Anything that needs a cast or a rule about names goes to the planner.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use rillway_runtime::Endpoint;
use rillway_sql::ast::{BinaryOperator, Expr, Query, SelectItem, Value};

use super::KeyScan;
use crate::catalog::Catalog;

pub(crate) fn read(catalog: &Catalog, query: &Query) -> Option<SendableRecordBatchStream> {
    let select = query.body.as_select()?;
    let ([from], Some(filter)) = (&select.from[..], &select.selection) else {
        return None;
    };
    let mut equalities = Vec::new();
    collect_equalities(filter, &mut equalities)?;
    // An alias, a join or an option is part of this text.
    let name = from.to_string().to_lowercase();
    let is_bare = name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let entry = catalog.table(&name).filter(|_| is_bare)?;
    let Endpoint::Inner(relation) = &entry.endpoint else {
        return None;
    };
    let stored = relation.schema();
    if !entry.table.computed.is_empty() || entry.columns.fields().len() != stored.fields().len() {
        return None;
    }

    let keys = relation.lookup_columns().get(..equalities.len())?;
    let values = keys.iter().map(|&key| {
        let field = stored.field(key);
        let (_, value) = equalities.iter().find(|(name, _)| name == field.name())?;
        constant(value, field.data_type())?.to_array().ok()
    });
    let values = values.collect::<Option<_>>()?;

    let (mut projection, mut items) = (Vec::new(), Vec::new());
    for item in &select.projection {
        let text = item.to_string();
        match item {
            SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
                projection.push(stored.index_of(&name.value).ok()?)
            }
            _ if text == "*" => projection.extend(0..stored.fields().len()),
            _ => return None,
        }
        items.push(text);
    }
    // No other clause escapes this, whichever the parser knows.
    if query.to_string() != format!("SELECT {} FROM {from} WHERE {filter}", items.join(", ")) {
        return None;
    }
    let fields = projection.iter().map(|&column| stored.field(column));
    let fields = fields.map(|field| Field::new(field.name(), field.data_type().clone(), true));
    let scan = KeyScan {
        relation: relation.clone(),
        values,
        schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        projection,
    };
    Some(scan.batches())
}

/// More than this many are not a key.
const MAX_EQUALITIES: usize = 16;

fn collect_equalities<'a>(
    mut filter: &'a Expr,
    into: &mut Vec<(&'a str, &'a Value)>,
) -> Option<()> {
    while into.len() < MAX_EQUALITIES {
        let (earlier, last) = match filter {
            Expr::BinaryOp {
                left,
                op: BinaryOperator::And,
                right,
            } => (Some(&**left), &**right),
            only => (None, only),
        };
        let Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        } = last
        else {
            return None;
        };
        let (Expr::Identifier(name), Expr::Value(value)) = (&**left, &**right) else {
            return None;
        };
        into.push((&name.value, &value.value));
        match earlier {
            Some(earlier) => filter = earlier,
            None => return Some(()),
        }
    }
    None
}

fn constant(value: &Value, data_type: &DataType) -> Option<ScalarValue> {
    Some(match (value, data_type) {
        (Value::Number(digits, false), DataType::Int64) => digits.parse::<i64>().ok()?.into(),
        (Value::Number(digits, false), DataType::Int32) => digits.parse::<i32>().ok()?.into(),
        (Value::SingleQuotedString(text), DataType::Utf8) if !text.contains(['\\', '\'']) => {
            text.as_str().into()
        }
        _ => return None,
    })
}

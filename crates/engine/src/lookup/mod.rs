//! Reads only the rows of a view or a keyed table whose keys a query's filters name.

pub(crate) mod plain;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryStreamExt, stream};
use rillway_operators::make_batch;
use rillway_runtime::{Lookup, Relation};

use crate::{Result, blocking};

/// A further key column is used only while the combinations of values stay under this.
const MAX_COMBINATIONS: usize = 10_000;

/// The values that each of a relation's first key columns may have.
pub(crate) struct Keys {
    relation: Arc<Relation>,
    /// With the index of the filter that says so.
    columns: Vec<(usize, Vec<ScalarValue>)>,
}

impl Keys {
    /// Every row that is wanted passes all `filters`.
    pub fn find(relation: &Arc<Relation>, filters: &[&Expr]) -> Option<Self> {
        let schema = relation.schema();
        let (mut columns, mut combinations) = (Vec::new(), 1);
        for &column in relation.lookup_columns() {
            let field = schema.field(column);
            let named = filters.iter().enumerate().filter_map(|(index, filter)| {
                let values = allowed_values(filter, field.name())?;
                let is_typed = values.iter().all(|v| v.data_type() == *field.data_type());
                (is_typed && !values.is_empty()).then_some((index, values))
            });
            let Some((filter, values)) = named.min_by_key(|(_, values)| values.len()) else {
                break;
            };
            combinations *= values.len();
            if combinations > MAX_COMBINATIONS && !columns.is_empty() {
                break;
            }
            columns.push((filter, values.into_iter().cloned().collect()));
        }
        let relation = relation.clone();
        (!columns.is_empty()).then_some(Self { relation, columns })
    }

    pub fn uses_filter(&self, index: usize) -> bool {
        self.columns.iter().any(|(filter, _)| *filter == index)
    }

    pub fn scan(
        self,
        projection: Vec<usize>,
        schema: SchemaRef,
    ) -> Result<Arc<dyn PartitionStream>, DataFusionError> {
        let combinations: usize = self.columns.iter().map(|(_, all)| all.len()).product();
        let mut stride = combinations;
        let values = self.columns.iter().map(|(_, all)| {
            stride /= all.len();
            let column = (0..combinations).map(|row| all[row / stride % all.len()].clone());
            ScalarValue::iter_to_array(column)
        });
        Ok(Arc::new(KeyScan {
            values: values.collect::<Result<_, _>>()?,
            relation: self.relation,
            projection,
            schema,
        }))
    }
}

/// The constants, one of which `column` must equal for `filter` to pass.
fn allowed_values<'a>(filter: &'a Expr, column: &str) -> Option<Vec<&'a ScalarValue>> {
    let is_column = |expr: &Expr| expr.try_as_col().is_some_and(|named| named.name == column);
    let (mut values, mut alternatives) = (Vec::new(), vec![filter]);
    while let Some(alternative) = alternatives.pop() {
        match alternative {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Or => alternatives.extend([&**left, &**right]),
                Operator::Eq if is_column(left) => values.push(right.as_literal()?),
                Operator::Eq if is_column(right) => values.push(left.as_literal()?),
                _ => return None,
            },
            Expr::InList(list) if !list.negated && is_column(&list.expr) => {
                for item in &list.list {
                    values.push(item.as_literal()?);
                }
            }
            _ => return None,
        }
    }
    Some(values)
}

#[derive(Clone)]
struct KeyScan {
    relation: Arc<Relation>,
    values: Vec<ArrayRef>,
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl fmt::Debug for KeyScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "keys of {}", self.relation.name())
    }
}

impl KeyScan {
    fn read(&self, started: Option<Lookup>) -> Result<(RecordBatch, Option<Lookup>)> {
        let mut lookup = started.map_or_else(|| self.relation.look_up(&self.values), Ok)?;
        let (_, columns, rows) = lookup.next_batch()?.project(&self.projection)?.into_parts();
        Ok((make_batch(&self.schema, columns, rows)?, Some(lookup)))
    }

    fn batches(&self) -> SendableRecordBatchStream {
        let scan = Arc::new(self.clone());
        let batches = stream::try_unfold(None, move |lookup: Option<Lookup>| {
            let scan = scan.clone();
            async move {
                match lookup.as_ref().is_some_and(Lookup::has_ended) {
                    true => Ok(None),
                    false => blocking(move || scan.read(lookup)).await.map(Some),
                }
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            batches.err_into(),
        ))
    }
}

impl PartitionStream for KeyScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.batches()
    }
}

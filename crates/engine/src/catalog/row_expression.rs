//! Compiles an option that is an expression of a table's row, such as `dbtable_expr`.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use datafusion::catalog::TableProvider;
use rillway_connectors::{ConnectorError, Evaluated, RowExpression};
use rillway_operators::{OperatorError, Pipeline, Rows};
use rillway_plan::{
    Catalog, ComputedColumn, EmitMode, PlanError, Planner, Relation, Settings, SqlFunction,
    StreamOptions, Table,
};
use rillway_sql::{Statement, parse, parse_expr};

use super::Binder;
use crate::{Error, Result};

const VALUE: &str = "__value";

impl Binder<'_> {
    /// The expression is planned as one more computed column, so it follows their rules.
    pub(super) fn row_expression(&mut self, table: &Table, text: &str) -> Result<RowExpression> {
        let mut table = Table {
            watermark: None,
            // A retraction must go where its row went, so the value may not vary between calls.
            changing: !table.primary_key.is_empty(),
            ..table.clone()
        };
        table.computed.push(ComputedColumn {
            name: VALUE.to_owned(),
            position: usize::MAX,
            expr: parse_expr(text)?,
        });
        let description = self.scope.plan(|planner| planner.check_table(&table))?;
        self.note_reads(description);

        let Statement::Select { query, .. } =
            parse(&format!("SELECT CAST({VALUE} AS STRING) FROM t"))?
        else {
            return Err(Error::invalid("it is not an expression."));
        };
        let settings = Settings {
            timezone: table.timezone,
        };
        let catalog = OneTable {
            table: Arc::new(table),
            functions: &self.scope,
        };
        let options = StreamOptions {
            mode: EmitMode::Changes,
            target: None,
            state_ttl: None,
            max_session_length: None,
        };
        let pipeline = Planner::new(&catalog, settings)
            .stream(&query, &options)?
            .pipeline();
        let pipeline = pipeline.ok_or_else(|| Error::invalid("it must be made from one row."))?;
        Ok(Arc::new(move |batch| {
            evaluate(&pipeline, batch).map_err(|error| ConnectorError::Fatal(error.to_string()))
        }))
    }
}

fn evaluate(pipeline: &Pipeline, batch: &RecordBatch) -> Result<Evaluated, OperatorError> {
    let now = rillway_runtime::now_micros();
    let output = pipeline.run(&batch.project(&pipeline.projection)?, now)?;
    let mut values = vec![None; batch.num_rows()];
    for rows in &output.rows {
        for (row, value) in numbers(rows).zip(rows.batch.column(0).as_string::<i32>()) {
            values[row] = value;
        }
    }
    let failed = output.set_aside.iter();
    let failures =
        failed.flat_map(|failed| numbers(&failed.rows).map(|row| (row, failed.reason.clone())));
    let mut failures: Vec<_> = failures.collect();
    failures.sort();
    Ok(Evaluated {
        values: values.into(),
        failures,
    })
}

fn numbers(rows: &Rows) -> impl Iterator<Item = usize> {
    let origins = rows.origins.iter().flat_map(|origins| origins.values());
    origins.map(|&origin| origin as usize)
}

/// A table that is not yet in the catalog, under any name.
struct OneTable<'a> {
    table: Arc<Table>,
    functions: &'a dyn Catalog,
}

impl Catalog for OneTable<'_> {
    fn relation(&self, _: &str) -> Option<Relation> {
        Some(Relation::Table(self.table.clone()))
    }

    fn relation_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn function(&self, name: &str) -> Option<Arc<SqlFunction>> {
        self.functions.function(name)
    }

    fn reader(
        &self,
        table: &str,
        options: &[(String, String)],
    ) -> Result<Arc<dyn TableProvider>, PlanError> {
        self.functions.reader(table, options)
    }
}

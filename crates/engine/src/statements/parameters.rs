//! The types of a prepared statement's parameters.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use rillway_sql::ast::{BinaryOperator, Expr, Ident, SelectItem};
use rillway_sql::{Insert, Statement, Update};

use super::update::select_from;
use crate::catalog::{Scope, Target};
use crate::{Result, Session};

impl Session {
    /// For those of `$1`, `$2` and so on whose type follows from where they stand.
    pub async fn parameter_types(&self, sql: &str) -> Result<HashMap<String, DataType>> {
        let statement = self.parse(sql)?;
        self.planning(move |scope| types(scope, statement)).await
    }
}

fn types(scope: &Scope, statement: Statement) -> Result<HashMap<String, DataType>> {
    let (query, target) = match statement {
        Statement::Select { query, .. } => (query, None),
        Statement::Insert(Insert { target, query }) => {
            (query, Target::find(scope.catalog, &target)?.columns)
        }
        Statement::Update(update) => {
            let Update {
                table,
                assignments,
                filter,
            } = *update;
            let items = assignments.into_iter().map(as_comparison).collect();
            (select_from(&table, items, filter)?, None)
        }
        Statement::Delete { table, filter } => {
            let all = vec![SelectItem::Wildcard(Default::default())];
            (
                select_from(&table, all, filter.map(|filter| *filter))?,
                None,
            )
        }
        _ => return Ok(HashMap::new()),
    };
    scope.plan(|_| rillway_plan::parameter_types(scope, scope.timezone, &query, target.as_ref()))
}

fn as_comparison((column, value): (Ident, Expr)) -> SelectItem {
    SelectItem::UnnamedExpr(Expr::BinaryOp {
        left: Box::new(Expr::Identifier(column)),
        op: BinaryOperator::Eq,
        right: Box::new(value),
    })
}

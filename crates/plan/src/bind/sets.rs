//! `UNION`, `INTERSECT` and `EXCEPT`.

use datafusion::logical_expr::LogicalPlan;
use rillway_sql::ast::{SetExpr, SetQuantifier};

use super::{Binder, from, syntax};
use crate::{Result, names};

impl Binder<'_> {
    pub(super) fn bind_set_operation(&mut self, body: &mut SetExpr) -> Result<()> {
        let SetExpr::SetOperation {
            left,
            set_quantifier,
            right,
            ..
        } = body
        else {
            return Ok(());
        };
        self.bind_body(left)?;
        self.bind_body(right)?;
        if matches!(
            set_quantifier,
            SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName
        ) {
            // The right side takes the left side's spelling.
            let (model, plan) = (self.plan_side(left)?, self.plan_side(right)?);
            let model = model.schema().as_arrow();
            let spelling = |name: String| {
                names::position(model, &name).map_or(name, |at| model.field(at).name().clone())
            };
            let spellings = names::field_names(plan.schema().as_arrow())
                .into_iter()
                .map(spelling)
                .collect();
            **right = self.read(from::rename(plan, spellings)?);
        }
        Ok(())
    }

    fn plan_side(&mut self, side: &SetExpr) -> Result<LogicalPlan> {
        self.plan_bound(syntax::query(side.clone()))
    }

    /// A bound query that gives the rows of `plan`.
    pub(super) fn read(&mut self, plan: LogicalPlan) -> SetExpr {
        *syntax::select_all([], self.register(plan, None)).body
    }
}

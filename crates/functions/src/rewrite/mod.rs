//! Turns the syntax that DataFusion lacks, or reads differently, into calls of our functions.

mod build;
mod calls;
mod generators;
mod lambda;
mod names;
mod syntax;

use std::collections::HashSet;
use std::ops::ControlFlow;

use chrono_tz::Tz;
use datafusion::common::{DataFusionError, Result};
use rillway_sql::ast::{
    Expr, FunctionArg, FunctionArgExpr, GroupByExpr, LimitClause, NamedWindowExpr, OrderByKind,
    Query, Select, TableFactor, VisitMut, VisitorMut, WindowFrameBound, WindowSpec, WindowType,
};

/// Rewrites a query for DataFusion's SQL planner. Apply it once.
pub fn rewrite_query(query: &mut Query, _timezone: Tz) -> Result<()> {
    rewrite(query)
}

/// Rewrites one expression in the way of `rewrite_query`.
pub fn rewrite_expr(expr: &mut Expr, _timezone: Tz) -> Result<()> {
    rewrite(expr)
}

fn rewrite(tree: &mut impl VisitMut) -> Result<()> {
    tree.visit(&mut Rewriter::default())
        .break_value()
        .map_or(Ok(()), Err)
}

#[derive(Default)]
struct Rewriter {
    /// Literals ahead that are not values but positions, counts or sizes, and stay as written.
    verbatim: HashSet<*const Expr>,
}

type Flow = ControlFlow<DataFusionError>;

fn flow(outcome: Result<()>) -> Flow {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl Rewriter {
    fn keep(&mut self, expr: &Expr) {
        match expr {
            Expr::Value(_) => {}
            Expr::Interval(interval) => self.keep(&interval.value),
            _ => return,
        }
        self.verbatim.insert(expr);
    }

    fn keep_arguments(&mut self, args: &[FunctionArg]) {
        for arg in args {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = arg {
                self.keep(expr);
            }
        }
    }

    fn keep_frame(&mut self, window: &WindowSpec) {
        let Some(frame) = &window.window_frame else {
            return;
        };
        for bound in std::iter::once(&frame.start_bound).chain(&frame.end_bound) {
            if let WindowFrameBound::Preceding(Some(size))
            | WindowFrameBound::Following(Some(size)) = bound
            {
                self.keep(size);
            }
        }
    }
}

impl VisitorMut for Rewriter {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        if let Some(OrderByKind::Expressions(keys)) =
            query.order_by.as_ref().map(|order| &order.kind)
        {
            keys.iter().for_each(|key| self.keep(&key.expr));
        }
        if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &query.limit_clause {
            limit
                .iter()
                .chain(offset.iter().map(|offset| &offset.value))
                .for_each(|count| self.keep(count));
        }
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(generators::lower(select))?;
        names::name_columns(select);
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            keys.iter().for_each(|key| self.keep(key));
        }
        for definition in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &definition.1 {
                self.keep_frame(window);
            }
        }
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> Flow {
        flow(generators::lower_table_function(relation))?;
        if let TableFactor::Table {
            args, with_hints, ..
        } = relation
        {
            args.iter().for_each(|args| self.keep_arguments(&args.args));
            for hint in with_hints {
                if let Expr::BinaryOp { right, .. } = hint {
                    self.keep(right);
                }
            }
        }
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        if self.verbatim.remove(&std::ptr::from_ref(expr)) {
            return Flow::Continue(());
        }
        flow(syntax::lower(expr))?;
        flow(calls::normalize(expr))?;
        match expr {
            Expr::Lambda(function) => lambda::bind_parameters(function),
            Expr::Function(function) => {
                if let Some(WindowType::WindowSpec(window)) = &function.over {
                    self.keep_frame(window);
                }
                if build::function_name(function) == "__watermark" {
                    build::arguments(function).for_each(|arg| self.keep(arg));
                }
            }
            _ => {}
        }
        Flow::Continue(())
    }
}

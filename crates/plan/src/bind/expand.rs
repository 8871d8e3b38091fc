//! Writes out the calls of functions made by `CREATE FUNCTION`.

use std::ops::ControlFlow;

use rillway_sql::ast::{
    Expr, Function, Ident, Query, Select, SelectItem, Spanned, VisitMut, VisitorMut,
    visit_expressions,
};

use super::{Binder, syntax};
use crate::{PlanError, Result, SqlFunction, names};

const MAX_DEPTH: usize = 32;
/// A body that uses a parameter twice doubles its argument at every level of nesting.
const MAX_EXPRESSIONS: usize = 100_000;

impl Binder<'_> {
    pub(super) fn expand_functions(&mut self, node: &mut impl VisitMut) -> Result<()> {
        finish(node.visit(&mut Expander {
            binder: self,
            depth: 0,
            expressions: 0,
        }))
    }
}

pub(super) fn finish(flow: ControlFlow<PlanError>) -> Result<()> {
    flow.break_value().map_or(Ok(()), Err)
}

pub(super) fn flow(result: Result<()>) -> ControlFlow<PlanError> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

struct Expander<'b, 'a> {
    binder: &'b mut Binder<'a>,
    depth: usize,
    expressions: usize,
}

impl Expander<'_, '_> {
    fn calls_function(&self, expr: &Expr) -> bool {
        let found = visit_expressions(expr, |expr| match expr {
            Expr::Function(call)
                if self
                    .binder
                    .catalog
                    .function(&syntax::lowercase(&call.name))
                    .is_some() =>
            {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
        found.is_break()
    }

    fn expand(&mut self, call: &Function, function: &SqlFunction) -> Result<Expr> {
        let arguments = syntax::arguments(call)?;
        if self.depth >= MAX_DEPTH {
            return Err(PlanError::invalid(format!(
                "functions may call each other at most {MAX_DEPTH} deep."
            )));
        }
        let mut body = function.instantiate(arguments)?;
        let _: ControlFlow<()> = visit_expressions(&body, |_| {
            self.expressions += 1;
            ControlFlow::Continue(())
        });
        if self.expressions > MAX_EXPRESSIONS {
            return Err(PlanError::invalid(format!(
                "with its functions written out, the query has more than {MAX_EXPRESSIONS} expressions."
            )));
        }
        self.depth += 1;
        finish(body.visit(self))?;
        self.depth -= 1;
        Ok(body)
    }
}

impl VisitorMut for Expander<'_, '_> {
    type Break = PlanError;

    /// A column is named after the call, not after the body.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<PlanError> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && self.calls_function(expr)
            {
                *item = SelectItem::ExprWithAlias {
                    alias: Ident::new(expr.to_string()),
                    expr: expr.clone(),
                };
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<PlanError> {
        let Expr::Function(call) = expr else {
            return ControlFlow::Continue(());
        };
        let (name, span) = (syntax::lowercase(&call.name), call.name.span());
        let Some(function) = self.binder.catalog.function(&name) else {
            return ControlFlow::Continue(());
        };
        if self.depth == 0 {
            self.binder.functions.insert(name);
        }
        flow(
            self.expand(call, &function)
                .map(|body| *expr = body)
                .map_err(|error| error.at(span)),
        )
    }
}

impl SqlFunction {
    /// The body, with `arguments` in the place of the parameters.
    pub(crate) fn instantiate(&self, arguments: Vec<Expr>) -> Result<Expr> {
        if arguments.len() != self.parameters.len() {
            let parameters = self
                .parameters
                .iter()
                .map(|(name, kind)| format!("{name} {kind}"));
            return Err(PlanError::invalid(format!(
                "function {}({}) is called with {} arguments.",
                self.name,
                parameters.collect::<Vec<_>>().join(", "),
                arguments.len()
            )));
        }
        let typed = self.parameters.iter().zip(arguments);
        let values = typed.map(|((name, kind), value)| (name.clone(), syntax::cast(value, kind)));
        let mut body = self.body.clone();
        finish(body.visit(&mut Substitution {
            function: &self.name,
            values: values.collect(),
        }))?;
        Ok(match &self.returns {
            Some(kind) => syntax::cast(body, kind),
            None => Expr::Nested(Box::new(body)),
        })
    }
}

struct Substitution<'a> {
    function: &'a str,
    /// Innermost last.
    values: Vec<(String, Expr)>,
}

impl VisitorMut for Substitution<'_> {
    type Break = PlanError;

    fn pre_visit_query(&mut self, _query: &mut Query) -> ControlFlow<PlanError> {
        ControlFlow::Break(PlanError::invalid(
            "a function's body cannot hold a subquery. Use a view.",
        ))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<PlanError> {
        super::resolve::separate_fields(expr);
        // Renamed, a lambda's parameter cannot capture a column in the caller's arguments.
        if let Expr::Lambda(lambda) = expr {
            for parameter in super::resolve::lambda_parameters(lambda) {
                let renamed = Ident::new(format!("__{}_{}", self.function, parameter.value));
                let name = std::mem::replace(parameter, renamed.clone());
                self.values.push((name.value, Expr::Identifier(renamed)));
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<PlanError> {
        if let Expr::Lambda(lambda) = expr {
            self.values
                .truncate(self.values.len() - lambda.params.len());
        } else if let Some([first, rest @ ..]) = syntax::path_of(expr)
            && let Some((_, value)) = self
                .values
                .iter()
                .rev()
                .find(|(name, _)| names::same(name, &first.value))
        {
            *expr = syntax::fields(value.clone(), rest);
        }
        ControlFlow::Continue(())
    }
}

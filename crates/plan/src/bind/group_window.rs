//! Reads `window()`, `session_window()` and the table functions `TUMBLE`, `HOP`, `CUMULATE` and
//! `SESSION`. Each becomes a call of a function that carries its checked sizes.

use std::ops::ControlFlow;

use rillway_sql::ast::{
    Expr, GroupByExpr, Ident, Query, Select, Spanned, TableFactor, visit_expressions,
};

use super::{Binder, clauses, syntax};
use crate::windows::{WindowCall, Windows};
use crate::{PlanError, Result, names};

const TABLE_COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];

pub(super) struct WindowTable {
    pub input: Query,
    pub windows: Windows,
    /// The window of a row of `input`.
    pub call: Expr,
    /// The `PARTITION BY` of a session.
    keys: Vec<Expr>,
}

pub(super) fn call_name(expr: &Expr) -> Option<String> {
    ["window", "session_window"]
        .into_iter()
        .find(|name| syntax::is_call(expr, name))
        .map(String::from)
}

pub(super) fn is_window_call(expr: &Expr) -> bool {
    call_name(expr).is_some()
}

/// The columns that a table function adds, given the call for its window.
pub(super) fn table_columns(window: &Expr) -> Vec<(String, Expr)> {
    let field = |name| syntax::fields(window.clone(), &[Ident::new(name)]);
    let values = [
        field("start"),
        field("end"),
        syntax::call("window_time", vec![window.clone()]),
    ];
    TABLE_COLUMNS
        .map(String::from)
        .into_iter()
        .zip(values)
        .collect()
}

/// A constant length of time in microseconds, written as a string or an interval.
fn duration(expr: &Expr) -> Result<i64> {
    rillway_sql::interval_micros(expr)
        .map_err(|error| PlanError::invalid(error.message).at(expr.span()))
}

fn durations(exprs: &[Expr]) -> Result<Vec<i64>> {
    exprs.iter().map(duration).collect()
}

fn usage(form: &str) -> PlanError {
    PlanError::invalid(format!("wrong arguments. The form is {form}."))
}

impl Binder<'_> {
    pub(super) fn bind_window_call(&mut self, expr: &mut Expr) -> Result<()> {
        let is_session = syntax::is_call(expr, "session_window");
        let Expr::Function(call) = expr else {
            return Ok(());
        };
        let span = call.name.span();
        let mut arguments = syntax::arguments(call)?;
        let windows = match (is_session, arguments.as_slice()) {
            (true, [_, Expr::Value(_) | Expr::Interval(_)]) => {
                Windows::session(duration(&arguments.remove(1))?)
            }
            (true, [_, _]) => Ok(Windows::Session {
                gap: None,
                keyed: false,
            }),
            (true, _) => Err(usage("session_window(time, gap)")),
            (false, _) => match durations(&arguments.split_off(arguments.len().min(1)))?[..] {
                [size] => Windows::sliding(size, size, 0),
                [size, slide] => Windows::sliding(size, slide, 0),
                [size, slide, offset] => Windows::sliding(size, slide, offset),
                _ => Err(usage("window(time, size[, slide[, offset]])")),
            },
        };
        *expr = self.window_call(windows.map_err(|error| error.at(span))?, arguments);
        Ok(())
    }

    fn window_call(&mut self, windows: Windows, arguments: Vec<Expr>) -> Expr {
        let function = WindowCall::function(windows);
        let known = self
            .own_functions
            .iter()
            .find(|(_, known)| **known == function);
        let name = known.map_or_else(
            || format!("__window_{}", self.own_functions.len()),
            |(name, _)| name.clone(),
        );
        let call = syntax::call(&name, arguments);
        self.own_functions.insert(name, function);
        call
    }

    pub(super) fn window_table(&mut self, factor: &TableFactor) -> Result<Option<WindowTable>> {
        let TableFactor::Table {
            name,
            args: Some(args),
            ..
        } = factor
        else {
            return Ok(None);
        };
        let function = syntax::lowercase(name);
        let form = match function.as_str() {
            "tumble" => "TUMBLE(TABLE t, DESCRIPTOR(time), size[, offset])",
            "hop" => "HOP(TABLE t, DESCRIPTOR(time), slide, size[, offset])",
            "cumulate" => "CUMULATE(TABLE t, DESCRIPTOR(time), step, size[, offset])",
            "session" => "SESSION(TABLE t [PARTITION BY keys], DESCRIPTOR(time), gap)",
            _ => return Ok(None),
        };
        let arguments = syntax::positional(name, &args.args)?;
        let [Expr::Subquery(input), time, rest @ ..] = arguments.as_slice() else {
            return Err(usage(form).at(name.span()));
        };
        let (lengths, keys) = rest.split_at(if function == "session" {
            rest.len().min(1)
        } else {
            rest.len()
        });
        let windows = match (function.as_str(), &durations(lengths)?[..]) {
            ("tumble", &[size]) => Windows::sliding(size, size, 0),
            ("tumble", &[size, offset]) => Windows::sliding(size, size, offset),
            ("hop", &[slide, size]) => Windows::sliding(size, slide, 0),
            ("hop", &[slide, size, offset]) => Windows::sliding(size, slide, offset),
            ("cumulate", &[step, size]) => Windows::cumulating(size, step, 0),
            ("cumulate", &[step, size, offset]) => Windows::cumulating(size, step, offset),
            ("session", &[gap]) => Windows::session(gap).map(|_| Windows::Session {
                gap: Some(gap),
                keyed: true,
            }),
            _ => Err(usage(form)),
        };
        let windows = windows.map_err(|error| error.at(name.span()))?;
        let call = self.window_call(
            windows,
            std::iter::once(time).chain(keys).cloned().collect(),
        );
        Ok(Some(WindowTable {
            input: input.as_ref().clone(),
            windows,
            call,
            keys: keys.to_vec(),
        }))
    }

    /// Where a `SELECT` groups a table function's rows by their window, replaces the function
    /// with its input and returns the window to group by. Rows are then not copied for each window.
    pub(super) fn absorb_window_table(&mut self, select: &mut Select) -> Result<Option<Expr>> {
        let ([from], GroupByExpr::Expressions(keys, _)) =
            (select.from.as_mut_slice(), &mut select.group_by)
        else {
            return Ok(None);
        };
        let TableFactor::Table { alias, .. } = &from.relation else {
            return Ok(None);
        };
        let renames = alias
            .as_ref()
            .is_some_and(|alias| !alias.columns.is_empty());
        if renames || !from.joins.is_empty() || !select.lateral_views.is_empty() {
            return Ok(None);
        }
        let Some(table) = self.window_table(&from.relation)? else {
            return Ok(None);
        };
        clauses::check_factor(&from.relation)?;
        let (by_window, others): (Vec<_>, Vec<_>) = keys.iter().cloned().partition(is_table_column);
        let by_end = by_window
            .iter()
            .any(|key| last_name(key).as_deref() != Some("window_start"));
        let window = match table.windows {
            Windows::Sliding { .. } if !by_window.is_empty() => table.call,
            Windows::Cumulating { .. } if by_end => table.call,
            Windows::Session { gap, .. }
                if !by_window.is_empty()
                    && select.selection.is_none()
                    && same_columns(&others, &table.keys) =>
            {
                let Expr::Function(call) = &table.call else {
                    return Ok(None);
                };
                let mut time = syntax::arguments(call)?;
                time.truncate(1);
                self.window_call(Windows::Session { gap, keyed: false }, time)
            }
            _ => return Ok(None),
        };
        let mentions_window = |expr: &Expr| {
            if is_table_column(expr) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let has_wildcard = select
            .projection
            .iter()
            .any(|item| item.to_string().ends_with('*'));
        if has_wildcard || visit_expressions(&select.selection, mentions_window).is_break() {
            return Ok(None);
        }
        *keys = others;
        from.relation = syntax::derived(table.input, alias.clone(), false);
        Ok(Some(window))
    }
}

fn last_name(expr: &Expr) -> Option<String> {
    Some(syntax::path_of(expr)?.last()?.value.to_lowercase())
}

fn is_table_column(expr: &Expr) -> bool {
    last_name(expr).is_some_and(|name| {
        TABLE_COLUMNS
            .iter()
            .any(|column| names::same(column, &name))
    })
}

fn same_columns(a: &[Expr], b: &[Expr]) -> bool {
    let sorted = |exprs: &[Expr]| {
        exprs
            .iter()
            .map(last_name)
            .collect::<Option<std::collections::BTreeSet<_>>>()
    };
    sorted(a).is_some() && sorted(a) == sorted(b)
}

//! Gives each name in an expression the spelling of what it refers to.
//!
//! A name that refers to nothing known stays as it is, for DataFusion to resolve or to report.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, DFSchemaRef};
use rillway_sql::ast::{
    AccessExpr, Expr, Ident, LambdaFunction, OneOrManyWithParens, Query, Spanned, Value, VisitMut,
    VisitorMut, WindowSpec, WindowType, visit_expressions_mut,
};

use super::expand::{finish, flow};
use super::{Binder, syntax};
use crate::{PlanError, Result, names};

/// What names can refer to in one clause.
#[derive(Clone)]
pub(super) struct Scope {
    pub columns: DFSchemaRef,
    /// The name and value of each column that `*` stands for.
    pub listed: Vec<(String, Expr)>,
    /// Whether a join has made two keys one column, which only `listed` knows.
    pub merges_keys: bool,
    /// The names that the window in `GROUP BY` provides. They hide columns, except inside an
    /// aggregate function.
    pub window: Vec<(String, Expr)>,
    /// The select list's named items, already resolved.
    pub aliases: Vec<(Ident, Expr)>,
    pub aliases_are: Aliases,
    /// In `HAVING`, the keys.
    pub grouped: Option<Vec<Expr>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aliases {
    /// In `ORDER BY` they hide columns.
    Preferred,
    /// In `GROUP BY` and `QUALIFY` columns hide them, and in `HAVING` the grouped ones do.
    Visible,
    /// A later item of the select list repeats the aliased expression.
    Inlined,
}

impl Scope {
    pub fn add(&mut self, columns: &DFSchema) -> Result<()> {
        self.columns = Arc::new(self.columns.join(columns)?);
        self.listed.extend(columns.iter().map(|(table, field)| {
            let parts = table
                .map(|table| table.table())
                .into_iter()
                .chain([field.name().as_str()]);
            (
                field.name().clone(),
                syntax::path(parts.map(Ident::new).collect()),
            )
        }));
        Ok(())
    }

    /// The value of the one listed column with this name.
    fn only(&self, name: &Ident) -> Option<&Expr> {
        let mut matches = self
            .listed
            .iter()
            .filter(|(listed, _)| names::same(listed, &name.value));
        matches
            .next()
            .filter(|_| matches.next().is_none())
            .map(|(_, value)| value)
    }

    pub fn of(columns: DFSchemaRef) -> Self {
        Self {
            columns,
            listed: Vec::new(),
            merges_keys: false,
            window: Vec::new(),
            aliases: Vec::new(),
            aliases_are: Aliases::Inlined,
            grouped: None,
        }
    }
}

impl Binder<'_> {
    /// Returns whether anything but spelling changed.
    pub(super) fn resolve(&mut self, node: &mut impl VisitMut, scope: &Scope) -> Result<bool> {
        let mut resolver = Resolver {
            binder: self,
            scope,
            subqueries: 0,
            column_calls: 0,
            lambdas: Vec::new(),
            rewritten: false,
        };
        finish(node.visit(&mut resolver))?;
        Ok(resolver.rewritten)
    }

    pub(super) fn resolve_against(
        &mut self,
        node: &mut impl VisitMut,
        columns: &DFSchemaRef,
    ) -> Result<()> {
        self.resolve(node, &Scope::of(Arc::clone(columns)))
            .map(drop)
    }

    pub(super) fn resolve_alone(&mut self, node: &mut impl VisitMut) -> Result<()> {
        self.resolve_against(node, &Arc::new(DFSchema::empty()))
    }
}

struct Resolver<'r, 'a> {
    binder: &'r mut Binder<'a>,
    scope: &'r Scope,
    /// How many subqueries enclose the visitor. Each is bound on entry, and then left alone.
    subqueries: usize,
    /// How many aggregate and window calls enclose it.
    column_calls: usize,
    lambdas: Vec<Ident>,
    rewritten: bool,
}

impl Resolver<'_, '_> {
    fn reads_columns(&self, expr: &Expr) -> bool {
        let Expr::Function(call) = expr else {
            return false;
        };
        let name = syntax::lowercase(&call.name);
        super::group_window::is_window_call(expr)
            || (call.over.is_none() && self.binder.state.aggregate_functions().contains_key(&name))
    }

    fn name(&mut self, path: &[Ident]) -> Result<Option<Expr>> {
        let Some((first, rest)) = path.split_first() else {
            return Ok(None);
        };
        if let Some(parameter) = self
            .lambdas
            .iter()
            .rev()
            .find(|name| names::same(&name.value, &first.value))
        {
            return Ok(Some(syntax::fields(
                Expr::Identifier(parameter.clone()),
                rest,
            )));
        }
        let scope = self.scope;
        let alias = names::find(scope.aliases.iter(), &first.value, |(name, _)| &name.value);
        let by_alias =
            |name: &Ident| syntax::fields(Expr::Identifier(respelled(first, &name.value)), rest);
        let column = column(&scope.columns, path);
        if let Some((name, _)) = alias
            && scope.aliases_are == Aliases::Preferred
            && (rest.is_empty() || column.is_none())
            && self.column_calls == 0
        {
            return Ok(Some(by_alias(name)));
        }
        if let Some(window) = self.window(path)
            && (self.column_calls == 0 || column.is_none())
        {
            self.rewritten = true;
            return Ok(Some(window));
        }
        let unqualified = column.as_ref().is_some_and(|(parts, _)| parts.len() == 1);
        if let Some(((_, value), keys)) = alias.zip(scope.grouped.as_ref())
            && unqualified
            && self.column_calls == 0
            && !keys.iter().any(|key| {
                syntax::path_of(key)
                    .and_then(<[Ident]>::last)
                    .is_some_and(|key| names::same(&key.value, &first.value))
            })
        {
            return Ok(Some(syntax::fields(
                Expr::Nested(Box::new(value.clone())),
                rest,
            )));
        }
        if let Some((mut parts, data_type)) = column {
            // Unqualified, DataFusion would see two keys, or take the column for the alias.
            let shadowed = alias.is_some() && scope.aliases_are == Aliases::Preferred;
            if let Some(value) = scope
                .only(first)
                .filter(|_| unqualified && (scope.merges_keys || shadowed))
            {
                self.rewritten = true;
                return Ok(Some(syntax::fields(value.clone(), rest)));
            }
            parts.extend(struct_fields(data_type, path, parts.len())?);
            return Ok(Some(syntax::path(parts)));
        }
        if let Some((name, value)) = alias {
            if scope.aliases_are != Aliases::Inlined && self.column_calls == 0 {
                return Ok(Some(by_alias(name)));
            }
            self.rewritten = true;
            return Ok(Some(syntax::fields(
                Expr::Nested(Box::new(value.clone())),
                rest,
            )));
        }
        if let Some((parts, _)) = self
            .binder
            .context
            .outer_schemas_iter()
            .find_map(|outer| self::column(outer, path))
        {
            let rest = &path[parts.len()..];
            return Ok(Some(syntax::fields(syntax::path(parts), rest)));
        }
        self.binder
            .suspects
            .push((syntax::dotted(path), first.span));
        Ok(None)
    }

    fn window(&self, path: &[Ident]) -> Option<Expr> {
        let named = |at: usize| {
            let name = &path.get(at)?.value;
            let (_, value) = names::find(self.scope.window.iter(), name, |(name, _)| name)?;
            Some(syntax::fields(value.clone(), &path[at + 1..]))
        };
        named(0).or_else(|| qualifier(&self.scope.columns, &path[0]).and_then(|_| named(1)))
    }

    fn leave(&mut self, expr: &mut Expr) -> Result<()> {
        self.column_calls -= usize::from(self.reads_columns(expr));
        if let Some(path) = syntax::path_of(expr) {
            if let Some(resolved) = self.name(path)? {
                *expr = resolved;
            }
        } else if super::group_window::is_window_call(expr) {
            self.rewritten = true;
            self.binder.bind_window_call(expr)?;
        } else if let Expr::Function(call) = expr {
            if let Some(
                WindowType::NamedWindow(name)
                | WindowType::WindowSpec(WindowSpec {
                    window_name: Some(name),
                    ..
                }),
            ) = &mut call.over
            {
                name.value = name.value.to_lowercase();
            }
            self.binder
                .suspects
                .push((syntax::lowercase(&call.name), call.name.span()));
        } else if let Expr::Lambda(lambda) = expr {
            self.lambdas
                .truncate(self.lambdas.len() - lambda.params.len());
        }
        Ok(())
    }
}

impl VisitorMut for Resolver<'_, '_> {
    type Break = PlanError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<PlanError> {
        self.subqueries += 1;
        if self.subqueries > 1 {
            return ControlFlow::Continue(());
        }
        self.rewritten = true;
        flow(
            self.binder
                .enclosed(Arc::clone(&self.scope.columns), |binder| {
                    binder.bind_query(query)
                }),
        )
    }

    fn post_visit_query(&mut self, _query: &mut Query) -> ControlFlow<PlanError> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<PlanError> {
        if self.subqueries == 0 {
            separate_fields(expr);
            expand_struct_wildcards(expr, self.scope);
            name_struct_fields(expr);
            self.column_calls += usize::from(self.reads_columns(expr));
            if let Expr::Lambda(lambda) = expr {
                self.lambdas
                    .extend(lambda.params.iter().map(|parameter| parameter.name.clone()));
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<PlanError> {
        if self.subqueries > 0 {
            ControlFlow::Continue(())
        } else {
            flow(self.leave(expr))
        }
    }
}

pub(super) fn respelled(written: &Ident, spelling: &str) -> Ident {
    Ident {
        value: spelling.to_owned(),
        ..written.clone()
    }
}

pub(super) fn qualifier(columns: &DFSchema, name: &Ident) -> Option<Ident> {
    let tables = columns.iter().filter_map(|(table, _)| table);
    names::find(tables, &name.value, |table| table.table())
        .map(|table| respelled(name, table.table()))
}

/// The leading parts of `path` that name a column, and that column's type.
pub(super) fn column<'s>(
    columns: &'s DFSchema,
    path: &[Ident],
) -> Option<(Vec<Ident>, &'s DataType)> {
    let qualified = || {
        let (table, name) = (qualifier(columns, path.first()?)?, path.get(1)?);
        let fields = columns
            .iter()
            .filter(|(of, _)| of.is_some_and(|of| of.table() == table.value));
        let (_, field) = names::find(fields, &name.value, |(_, field)| field.name())?;
        Some((
            vec![table, respelled(name, field.name())],
            field.data_type(),
        ))
    };
    qualified().or_else(|| {
        let name = path.first()?;
        let field = names::find(columns.fields().iter(), &name.value, |field| field.name())?;
        Some((vec![respelled(name, field.name())], field.data_type()))
    })
}

/// Respells the parts of `path` after the first `skip`, as far as their types are known.
fn struct_fields(mut data_type: &DataType, path: &[Ident], skip: usize) -> Result<Vec<Ident>> {
    let mut parts = path[skip..].to_vec();
    for (index, part) in parts.iter_mut().enumerate() {
        while let DataType::List(element) = data_type {
            data_type = element.data_type();
        }
        let DataType::Struct(fields) = data_type else {
            break;
        };
        let Some(field) = names::find(fields.iter(), &part.value, |field| field.name()) else {
            let known = fields.iter().map(|field| field.name().clone()).collect();
            return Err(
                PlanError::unknown_column(&syntax::dotted(&path[..=skip + index]), known)
                    .at(part.span),
            );
        };
        part.value.clone_from(field.name());
        data_type = field.data_type();
    }
    Ok(parts)
}

/// In `a.b[0].c` the parser leaves `b` and `c` as identifiers, which a visitor would take for
/// columns. This makes `a.b` one name and `c` a string.
pub(super) fn separate_fields(expr: &mut Expr) {
    let Expr::CompoundFieldAccess { root, access_chain } = expr else {
        return;
    };
    if let Some(path) = syntax::path_of(root) {
        let mut parts = path.to_vec();
        while let Some(AccessExpr::Dot(Expr::Identifier(name))) = access_chain.first() {
            parts.push(name.clone());
            access_chain.remove(0);
        }
        **root = syntax::path(parts);
    }
    for access in access_chain {
        if let AccessExpr::Dot(Expr::Identifier(name)) = access {
            *access = syntax::dot(&name.value);
        }
    }
}

/// Undoes [`separate_fields`] everywhere in `node`.
pub(super) fn restore_fields(node: &mut impl VisitMut) {
    let _: ControlFlow<()> = visit_expressions_mut(node, |expr| {
        if let Expr::CompoundFieldAccess { access_chain, .. } = expr {
            for access in access_chain {
                if let AccessExpr::Dot(field) = access
                    && let Expr::Value(value) = field
                    && let Value::SingleQuotedString(name) = &value.value
                {
                    *field = Expr::Identifier(Ident::new(name));
                }
            }
        }
        ControlFlow::Continue(())
    });
}

/// Lists the columns in `struct(*)` and `struct(t.*)`.
fn expand_struct_wildcards(expr: &mut Expr, scope: &Scope) {
    let Expr::Struct { values, .. } = expr else {
        return;
    };
    let expanded = |value: Expr| {
        let table = match &value {
            Expr::Wildcard(_) => None,
            Expr::QualifiedWildcard(table, _) => Some(syntax::lowercase(table)),
            _ => return vec![value],
        };
        let in_table = |column: &Expr| match (&table, syntax::path_of(column)) {
            (Some(table), Some([of, _])) => names::same(table, &of.value),
            (table, _) => table.is_none(),
        };
        let listed = scope.listed.iter().filter(|(_, column)| in_table(column));
        let named = listed.map(|(name, column)| Expr::Named {
            expr: Box::new(column.clone()),
            name: Ident::new(names::shown(name)),
        });
        Some(named.collect::<Vec<_>>())
            .filter(|named| !named.is_empty())
            .unwrap_or_else(|| vec![value])
    };
    *values = values.drain(..).flat_map(expanded).collect();
}

/// The fields of `struct(a, b.c)` keep the names as written.
fn name_struct_fields(expr: &mut Expr) {
    let Expr::Struct { values, fields } = expr else {
        return;
    };
    for value in values.iter_mut().filter(|_| fields.is_empty()) {
        if let Some([.., name]) = syntax::path_of(value) {
            *value = Expr::Named {
                name: name.clone(),
                expr: Box::new(value.clone()),
            };
        }
    }
}

pub(super) fn lambda_parameters(lambda: &mut LambdaFunction) -> impl Iterator<Item = &mut Ident> {
    let parameters = match &mut lambda.params {
        OneOrManyWithParens::One(parameter) => std::slice::from_mut(parameter),
        OneOrManyWithParens::Many(parameters) => parameters,
    };
    parameters.iter_mut().map(|parameter| &mut parameter.name)
}

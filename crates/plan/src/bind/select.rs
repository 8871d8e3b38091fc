//! Binds the clauses of one `SELECT`.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::DFSchema;
use rillway_sql::ast::{
    AccessExpr, Expr, GroupByExpr, Ident, NamedWindowDefinition, NamedWindowExpr, OrderBy, Query,
    Select, SelectItem, SelectItemQualifiedWildcardKind, Value, VisitMut, VisitorMut,
};

use super::resolve::{Aliases, Scope};
use super::{Binder, clauses, group_window, syntax, wildcard};
use crate::{Result, names};

impl Binder<'_> {
    pub(super) fn bind_select(
        &mut self,
        select: &mut Select,
        order_by: Option<&mut OrderBy>,
    ) -> Result<()> {
        clauses::check_select(select)?;
        let table_window = self.absorb_window_table(select)?;
        let mut scope = self.bind_from(select)?;
        self.resolve(&mut select.selection, &scope)?;

        // The window comes first, because the select list refers to it. Other keys come last,
        // because they may refer to the select list.
        let mut bound_keys = Vec::new();
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            let columns_only = scope.clone();
            if let Some(mut window) = table_window {
                self.resolve(&mut window, &columns_only)?;
                scope.window = group_window::table_columns(&window);
                bound_keys.push(keys.len());
                keys.push(window);
            }
            for (index, key) in keys.iter_mut().enumerate() {
                if let Some(name) = group_window::call_name(key) {
                    self.resolve(key, &columns_only)?;
                    scope.window.push((name, key.clone()));
                    bound_keys.push(index);
                }
            }
        }

        for mut item in std::mem::take(&mut select.projection) {
            self.bind_item(&mut item, &mut scope)?;
            let items = match item {
                SelectItem::Wildcard(options) if scope.merges_keys => {
                    wildcard::list(scope.listed.clone(), &options)?
                }
                item => self.expand_struct(item, select, &scope)?,
            };
            select.projection.extend(items);
        }
        mark_repeats(select, &scope.columns);

        self.resolve(&mut select.named_window, &scope)?;
        for NamedWindowDefinition(name, definition) in &mut select.named_window {
            let base = match definition {
                NamedWindowExpr::NamedWindow(base) => Some(base),
                NamedWindowExpr::WindowSpec(spec) => spec.window_name.as_mut(),
            };
            for name in base.into_iter().chain([name]) {
                name.value = name.value.to_lowercase();
            }
        }
        scope.aliases_are = Aliases::Visible;
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            for (_, key) in keys
                .iter_mut()
                .enumerate()
                .filter(|(index, _)| !bound_keys.contains(index))
            {
                self.resolve(key, &scope)?;
            }
        }
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            scope.grouped = Some(keys.clone());
        }
        self.resolve(&mut select.having, &scope)?;
        scope.grouped = None;
        self.resolve(&mut select.qualify, &scope)?;
        scope.aliases_are = Aliases::Preferred;
        self.resolve(&mut select.distinct, &scope)?;
        if let Some(order_by) = order_by {
            self.resolve(order_by, &scope)?;
        }
        Ok(())
    }

    fn bind_item(&mut self, item: &mut SelectItem, scope: &mut Scope) -> Result<()> {
        match item {
            SelectItem::UnnamedExpr(expr) => {
                let (own_name, text) = (own_name(expr), expr.to_string());
                let rewritten = self.resolve(expr, scope)?;
                if let Some(alias) = own_name.or_else(|| rewritten.then(|| Ident::new(text))) {
                    scope.aliases.push((alias.clone(), expr.clone()));
                    *item = SelectItem::ExprWithAlias {
                        expr: expr.clone(),
                        alias,
                    };
                }
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                self.resolve(expr, scope)?;
                scope.aliases.push((alias.clone(), expr.clone()));
            }
            SelectItem::ExprWithAliases { expr, aliases } => {
                self.resolve(expr, scope)?;
                scope.aliases.extend(
                    aliases
                        .iter()
                        .map(|name| (name.clone(), Expr::Identifier(name.clone()))),
                );
            }
            SelectItem::Wildcard(options) => self.bind_wildcard_options(options, scope)?,
            SelectItem::QualifiedWildcard(of, options) => {
                self.bind_wildcard_options(options, scope)?;
                self.bind_wildcard_owner(of, scope)?;
            }
        }
        Ok(())
    }
}

/// The name that a column, a field or a window has without an alias.
fn own_name(expr: &Expr) -> Option<Ident> {
    match expr {
        Expr::Nested(inner) => own_name(inner),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            AccessExpr::Dot(Expr::Identifier(name)) => Some(name.clone()),
            AccessExpr::Dot(Expr::Value(value)) => match &value.value {
                Value::SingleQuotedString(name) => Some(Ident::new(name)),
                _ => None,
            },
            _ => None,
        },
        _ => syntax::path_of(expr)
            .and_then(<[Ident]>::last)
            .cloned()
            .or_else(|| group_window::call_name(expr).map(Ident::new)),
    }
}

/// Catches the repeats among the names that the function library gives to unnamed items.
pub(super) fn mark_repeated_names(query: &mut Query) {
    struct EverySelect;
    impl VisitorMut for EverySelect {
        type Break = ();

        fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
            mark_repeats(select, &DFSchema::empty());
            ControlFlow::Continue(())
        }
    }
    let _ = query.visit(&mut EverySelect);
}

fn mark_repeats(select: &mut Select, columns: &DFSchema) {
    let mut taken = HashSet::new();
    for item in &select.projection {
        let (table, options) = match item {
            SelectItem::Wildcard(options) => (None, options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(table),
                options,
            ) => (Some(syntax::dotted(&syntax::parts(table))), options),
            _ => continue,
        };
        let excepted = |name: &str| {
            options.opt_except.iter().any(|list| {
                list.first_element.value == name
                    || list
                        .additional_elements
                        .iter()
                        .any(|other| other.value == name)
            })
        };
        let covered = columns
            .iter()
            .filter(|(of, _)| table.is_none() || of.map(|of| of.table()) == table.as_deref());
        taken.extend(
            covered
                .map(|(_, field)| field.name().clone())
                .filter(|name| !excepted(name)),
        );
    }
    for (index, item) in select.projection.iter_mut().enumerate() {
        if let SelectItem::ExprWithAlias { alias, .. } = item
            && !taken.insert(alias.value.clone())
        {
            alias.value = names::repeated(&alias.value, index);
        }
    }
}

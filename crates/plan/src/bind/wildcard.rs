//! `*`, `table.*` and `struct.*` in a select list.

use arrow::datatypes::DataType;
use rillway_functions::type_name;
use rillway_sql::ast::{
    Expr, Ident, ObjectName, Select, SelectItem, SelectItemQualifiedWildcardKind, Spanned,
    WildcardAdditionalOptions,
};

use super::resolve::{self, Scope};
use super::{Binder, syntax};
use crate::{PlanError, Result, names};

impl Binder<'_> {
    /// An item for each field, if `item` is a bound `struct.*`.
    pub(super) fn expand_struct(
        &mut self,
        item: SelectItem,
        select: &Select,
        scope: &Scope,
    ) -> Result<Vec<SelectItem>> {
        let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::Expr(owner), options) =
            item
        else {
            return Ok(vec![item]);
        };
        let refuse =
            |message: String| Err(PlanError::invalid(message).at(options.wildcard_token.0.span));
        let data_type = match syntax::path_of(&owner).and_then(|path| {
            resolve::column(&scope.columns, path).filter(|(parts, _)| parts.len() == path.len())
        }) {
            Some((_, data_type)) => data_type.clone(),
            None => {
                let item = SelectItem::ExprWithAlias {
                    expr: owner.clone(),
                    alias: Ident::new("owner"),
                };
                let probed = self
                    .probe(item, &select.from, &select.lateral_views)
                    .map_err(|error| error.at(owner.span()))?;
                probed.field(0).data_type().clone()
            }
        };
        let DataType::Struct(fields) = data_type else {
            return refuse(format!(
                ".* needs a table or a struct, not {}.",
                type_name(&data_type)
            ));
        };
        let field = |name: &String| {
            (
                name.clone(),
                syntax::fields(owner.clone(), &[Ident::new(name)]),
            )
        };
        list(
            fields.iter().map(|nested| field(nested.name())).collect(),
            &options,
        )
    }

    pub(super) fn bind_wildcard_owner(
        &mut self,
        of: &mut SelectItemQualifiedWildcardKind,
        scope: &Scope,
    ) -> Result<()> {
        let mut owner = match of {
            SelectItemQualifiedWildcardKind::ObjectName(name) => syntax::path(syntax::parts(name)),
            SelectItemQualifiedWildcardKind::Expr(expr) => expr.clone(),
        };
        let table = match &owner {
            Expr::Identifier(name) => resolve::qualifier(&scope.columns, name),
            _ => None,
        };
        *of = match table {
            Some(table) => SelectItemQualifiedWildcardKind::ObjectName(ObjectName::from(table)),
            None => {
                self.resolve(&mut owner, scope)?;
                SelectItemQualifiedWildcardKind::Expr(owner)
            }
        };
        Ok(())
    }

    pub(super) fn bind_wildcard_options(
        &mut self,
        options: &mut WildcardAdditionalOptions,
        scope: &Scope,
    ) -> Result<()> {
        if options.opt_ilike.is_some() {
            return Err(PlanError::invalid(
                "* ILIKE is not supported. List the columns.",
            ));
        }
        self.resolve(options, scope)?;
        let excepted = options.opt_except.iter_mut();
        let excepted = excepted.flat_map(|list| {
            std::iter::once(&mut list.first_element).chain(&mut list.additional_elements)
        });
        let replaced = options
            .opt_replace
            .iter_mut()
            .flat_map(|list| &mut list.items)
            .map(|item| &mut item.column_name);
        for name in excepted.chain(replaced) {
            if let Some(index) = names::position(scope.columns.as_arrow(), &name.value) {
                name.value.clone_from(scope.columns.field(index).name());
            }
        }
        Ok(())
    }
}

/// An item for each of `columns` that `options` leaves in.
pub(super) fn list(
    mut columns: Vec<(String, Expr)>,
    options: &WildcardAdditionalOptions,
) -> Result<Vec<SelectItem>> {
    if options.opt_exclude.is_some()
        || options.opt_replace.is_some()
        || options.opt_rename.is_some()
        || options.opt_alias.is_some()
    {
        return Err(PlanError::invalid("this * takes no clause but EXCEPT.")
            .at(options.wildcard_token.0.span));
    }
    let excepted = options.opt_except.iter();
    for name in excepted
        .flat_map(|list| std::iter::once(&list.first_element).chain(&list.additional_elements))
    {
        let Some(index) = columns
            .iter()
            .position(|(column, _)| names::same(column, &name.value))
        else {
            let known = columns.into_iter().map(|(column, _)| column).collect();
            return Err(PlanError::unknown_column(&name.value, known).at(name.span));
        };
        columns.remove(index);
    }
    Ok(columns
        .into_iter()
        .map(|(name, expr)| SelectItem::ExprWithAlias {
            expr,
            alias: Ident::new(name),
        })
        .collect())
}

//! Refuses the clauses that the parser lets through and nothing here acts on, and respells those that
//! DataFusion knows only in another form.

use rillway_sql::ast::{
    Expr, GroupByExpr, GroupByWithModifier, OrderByKind, Query, Select, SelectItem, TableFactor,
};

use crate::{PlanError, Result};

/// Each entry is whether the clause is present, its name, and what to do instead.
fn refuse(clauses: &[(bool, &str, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, ..)| *present) {
        Some((_, name, remedy)) => Err(PlanError::invalid(format!(
            "{name} is not supported. {remedy}"
        ))),
        None => Ok(()),
    }
}

/// Each set is an aggregation of its own.
const MAX_GROUPING_SETS: usize = 4096;
/// The time and memory of planning grow with their square.
const MAX_COMPUTED_COLUMNS: usize = 2000;

const REMOVE: &str = "Remove it.";

pub(super) fn check_query(query: &Query) -> Result<()> {
    let fills = query.order_by.as_ref().is_some_and(|order_by| {
        order_by.interpolate.is_some()
            || matches!(&order_by.kind, OrderByKind::Expressions(keys) if keys.iter().any(|key| key.with_fill.is_some()))
    });
    refuse(&[
        (
            query.with.as_ref().is_some_and(|with| with.recursive),
            "WITH RECURSIVE",
            "Write out each level.",
        ),
        (query.settings.is_some(), "SETTINGS", "Use SET."),
        (
            query.format_clause.is_some(),
            "FORMAT",
            "Choose the format in the client.",
        ),
        (
            !query.pipe_operators.is_empty(),
            "The pipe operator",
            "Use subqueries.",
        ),
        (fills, "WITH FILL", REMOVE),
    ])
}

pub(super) fn check_select(select: &mut Select) -> Result<()> {
    let arranges = !(select.cluster_by.is_empty()
        && select.distribute_by.is_empty()
        && select.sort_by.is_empty());
    refuse(&[
        (
            select.select_modifiers.is_some(),
            "This SELECT modifier",
            REMOVE,
        ),
        (select.top.is_some(), "TOP", "Use LIMIT."),
        (select.exclude.is_some(), "EXCLUDE", "Use * EXCEPT (…)."),
        (select.prewhere.is_some(), "PREWHERE", "Use WHERE."),
        (!select.connect_by.is_empty(), "CONNECT BY", "Use joins."),
        (
            arranges,
            "CLUSTER BY, DISTRIBUTE BY or SORT BY",
            "Remove it, or use ORDER BY.",
        ),
        (
            select.value_table_mode.is_some(),
            "SELECT AS STRUCT or AS VALUE",
            "Use struct().",
        ),
    ])?;
    check_width(&select.projection)?;
    match &mut select.group_by {
        GroupByExpr::All(modifiers) => refuse(&[(
            !modifiers.is_empty(),
            "A modifier of GROUP BY ALL",
            "List the keys.",
        )]),
        GroupByExpr::Expressions(keys, modifiers) => {
            for modifier in std::mem::take(modifiers) {
                let sets = keys.drain(..).map(|key| vec![key]).collect();
                keys.push(match modifier {
                    GroupByWithModifier::Rollup => Expr::Rollup(sets),
                    GroupByWithModifier::Cube => Expr::Cube(sets),
                    GroupByWithModifier::GroupingSets(sets) => sets,
                    GroupByWithModifier::Totals => {
                        return refuse(&[(true, "WITH TOTALS", "Use ROLLUP.")]);
                    }
                });
            }
            check_grouping_sets(keys)
        }
    }
}

fn check_width(items: &[SelectItem]) -> Result<()> {
    let is_computed = |item: &&SelectItem| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
            !matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
        }
        _ => false,
    };
    match items.iter().filter(is_computed).count() {
        ..=MAX_COMPUTED_COLUMNS => Ok(()),
        count => Err(PlanError::invalid(format!(
            "a SELECT computes {count} columns, and the limit is {MAX_COMPUTED_COLUMNS}. \
             Gather some in a struct or an array."
        ))),
    }
}

fn check_grouping_sets(keys: &[Expr]) -> Result<()> {
    let sets = keys.iter().map(|key| match key {
        Expr::Cube(parts) => 1 << parts.len().min(32),
        Expr::Rollup(parts) => parts.len() + 1,
        Expr::GroupingSets(sets) => sets.len(),
        _ => 1,
    });
    match sets.fold(1, usize::saturating_mul) {
        ..=MAX_GROUPING_SETS => Ok(()),
        _ => Err(PlanError::invalid(format!(
            "GROUP BY has more than {MAX_GROUPING_SETS} grouping sets, which is the limit. \
             Name the ones that you need in GROUPING SETS."
        ))),
    }
}

pub(super) fn check_factor(factor: &TableFactor) -> Result<()> {
    match factor {
        TableFactor::Table {
            args,
            with_hints,
            version,
            partitions,
            json_path,
            index_hints,
            ..
        } => refuse(&[
            (
                version.is_some(),
                "Reading a table as of a time",
                "FOR SYSTEM_TIME AS OF belongs on the right side of a join.",
            ),
            (!partitions.is_empty(), "PARTITION (…)", "Use WHERE."),
            (
                json_path.is_some(),
                "A path after a table's name",
                "Use explode().",
            ),
            (!index_hints.is_empty(), "An index hint", REMOVE),
            (
                args.is_some() && !with_hints.is_empty(),
                "WITH (…) after a table function",
                REMOVE,
            ),
            (
                args.as_ref().is_some_and(|args| args.settings.is_some()),
                "SETTINGS",
                REMOVE,
            ),
        ]),
        TableFactor::Function {
            with_ordinality, ..
        }
        | TableFactor::UNNEST {
            with_ordinality, ..
        } => refuse(&[(*with_ordinality, "WITH ORDINALITY", "Use posexplode().")]),
        TableFactor::Derived { .. } | TableFactor::NestedJoin { .. } => Ok(()),
        TableFactor::Pivot { .. } => {
            refuse(&[(true, "PIVOT", "Use aggregates with FILTER (WHERE …).")])
        }
        TableFactor::Unpivot { .. } | TableFactor::UnpivotExpr { .. } => {
            refuse(&[(true, "UNPIVOT", "Use inline() over an array of structs.")])
        }
        TableFactor::MatchRecognize { .. } => refuse(&[(
            true,
            "MATCH_RECOGNIZE",
            "Use lag(), lead() or session_window().",
        )]),
        _ => refuse(&[(
            true,
            "This kind of FROM item",
            "Use a table, a subquery or LATERAL VIEW.",
        )]),
    }
}

//! Functions that make rows. Each computes an array of structs, which an `Unnest` then spreads out.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::datatypes::DataType;
use datafusion::common::{Column, Result, ScalarValue, TableReference, UnnestOptions};
use datafusion::functions::core::get_field;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use rillway_sql::ast::{SelectItem, SetExpr, TableAlias, TableFactor};

use crate::bind::{Call, Function, function};
use crate::error::refuse;
use crate::scalar::lists::{assemble, compact, entries, items, pick, structure};
use crate::types::{INT, STRING, array_of, struct_of};

/// The column that holds a generator's rows, and the alias of a generator that has none.
pub const GENERATED: &str = "__generated";

pub const GENERATORS: &[Function] = &[
    function(
        "explode|explode_outer(collection)",
        "A row for each element (`col`) or entry (`key`, `value`).",
        explode,
    ),
    function(
        "posexplode|posexplode_outer(collection)",
        "The same, after its position from 0 (`pos`).",
        explode,
    ),
    function(
        "inline|inline_outer(structs)",
        "A row for each struct, with a column for each field.",
        |c| match c.element(0)? {
            DataType::Struct(_) => Ok(c.arg(0)),
            _ => c.mismatch(0, "an ARRAY of STRUCT"),
        },
    ),
    function(
        "json_tuple(json, key, ...)",
        "One row with the value of each key as text (`c0`, `c1`, …).",
        |c| {
            let c = c.taking(&[STRING])?;
            let value = |at| {
                Ok([
                    lit(format!("c{}", at - 1)),
                    c.other("__json_member", vec![c.arg(0), c.arg(at)])?,
                ])
            };
            let fields = (1..c.len())
                .map(value)
                .collect::<Result<Vec<_>>>()?
                .concat();
            c.other("array", vec![c.other("named_struct", fields)?])
        },
    ),
    function(
        "stack(n, value, ...)",
        "The values, laid out in `n` rows (`col0`, `col1`, …).",
        stack,
    ),
];

fn find(name: &str) -> Option<&'static Function> {
    GENERATORS
        .iter()
        .find(|generator| generator.usage.names().any(|known| known == name))
}

pub fn is_generator(name: &str) -> bool {
    find(name).is_some()
}

/// Binds `__generate(name, outer, args…)`.
pub fn generate(c: Call) -> Result<Expr> {
    let name = c.literal_text(0)?;
    let Some(generator) = find(&name) else {
        refuse!("{name} is not a generator")
    };
    let call = c.on(c.args[2..].to_vec())?.named(generator.usage.name());
    generator.usage.check_count(&name, call.len())?;
    let rows = c.on(vec![(generator.bind)(call)?])?;
    if c.constant(1) != Some(true.into()) {
        return Ok(rows.arg(0));
    }
    let returns = array_of(rows.element(0)?);
    rows.named("or_null_row").returning(returns, |a| {
        let list = a.list(0)?;
        a.null_with(0);
        pick(a, list.values(), |row, out| {
            match items(&list, row) {
                none if none.is_empty() => out.push(None),
                some => out.extend(some.map(Some)),
            }
            Ok(true)
        })
    })
}

fn explode(c: Call) -> Result<Expr> {
    let positions = c.name == "posexplode";
    let mut fields = if positions {
        vec![("pos", INT)]
    } else {
        Vec::new()
    };
    match &c.types[0] {
        DataType::List(element) => fields.push(("col", element.data_type().clone())),
        DataType::Map(..) => fields.extend(
            ["key", "value"]
                .into_iter()
                .zip(<[_; 2]>::from(c.entry(0)?)),
        ),
        _ => return c.mismatch(0, "an ARRAY or a MAP"),
    }
    let row_type = struct_of(fields);
    c.returning(array_of(row_type.clone()), move |a| {
        let collection = a.array(0)?;
        let map = collection.as_map_opt();
        let list = compact(&map.map_or_else(|| collection.as_list().clone(), entries))?;
        let mut columns: Vec<ArrayRef> = Vec::new();
        if positions {
            columns.push(Arc::new(
                list.offsets()
                    .lengths()
                    .flat_map(|length| 0..length as i32)
                    .collect::<Int32Array>(),
            ));
        }
        match map {
            Some(_) => columns.extend_from_slice(list.values().as_struct().columns()),
            None => columns.push(list.values().clone()),
        }
        let rows = structure(&row_type, columns, None)?;
        assemble(
            &a.returns,
            list.offsets().clone(),
            rows,
            list.nulls().cloned(),
        )
    })
}

fn stack(c: Call) -> Result<Expr> {
    let count = match c.constant(0) {
        Some(ScalarValue::Int32(Some(count @ 1..=10_000))) => count as usize,
        _ => refuse!("argument 1 of stack must be a literal from 1 to 10000"),
    };
    let width = (c.len() - 1).div_ceil(count);
    let row = |row| {
        let value = |column| {
            c.args
                .get(1 + row * width + column)
                .cloned()
                .unwrap_or(lit(ScalarValue::Null))
        };
        c.other(
            "named_struct",
            (0..width)
                .flat_map(|column| [lit(format!("col{column}")), value(column)])
                .collect(),
        )
    };
    c.other("array", (0..count).map(row).collect::<Result<_>>()?)
}

/// Expands a subquery that has a `__generated` column. Its other columns keep their qualifiers, and
/// the subquery's alias names only the generated ones.
#[derive(Debug)]
pub struct GeneratorPlanner;

impl RelationPlanner for GeneratorPlanner {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let Some(alias) = take_expansion_alias(&mut relation) else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let qualifier = Some(context.normalize_ident(alias.name))
            .filter(|name| name != GENERATED)
            .map(TableReference::bare);
        let names: Vec<_> = alias
            .columns
            .into_iter()
            .map(|column| context.normalize_ident(column.name))
            .collect();
        let generated = Column::new_unqualified(GENERATED);
        let rows = LogicalPlanBuilder::from(context.plan(relation)?).unnest_column_with_options(
            generated.clone(),
            UnnestOptions::new().with_preserve_nulls(false),
        )?;
        let mut columns = Vec::new();
        for (relation, column) in rows.schema().iter() {
            match column.data_type() {
                DataType::Struct(fields) if column.name() == GENERATED => {
                    if !names.is_empty() && names.len() != fields.len() {
                        refuse!(
                            "the generator makes {} columns, but {} are named; write AS (a, b)",
                            fields.len(),
                            names.len()
                        );
                    }
                    columns.extend(fields.iter().enumerate().map(|(at, field)| {
                        let value =
                            get_field().call(vec![generated.clone().into(), lit(field.name())]);
                        value.alias_qualified(
                            qualifier.clone(),
                            names.get(at).unwrap_or(field.name()),
                        )
                    }));
                }
                _ => columns.push(Expr::from((relation, column))),
            }
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            rows.project(columns)?.build()?,
            None,
        ))))
    }
}

fn take_expansion_alias(relation: &mut TableFactor) -> Option<TableAlias> {
    let TableFactor::Derived {
        subquery, alias, ..
    } = relation
    else {
        return None;
    };
    let SetExpr::Select(select) = subquery.body.as_ref() else {
        return None;
    };
    let generates = |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value == GENERATED);
    alias.take_if(|_| select.projection.iter().any(generates))
}

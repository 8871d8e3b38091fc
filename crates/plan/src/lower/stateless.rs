//! The operators that work row by row. All keep what is known of keys and times.
//!
//! A `schema` here is the logical schema of a stream's leading columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::unnest::ListUnnest;
use rillway_operators::{AssignWindows, Filter, Project, Union, Unnest};

use super::lineage::{column_of, key_of, time_of};
use super::{Lowering, Need, Stream, TimeColumn};
use crate::windows::WindowCall;
use crate::{PlanError, Result, names};

/// One column of a projection.
pub(super) struct Computed {
    pub expr: Arc<dyn PhysicalExpr>,
    pub field: Field,
    pub time: Option<TimeColumn>,
}

impl Stream {
    pub(super) fn column(&self, index: usize) -> Computed {
        let field = self.schema.field(index).clone();
        Computed {
            expr: Arc::new(Column::new(field.name(), index)),
            field,
            time: self.times[index],
        }
    }

    pub(super) fn width(&self) -> usize {
        self.schema.fields().len()
    }
}

pub(super) fn schema_of(fields: impl IntoIterator<Item = Field>) -> SchemaRef {
    Arc::new(Schema::new(fields.into_iter().collect::<Vec<_>>()))
}

/// A column's name in `EXPLAIN`: the user's alias, or else what it computes. The names in a
/// logical plan are DataFusion's own.
pub(super) fn label(expr: &Expr, compiled: &Arc<dyn PhysicalExpr>) -> String {
    const LONGEST: usize = 60;
    // Spelt out, a shared result would look as if each reader computed it again.
    if let Expr::Alias(alias) = expr
        && alias.name.starts_with("__common")
        && let Expr::ScalarFunction(call) = alias.expr.as_ref()
    {
        return call.name().to_owned();
    }
    match expr {
        Expr::Alias(alias) if !alias.name.starts_with("__") && !alias.name.contains('(') => {
            names::shown(&alias.name).to_owned()
        }
        _ => fmt_sql(compiled.as_ref())
            .to_string()
            .chars()
            .take(LONGEST)
            .collect(),
    }
}

impl Lowering<'_> {
    pub fn project(
        &mut self,
        mut input: Stream,
        exprs: &[Expr],
        schema: &DFSchema,
    ) -> Result<Stream> {
        let columns = self.compute(&mut input, exprs, schema)?;
        let key = key_of(exprs, schema, &input);
        Ok(self.assemble(&input, columns, key))
    }

    /// The index of each expression. Those that are not plain columns are appended to the stream.
    pub fn columns(
        &mut self,
        mut input: Stream,
        exprs: &[Expr],
        schema: &DFSchema,
    ) -> Result<(Stream, Vec<usize>)> {
        let mut columns: Vec<_> = (0..input.width())
            .map(|index| input.column(index))
            .collect();
        let mut indices = Vec::new();
        for expr in exprs {
            indices.push(column_of(expr, schema).unwrap_or(columns.len()));
            if column_of(expr, schema).is_none() {
                columns.extend(self.compute(&mut input, std::slice::from_ref(expr), schema)?);
            }
        }
        Ok((self.assemble(&input, columns, input.key.clone()), indices))
    }

    /// Picks and reorders columns.
    pub fn select(&mut self, input: Stream, columns: &[usize]) -> Result<Stream> {
        let moved = |column| columns.iter().position(|picked| picked == column);
        let key = input
            .key
            .as_ref()
            .and_then(|key| key.iter().map(moved).collect());
        Ok(self.assemble(
            &input,
            columns.iter().map(|&index| input.column(index)).collect(),
            key,
        ))
    }

    pub fn filter(&mut self, input: Stream, predicate: &Expr, schema: &DFSchema) -> Result<Stream> {
        let predicate = self.repeatable(predicate, schema, &input)?;
        let node = self
            .operator(
                &[&input],
                Filter {
                    predicate,
                    schema: Arc::clone(&input.schema),
                },
            )
            .node;
        Ok(Stream { node, ..input })
    }

    /// Compiles an expression that must give a retraction the value that it gave the insert.
    pub(super) fn repeatable(
        &self,
        expr: &Expr,
        schema: &DFSchema,
        input: &Stream,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        if input.retracts && expr.is_volatile() {
            return Err(PlanError::invalid(format!(
                "{} changes from call to call, so a retraction would not match the row that it retracts. \
                 Compute it before rows can be retracted, or when you read the result.",
                expr.human_display()
            )));
        }
        let compiled = self.physical(expr, schema)?.transform_up(|expr| {
            let index = expr.downcast_ref::<Column>().map(Column::index);
            Ok(index.map_or(Transformed::no(expr), |index| {
                Transformed::yes(input.column(index).expr)
            }))
        })?;
        Ok(compiled.data)
    }

    /// A window among `exprs` multiplies the rows of `input`.
    pub(super) fn compute(
        &mut self,
        input: &mut Stream,
        exprs: &[Expr],
        schema: &DFSchema,
    ) -> Result<Vec<Computed>> {
        let mut columns = Vec::new();
        for expr in exprs {
            let data_type = expr.get_type(schema)?;
            let Some((windows, args)) = WindowCall::of(expr) else {
                let (time, compiled) = (
                    time_of(expr, schema, input),
                    self.repeatable(expr, schema, input)?,
                );
                let field = Field::new(label(expr, &compiled), data_type, true);
                columns.push(Computed {
                    expr: compiled,
                    field,
                    time,
                });
                continue;
            };
            let field = Field::new("window", data_type, true);
            let fields = input
                .schema
                .fields()
                .iter()
                .map(|field| field.as_ref().clone());
            let assign = AssignWindows {
                time: self.repeatable(&args[0], schema, input)?,
                windows: windows.for_operators()?,
                schema: schema_of(fields.chain([field])),
            };
            let mut times = input.times.clone();
            times.push(time_of(&args[0], schema, input).map(|time| time.windowed(windows.size())));
            *input = Stream {
                times,
                ..self.operator(&[input], assign)
            };
            columns.push(input.column(input.width() - 1));
        }
        Ok(columns)
    }

    pub(super) fn assemble(
        &mut self,
        input: &Stream,
        columns: Vec<Computed>,
        key: Option<Vec<usize>>,
    ) -> Stream {
        let times = columns.iter().map(|column| column.time).collect();
        let (exprs, fields): (Vec<_>, Vec<_>) = columns
            .into_iter()
            .map(|column| (column.expr, column.field))
            .unzip();
        let schema = schema_of(fields);
        let in_place = |(index, expr): (usize, &Arc<dyn PhysicalExpr>)| {
            expr.downcast_ref::<Column>()
                .is_some_and(|column| column.index() == index)
        };
        if schema == input.schema && exprs.iter().enumerate().all(in_place) {
            return input.clone();
        }
        Stream {
            key,
            times,
            ..self.operator(&[input], Project { exprs, schema })
        }
    }

    /// Gives the leading columns the names and the exact types of `schema`.
    pub(super) fn conform(&mut self, input: &Stream, schema: &Schema) -> Stream {
        let mut columns: Vec<_> = (0..input.width())
            .map(|index| input.column(index))
            .collect();
        for (column, field) in columns.iter_mut().zip(schema.fields()) {
            column.field = field.as_ref().clone();
        }
        self.assemble(input, columns, input.key.clone())
    }

    pub(super) fn union(&mut self, union: &logical::Union, need: Need) -> Result<Stream> {
        let schema = names::result_schema(&union.schema);
        let mut inputs = Vec::new();
        for input in &union.inputs {
            let input = self.lower(input, need)?;
            inputs.push(self.conform(&input, &schema));
        }
        let merged = |column: usize| {
            let times = inputs.iter().map(|input| input.times[column]);
            times.reduce(|a, b| a?.merge(b?)).flatten()
        };
        let times = (0..schema.fields().len()).map(merged).collect();
        Ok(Stream {
            times,
            ..self.operator(&inputs.iter().collect::<Vec<_>>(), Union { schema })
        })
    }

    pub(super) fn unnest(&mut self, unnest: &logical::Unnest, need: Need) -> Result<Stream> {
        if unnest
            .list_type_columns
            .iter()
            .any(|(_, list)| list.depth != 1)
        {
            return Err(PlanError::invalid(
                "a stream unnests one level at a time. Use a LATERAL VIEW for each.",
            ));
        }
        let input = self.lower(&unnest.input, need)?;
        let lists = unnest
            .list_type_columns
            .iter()
            .map(|(index, list)| ListUnnest {
                index_in_input_schema: *index,
                depth: list.depth,
            });
        let blueprint = Unnest {
            lists: lists.collect(),
            structs: unnest.struct_type_columns.clone(),
            options: unnest.options.clone(),
            schema: names::result_schema(&unnest.schema),
        };
        let passed = |(&source, field): (&usize, &Arc<Field>)| {
            let kept: &DataType = input.schema.field(source).data_type();
            input.times[source].filter(|_| kept == field.data_type())
        };
        let times = unnest
            .dependency_indices
            .iter()
            .zip(unnest.schema.fields())
            .map(passed)
            .collect();
        Ok(Stream {
            times,
            ..self.operator(&[&input], blueprint)
        })
    }
}

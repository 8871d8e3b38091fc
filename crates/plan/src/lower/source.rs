//! Where rows and watermarks come from.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use rillway_functions::Tz;
use rillway_operators::{Blueprint, Latest, Routing, Union, make_batch};

use super::lineage::column_of;
use super::{Lowering, Need, Stream, TimeColumn};
use crate::source::CatalogSource;
use crate::{Node, NodeId, PlanError, Result, Scan, names, values};

impl Lowering<'_> {
    pub(super) fn scan(&mut self, scan: &TableScan, need: Need) -> Result<Stream> {
        let Some(CatalogSource { table, options, .. }) = CatalogSource::of(scan) else {
            return Err(PlanError::invalid(
                "range() is for bounded queries. In a stream, use explode(sequence(…)) or VALUES.",
            ));
        };
        if table.changing && need != Need::Changes {
            return Err(PlanError::invalid(format!(
                "the rows of \"{}\" can be replaced or deleted, which this mode cannot express.",
                table.name
            )));
        }
        let projection = scan
            .projection
            .clone()
            .unwrap_or_else(|| (0..table.schema.fields().len()).collect());
        let times: Vec<_> = projection
            .iter()
            .map(|&column| table.time.columns.get(column).copied().flatten())
            .collect();
        let projected = |column| projection.iter().position(|kept| kept == column);
        let key = (!table.primary_key.is_empty())
            .then(|| table.primary_key.iter().map(projected).collect())
            .flatten();
        let schema = names::result_schema(&scan.projected_schema);
        let node = self.add(Node::Scan(Scan {
            table: table.name.clone(),
            projection,
            schema: Arc::clone(&schema),
            options: options.clone(),
            preload: false,
            inherits_watermark: times.iter().any(Option::is_some),
            follows_when_idle: false,
        }));
        Ok(Stream {
            node,
            schema,
            retracts: table.changing,
            key,
            times,
            constant: false,
        })
    }

    /// Finds the row that each upsert or deletion retracts.
    pub(super) fn upserts(
        &mut self,
        input: &LogicalPlan,
        key: &[Expr],
        need: Need,
    ) -> Result<Stream> {
        let changes = self.lower(input, need)?;
        let (changes, keys) = self.columns(changes, key, input.schema())?;
        let schema = Arc::clone(&changes.schema);
        let node = self.operator(&[&changes], Latest { keys, schema }).node;
        Ok(Stream { node, ..changes })
    }

    pub(super) fn values(&mut self, rows: &[Vec<Expr>], schema: &DFSchema) -> Result<Stream> {
        let schema = names::result_schema(schema);
        let mut columns = Vec::new();
        for (index, field) in schema.fields().iter().enumerate() {
            // The expressions are bound and cast already, so no zone comes into play.
            let cells = rows
                .iter()
                .map(|row| values::evaluate(row[index].clone().unalias(), self.state, Tz::UTC));
            columns.push(values::column(
                &cells.collect::<Result<Vec<_>, _>>()?,
                field.data_type(),
                Tz::UTC,
            )?);
        }
        let times = vec![None; columns.len()];
        let node = self.add(Node::Values(make_batch(&schema, columns, rows.len())?));
        Ok(Stream {
            node,
            schema,
            retracts: false,
            key: (rows.len() <= 1).then(Vec::new),
            times,
            constant: true,
        })
    }

    /// The new watermark replaces any that the input had.
    pub(super) fn watermark(
        &mut self,
        input: &LogicalPlan,
        time: &Expr,
        delay: i64,
        need: Need,
    ) -> Result<Stream> {
        let column = column_of(time, input.schema())
            .ok_or_else(|| PlanError::invalid("a watermark needs a column."))?;
        let input = self.lower(input, need)?;
        let mut placing = Placing {
            column,
            delay,
            above: Vec::new(),
        };
        let node = self.place_watermark(input.node, &mut placing).ok_or_else(|| {
            PlanError::invalid(format!(
                "the watermark on \"{}\" must lie above only filters, projections, generators and UNION ALL of tables. \
                 Declare it on the tables, and it will follow their event time through aggregates and joins.",
                input.schema.field(column).name()
            ))
        })?;
        let mut times = vec![None; input.width()];
        times[column] = Some(TimeColumn {
            declared: true,
            bounds_retractions: !input.retracts,
            ..TimeColumn::instant(0)
        });
        Ok(Stream {
            node,
            times,
            ..input
        })
    }

    /// Each partition of each table keeps its own watermark, so the steps above a union are
    /// repeated in its branches.
    #[recursive::recursive]
    fn place_watermark(&mut self, node: NodeId, placing: &mut Placing) -> Option<NodeId> {
        match &mut self.nodes[node] {
            Node::Scan(scan) => {
                scan.inherits_watermark = false;
                let mut top = node;
                for (blueprint, reads_retractions) in placing.above.iter().rev() {
                    top = self.add(Node::Operator {
                        inputs: vec![top],
                        blueprint: Arc::clone(blueprint),
                    });
                    self.reads_retractions
                        .extend(reads_retractions.then_some(top));
                }
                Some(self.add(Node::Watermark {
                    input: top,
                    column: placing.column,
                    delay: placing.delay,
                }))
            }
            Node::Values(_) => None,
            &mut Node::Watermark { input, .. } => self.place_watermark(input, placing),
            Node::Operator { inputs, blueprint } => {
                let (inputs, blueprint) = (inputs.clone(), Arc::clone(blueprint));
                if blueprint.state_signature().is_some() || blueprint.routing(0) != Routing::Local {
                    return None;
                }
                if let [input] = inputs[..] {
                    placing
                        .above
                        .push((blueprint, self.reads_retractions.contains(&node)));
                    let placed = self.place_watermark(input, placing);
                    placing.above.pop();
                    return placed;
                }
                let schema = placing
                    .above
                    .first()
                    .map_or(&blueprint, |(top, _)| top)
                    .schema();
                let inputs = inputs
                    .into_iter()
                    .map(|input| self.place_watermark(input, placing))
                    .collect::<Option<_>>()?;
                Some(self.add(Node::Operator {
                    inputs,
                    blueprint: Arc::new(Union { schema }),
                }))
            }
        }
    }
}

struct Placing {
    column: usize,
    delay: i64,
    /// The operators passed on the way down, and whether each reads retractions.
    above: Vec<(Arc<dyn Blueprint>, bool)>,
}

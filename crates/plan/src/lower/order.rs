//! `LIMIT`, and the `ORDER BY` of a complete result.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion::logical_expr::{self as logical, FetchType, LogicalPlan, SkipType};
use rillway_operators::{Limit, Snapshot};

use super::{Lowering, Need, Stream, rank};
use crate::fence::{Fence, FenceKind};
use crate::{PlanError, Result};

#[derive(Clone, Copy, Default)]
struct Range {
    skip: usize,
    fetch: Option<usize>,
}

impl Range {
    fn of(limit: &logical::Limit) -> Result<Self> {
        match (limit.get_skip_type()?, limit.get_fetch_type()?) {
            (SkipType::Literal(skip), FetchType::Literal(fetch)) => Ok(Self { skip, fetch }),
            _ => Err(PlanError::invalid("LIMIT and OFFSET take constants.")),
        }
    }

    fn then(self, outer: Self) -> Self {
        let left = self.fetch.map(|fetch| fetch.saturating_sub(outer.skip));
        Self {
            skip: self.skip.saturating_add(outer.skip),
            fetch: left.into_iter().chain(outer.fetch).min(),
        }
    }
}

/// Rows with the order and range that a snapshot has yet to apply. Sort keys may follow the
/// logical columns.
struct Unsorted {
    stream: Stream,
    order: Vec<(usize, SortOptions)>,
    range: Range,
}

impl Lowering<'_> {
    pub(super) fn limit(&mut self, limit: &logical::Limit, need: Need) -> Result<Stream> {
        self.take(&limit.input, Range::of(limit)?, need)
    }

    fn take(&mut self, plan: &LogicalPlan, range: Range, need: Need) -> Result<Stream> {
        match (plan, range.fetch) {
            (LogicalPlan::Sort(sort), Some(fetch)) => {
                rank::top_n(self, sort, range.skip, fetch, need)
            }
            (LogicalPlan::Projection(projection), _) if is_sorted(plan) => {
                let input = self.take(&projection.input, range, need)?;
                self.project(input, &projection.expr, projection.input.schema())
            }
            _ if !matches!(plan, LogicalPlan::Sort(_)) && is_sorted(plan) => {
                self.take(plan.inputs()[0], range, need)
            }
            _ => {
                let input = self.lower(plan, Need::Append).map_err(|error| PlanError {
                    message: format!(
                        "LIMIT without ORDER BY needs rows that are final, but {}",
                        error.message
                    ),
                    ..error
                })?;
                let schema = Arc::clone(&input.schema);
                let limit = Limit {
                    skip: range.skip as u64,
                    fetch: range.fetch.map(|fetch| fetch as u64),
                    schema,
                };
                Ok(Stream {
                    node: self.operator(&[&input], limit).node,
                    ..input
                })
            }
        }
    }

    /// The root of `COMPLETE`.
    pub(super) fn snapshot(&mut self, plan: &LogicalPlan, schema: &Schema) -> Result<Stream> {
        let Unsorted {
            stream,
            order,
            range,
        } = self.unsorted(plan)?;
        let input = self.conform(&stream, schema);
        let columns = (0..schema.fields().len()).collect();
        let snapshot = Snapshot {
            order,
            skip: range.skip,
            fetch: range.fetch,
            columns,
            input: Arc::clone(&input.schema),
        };
        Ok(Stream {
            retracts: false,
            ..self.operator(&[&input], snapshot)
        })
    }

    #[recursive::recursive]
    fn unsorted(&mut self, plan: &LogicalPlan) -> Result<Unsorted> {
        Ok(match plan {
            LogicalPlan::Sort(sort) => {
                let input = self.lower(&sort.input, Need::Changes)?;
                let keys: Vec<_> = sort.expr.iter().map(|key| key.expr.clone()).collect();
                let (stream, columns) = self.columns(input, &keys, sort.input.schema())?;
                let options = sort
                    .expr
                    .iter()
                    .map(|key| SortOptions::new(!key.asc, key.nulls_first));
                let order = columns.into_iter().zip(options).collect();
                Unsorted {
                    stream,
                    order,
                    range: Range {
                        skip: 0,
                        fetch: sort.fetch,
                    },
                }
            }
            LogicalPlan::Limit(limit) => {
                let input = self.unsorted(&limit.input)?;
                Unsorted {
                    range: input.range.then(Range::of(limit)?),
                    ..input
                }
            }
            LogicalPlan::Projection(projection) => {
                let Unsorted {
                    mut stream,
                    mut order,
                    range,
                } = self.unsorted(&projection.input)?;
                let mut columns =
                    self.compute(&mut stream, &projection.expr, projection.input.schema())?;
                for (key, _) in &mut order {
                    columns.push(stream.column(*key));
                    *key = columns.len() - 1;
                }
                Unsorted {
                    stream: self.assemble(&stream, columns, None),
                    order,
                    range,
                }
            }
            _ => match only_renames(plan) {
                Some(input) => self.unsorted(input)?,
                None => Unsorted {
                    stream: self.lower(plan, Need::Changes)?,
                    order: Vec::new(),
                    range: Range::default(),
                },
            },
        })
    }
}

/// The input of a node that leaves rows as they are.
fn only_renames(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match (plan, Fence::of(plan)) {
        (LogicalPlan::SubqueryAlias(alias), _) => Some(&alias.input),
        (
            _,
            Some(Fence {
                input,
                kind: FenceKind::Computed { .. },
            }),
        ) => Some(input),
        _ => None,
    }
}

fn is_sorted(mut plan: &LogicalPlan) -> bool {
    loop {
        plan = match (plan, only_renames(plan)) {
            (LogicalPlan::Sort(_), _) => return true,
            (LogicalPlan::Projection(projection), _) => &projection.input,
            (_, Some(input)) => input,
            _ => return false,
        }
    }
}

//! `GROUP BY`, with or without a window: what closes a group, and what it emits.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{self as logical, Expr, LogicalPlan};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::create_physical_sort_exprs;
use rillway_operators::{Aggregate, AggregateCall, Close, Emit, Gap, SessionAggregate};

use super::lineage::time_of;
use super::stateless::label;
use super::{Clock, Lowering, Need, Stream, TimeColumn};
use crate::windows::{WindowCall, Windows, gap_micros};
use crate::{EmitMode, Node, PlanError, Result};

/// The keys of a `GROUP BY`.
struct Grouping<'p> {
    /// All but the window.
    keys: Vec<&'p Expr>,
    window: Option<(Windows, &'p [Expr])>,
    /// Where the window is among the keys as written.
    window_position: Option<usize>,
}

impl<'p> Grouping<'p> {
    fn of(aggregate: &'p logical::Aggregate) -> Result<Self> {
        let all = &aggregate.group_expr;
        if all.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return Err(PlanError::invalid(
                "ROLLUP, CUBE and GROUPING SETS have no incremental form. Use UNION ALL of one GROUP BY for each set.",
            ));
        }
        Ok(Self {
            keys: all
                .iter()
                .filter(|key| WindowCall::of(key).is_none())
                .collect(),
            window: all.iter().find_map(WindowCall::of),
            window_position: all.iter().position(|key| WindowCall::of(key).is_some()),
        })
    }

    /// What closes a group, and the output column that then follows the clock.
    fn closing(&self, schema: &DFSchema, input: &Stream) -> Option<(Close, usize, TimeColumn)> {
        let time = |expr| time_of(expr, schema, input).filter(|time| time.bounds_retractions);
        let by_window = self.window.and_then(|(windows, args)| {
            let time = time(&args[0])?;
            let close = match time.clock {
                Clock::Watermark => Close::Watermark { lag: time.lag },
                Clock::Processing if time.lag <= 0 => Close::Clock,
                Clock::Processing => return None,
            };
            Some((close, self.keys.len(), time.windowed(windows.size())))
        });
        if self.window.is_some() {
            return by_window;
        }
        let times = self
            .keys
            .iter()
            .enumerate()
            .filter_map(|(key, expr)| Some((key, time(expr)?)));
        let (key, time) = times
            .filter(|(_, time)| time.clock == Clock::Watermark)
            .min_by_key(|(_, time)| time.closing_lag())?;
        let lag = time.closing_lag();
        Some((
            Close::Key { key, lag },
            key,
            TimeColumn {
                lag: lag.saturating_sub(1),
                declared: false,
                ..time
            },
        ))
    }
}

impl Lowering<'_> {
    pub(super) fn aggregate(
        &mut self,
        aggregate: &logical::Aggregate,
        need: Need,
    ) -> Result<Stream> {
        let grouping = Grouping::of(aggregate)?;
        let schema = aggregate.input.schema();
        let input = self.aggregate_input(&aggregate.input, &grouping, need)?;
        let keeps_everything = self.options.mode == EmitMode::Complete && need == Need::Changes;
        let closing = grouping
            .closing(schema, &input)
            .filter(|_| !keeps_everything);
        let emit = match need {
            Need::Append if closing.is_none() => return Err(self.never_closes(&grouping, &input)),
            Need::Update if input.retracts && !aggregate.group_expr.is_empty() => {
                return Err(PlanError::invalid(
                    "this GROUP BY reads rows that can be retracted, so a group can vanish, which UPDATE cannot express.",
                ));
            }
            Need::Append => Emit::Append,
            Need::Update => Emit::Update,
            Need::Changes => Emit::Changes,
        };
        let (close, time) = match closing {
            Some((close, column, time)) => (close, Some((column, time))),
            None => (Close::Never, None),
        };

        let keys = grouping.keys.iter().map(|key| {
            let compiled = self.repeatable(key, schema, &input)?;
            let name = label(key, &compiled);
            Ok((compiled, name))
        });
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let calls = aggregate
            .aggr_expr
            .iter()
            .map(|call| self.aggregate_call(call, schema, &input));
        let calls = calls.collect::<Result<Vec<_>>>()?;
        let (input_schema, state_ttl) = (Arc::clone(&input.schema), self.options.state_ttl);
        let stages = match grouping.window {
            Some((Windows::Session { gap, .. }, args)) => {
                let gap = match gap {
                    Some(gap) => Gap::Fixed(gap),
                    None => {
                        Gap::PerRow(self.repeatable(&gap_micros(None, args), schema, &input)?)
                    }
                };
                let (time, max_length) = (
                    self.repeatable(&args[0], schema, &input)?,
                    self.options.max_session_length,
                );
                SessionAggregate {
                    input: input_schema,
                    keys,
                    calls,
                    time,
                    gap,
                    max_length,
                    close,
                    emit,
                    state_ttl,
                }
                .stages()?
            }
            window => {
                let window = window.map(|(windows, args)| {
                    Ok::<_, PlanError>((
                        self.repeatable(&args[0], schema, &input)?,
                        windows.for_operators()?,
                    ))
                });
                let (window, input_retracts) = (window.transpose()?, input.retracts);
                Aggregate {
                    input: input_schema,
                    input_retracts,
                    keys,
                    calls,
                    window,
                    close,
                    emit,
                    state_ttl,
                }
                .stages()?
            }
        };
        let mut output = stages
            .into_iter()
            .fold(input, |input, stage| self.shared_operator(&[&input], stage));
        output.retracts = need == Need::Changes;
        output.key = Some((0..aggregate.group_expr.len()).collect());
        if let Some((column, time)) = time {
            output.times[column] = Some(time);
        }

        // The operator puts the window after the other keys.
        let mut order: Vec<_> = (0..output.width()).collect();
        if let Some(position) = grouping.window_position {
            order[position..=grouping.keys.len()].rotate_right(1);
        }
        self.select(output, &order)
    }

    /// Final rows are cheaper to aggregate, but an aggregate can absorb retractions itself.
    fn aggregate_input(
        &mut self,
        input: &LogicalPlan,
        grouping: &Grouping,
        need: Need,
    ) -> Result<Stream> {
        if matches!(grouping.window, Some((Windows::Session { .. }, _))) {
            return self.lower(input, Need::Append).map_err(|error| PlanError {
                message: format!("sessions need rows that are final, but {}", error.message),
                ..error
            });
        }
        match need {
            Need::Changes => self.lower(input, need),
            _ => self
                .attempt(|this| this.lower(input, Need::Append))
                .or_else(|error| {
                    let changes = self.lower(input, Need::Changes)?;
                    let closes = grouping.closing(input.schema(), &changes).is_some();
                    if need == Need::Append && !closes {
                        Err(error)
                    } else {
                        Ok(changes)
                    }
                }),
        }
    }

    pub(super) fn aggregate_call(
        &self,
        expr: &Expr,
        schema: &DFSchema,
        input: &Stream,
    ) -> Result<AggregateCall> {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
            return Err(PlanError::invalid(format!(
                "{} has no incremental form.",
                expr.human_display()
            )));
        };
        let params = &call.params;
        let args = params
            .args
            .iter()
            .map(|arg| self.repeatable(arg, schema, input));
        let args = args.collect::<Result<Vec<_>>>()?;
        let labels: Vec<_> = params
            .args
            .iter()
            .zip(&args)
            .map(|(arg, compiled)| label(arg, compiled))
            .collect();
        let order = create_physical_sort_exprs(
            &params.order_by,
            schema,
            self.state.execution_props(),
            &Default::default(),
        )?;
        let function = AggregateExprBuilder::new(Arc::clone(&call.func), args)
            .schema(Arc::clone(&input.schema))
            .alias(format!("{}({})", call.func.name(), labels.join(", ")))
            .order_by(order)
            .with_distinct(params.distinct)
            .with_ignore_nulls(params.null_treatment == Some(NullTreatment::IgnoreNulls))
            .build()?;
        let filter = params
            .filter
            .as_ref()
            .map(|filter| self.repeatable(filter, schema, input));
        Ok(AggregateCall {
            function: Arc::new(function),
            filter: filter.transpose()?,
        })
    }

    fn never_closes(&self, grouping: &Grouping, input: &Stream) -> PlanError {
        let cause = match (grouping.window, self.table_without_watermark(input)) {
            (Some(_), Some(table)) => format!(
                "table \"{table}\" has no watermark. Add one to it, as in WATERMARK FOR ts AS ts - INTERVAL '5' SECOND."
            ),
            (Some((_, args)), None) => format!(
                "no watermark bounds {}, the window's time. Use the watermarked column itself.",
                args[0].human_display()
            ),
            (None, _) => "no key of the aggregate is a window or an event time with a watermark. \
                          Add window(ts, …) to GROUP BY."
                .to_owned(),
        };
        PlanError::invalid(format!("no group would ever be final, because {cause}"))
    }

    fn table_without_watermark(&self, stream: &Stream) -> Option<&str> {
        let mut pending = vec![stream.node];
        while let Some(node) = pending.pop() {
            match &self.nodes[node] {
                Node::Scan(scan) if !scan.inherits_watermark && !scan.preload => {
                    return Some(&scan.table);
                }
                Node::Watermark { .. } => {}
                other => pending.extend(other.inputs().iter().rev()),
            }
        }
        None
    }
}

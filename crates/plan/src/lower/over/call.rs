//! One window function, with its arguments and its frame.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::functions_aggregate::nth_value::nth_value_udaf;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition, lit,
};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use rillway_operators::{Frame, FrameBound, OverCall, Ranking};

use crate::lower::{Lowering, Stream};
use crate::{PlanError, Result};

const DAY_MICROS: i64 = 86_400_000_000;

pub(in crate::lower) fn window_function(expr: &Expr) -> Result<&WindowFunction> {
    match expr {
        Expr::Alias(alias) => window_function(&alias.expr),
        Expr::WindowFunction(function) => Ok(function),
        _ => Err(PlanError::invalid(format!(
            "{} has no incremental form.",
            expr.human_display()
        ))),
    }
}

pub(in crate::lower) fn ranking(function: &WindowFunction) -> Option<Ranking> {
    match function.fun.name() {
        "row_number" => Some(Ranking::RowNumber),
        "rank" => Some(Ranking::Rank),
        "dense_rank" => Some(Ranking::DenseRank),
        _ => None,
    }
}

pub(in crate::lower) fn integer(expr: &Expr) -> Option<i64> {
    match expr {
        Expr::Literal(value, _) if value.data_type().is_integer() => {
            value.cast_to(&DataType::Int64).ok()?.try_into().ok()
        }
        _ => None,
    }
}

/// Plans calls, appending their computed arguments to `stream`.
pub(super) struct Calls<'c, 'l> {
    pub cx: &'c mut Lowering<'l>,
    pub stream: &'c mut Stream,
    pub schema: &'c DFSchema,
}

impl Calls<'_, '_> {
    pub fn call(&mut self, function: &WindowFunction) -> Result<OverCall> {
        if let Some(ranking) = ranking(function) {
            return Ok(OverCall::Rank(ranking));
        }
        let (name, args) = (function.fun.name(), &function.params.args);
        let aggregate = match (&function.fun, name) {
            (WindowFunctionDefinition::AggregateUDF(aggregate), _) => Arc::clone(aggregate),
            (_, "percent_rank") => return Ok(OverCall::PercentRank),
            (_, "cume_dist") => return Ok(OverCall::CumeDist),
            (_, "ntile") => {
                let tiles = args.first().and_then(integer).filter(|&tiles| tiles > 0);
                let tiles =
                    tiles.ok_or_else(|| PlanError::invalid("ntile takes a positive constant."))?;
                return Ok(OverCall::Ntile(tiles.unsigned_abs()));
            }
            (_, "lag") => return self.shift(function, -1),
            (_, "lead") => return self.shift(function, 1),
            (_, "first_value") => first_value_udaf(),
            (_, "last_value") => last_value_udaf(),
            (_, "nth_value") if !ignores_nulls(function) => {
                let nth = args.get(1).and_then(integer).filter(|&nth| nth > 0);
                let nth = nth.ok_or_else(|| {
                    PlanError::invalid("nth_value takes a value and a positive constant.")
                })?;
                let args = [args[0].clone(), lit(nth)];
                return self.aggregate(nth_value_udaf(), function, &args, self.frame(function)?);
            }
            _ => {
                return Err(PlanError::invalid(format!(
                    "this use of {name} has no incremental form. Run it as a bounded query, without EMIT."
                )));
            }
        };
        let frame = self.frame(function)?;
        self.aggregate(aggregate, function, args, frame)
    }

    fn column(&mut self, expr: &Expr) -> Result<usize> {
        let (stream, columns) =
            self.cx
                .columns(self.stream.clone(), std::slice::from_ref(expr), self.schema)?;
        *self.stream = stream;
        Ok(columns[0])
    }

    fn shift(&mut self, function: &WindowFunction, direction: i64) -> Result<OverCall> {
        let (name, args) = (function.fun.name(), &function.params.args);
        let offset = args
            .get(1)
            .map_or(Some(1), integer)
            .and_then(|offset| offset.checked_mul(direction));
        let (Some(value), Some(offset)) = (args.first(), offset) else {
            return Err(PlanError::invalid(format!(
                "{name} takes a value and a constant offset."
            )));
        };
        let default = args
            .get(2)
            .filter(|default| !matches!(default, Expr::Literal(value, _) if value.is_null()));
        if ignores_nulls(function) {
            let (unbounded, adjacent) = (FrameBound::Unbounded, FrameBound::Rows(offset));
            return match (offset, default) {
                (-1, None) => self.aggregate(
                    last_value_udaf(),
                    function,
                    &args[..1],
                    Frame {
                        start: unbounded,
                        end: adjacent,
                    },
                ),
                (1, None) => self.aggregate(
                    first_value_udaf(),
                    function,
                    &args[..1],
                    Frame {
                        start: adjacent,
                        end: unbounded,
                    },
                ),
                _ => Err(PlanError::invalid(format!(
                    "on a stream, {name} with IGNORE NULLS takes an offset of 1 and no default. Use coalesce() for a default."
                ))),
            };
        }
        let data_type = value.get_type(self.schema)?;
        let default = default
            .map(|default| default.clone().cast_to(&data_type, self.schema))
            .transpose()?;
        Ok(OverCall::Shift {
            value: self.column(value)?,
            offset,
            default: default.map(|default| self.column(&default)).transpose()?,
        })
    }

    fn aggregate(
        &mut self,
        aggregate: Arc<AggregateUDF>,
        function: &WindowFunction,
        args: &[Expr],
        frame: Frame,
    ) -> Result<OverCall> {
        let mut inputs = Vec::new();
        for arg in args {
            inputs.push(match arg {
                // Some aggregates read a constant argument while they are planned.
                Expr::Literal(..) => self.cx.physical(arg, self.schema)?,
                _ => {
                    let column = self.column(arg)?;
                    self.stream.column(column).expr
                }
            });
        }
        let filter = function
            .params
            .filter
            .as_ref()
            .map(|filter| self.column(filter))
            .transpose()?;
        let built = AggregateExprBuilder::new(aggregate, inputs)
            .schema(Arc::clone(&self.stream.schema))
            .alias(function.fun.name())
            .with_distinct(function.params.distinct)
            .with_ignore_nulls(ignores_nulls(function))
            .build()?;
        Ok(OverCall::Aggregate {
            function: Arc::new(built),
            filter,
            frame,
        })
    }

    fn frame(&self, function: &WindowFunction) -> Result<Frame> {
        let frame = &function.params.window_frame;
        let sort_type = function
            .params
            .order_by
            .first()
            .map(|key| key.expr.get_type(self.schema))
            .transpose()?;
        let bound = |bound: &WindowFrameBound| {
            let (amount, sign) = match bound {
                _ if bound.is_unbounded() => return Some(FrameBound::Unbounded),
                WindowFrameBound::CurrentRow => (None, 0),
                WindowFrameBound::Preceding(amount) => (Some(amount), -1),
                WindowFrameBound::Following(amount) => (Some(amount), 1),
            };
            let offset = |sort_type| {
                amount.map_or(Some(0), |amount| {
                    distance(amount, sort_type?)?.checked_mul(sign)
                })
            };
            match frame.units {
                WindowFrameUnits::Rows => offset(Some(&DataType::Int64)).map(FrameBound::Rows),
                WindowFrameUnits::Range => offset(sort_type.as_ref()).map(FrameBound::Range),
                WindowFrameUnits::Groups => None,
            }
        };
        match (bound(&frame.start_bound), bound(&frame.end_bound)) {
            (Some(start), Some(end)) => Ok(Frame { start, end }),
            _ => Err(PlanError::invalid(format!(
                "the frame {frame} has no incremental form. Use ROWS, or RANGE over integers, dates or timestamps, \
                 with intervals of days or less."
            ))),
        }
    }
}

fn ignores_nulls(function: &WindowFunction) -> bool {
    function.params.null_treatment == Some(NullTreatment::IgnoreNulls)
}

/// A frame's offset in the units of the sort key.
fn distance(amount: &ScalarValue, sort_type: &DataType) -> Option<i64> {
    let micros = match amount {
        ScalarValue::DurationMicrosecond(micros) => *micros,
        ScalarValue::IntervalMonthDayNano(Some(interval)) if interval.months == 0 => {
            i64::from(interval.days)
                .checked_mul(DAY_MICROS)?
                .checked_add(interval.nanoseconds / 1000)
        }
        _ => None,
    };
    match sort_type {
        DataType::Timestamp(..) => micros,
        DataType::Date32 => micros
            .filter(|micros| micros % DAY_MICROS == 0)
            .map(|micros| micros / DAY_MICROS),
        _ if sort_type.is_integer() => amount.cast_to(&DataType::Int64).ok()?.try_into().ok(),
        _ => None,
    }
}

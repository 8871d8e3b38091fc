//! Which accumulator computes a call. Stored state depends on the choice.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{CastExpr, Literal};
use rillway_keyed::RowCodec;

use super::exact::{Count, ExactSum};
use super::extreme::plain_extreme;
use super::float::Statistic;
use super::fold::{Accumulator, Fold};
use super::general::{Replayed, Summarized};
use super::multiset::CountDistinct;
use super::pick::{Pick, ReversiblePick};
use super::{Members, Outside};
use crate::Expr;
use crate::evaluate::types_of;

pub(super) struct Choice {
    pub accumulator: Box<dyn Accumulator>,
    pub arguments: Vec<Expr>,
    pub outside: Option<Outside>,
}

impl Choice {
    fn new(accumulator: Box<dyn Accumulator>, arguments: Vec<Expr>) -> Self {
        Self {
            accumulator,
            arguments,
            outside: None,
        }
    }
}

struct Request<'a> {
    function: &'a Arc<AggregateFunctionExpr>,
    name: &'a str,
    arguments: Vec<Expr>,
    types: Vec<DataType>,
    order_by: Vec<Expr>,
    order: Vec<(DataType, SortOptions)>,
    result: DataType,
    retracts: bool,
}

pub(super) fn choose(
    function: &Arc<AggregateFunctionExpr>,
    input: &Schema,
    retracts: bool,
    members: Members,
) -> Result<Choice> {
    let order_by: Vec<_> = function
        .order_bys()
        .iter()
        .map(|order| order.expr.clone())
        .collect();
    let options = function.order_bys().iter().map(|order| order.options);
    let request = Request {
        function,
        name: function.fun().name(),
        arguments: function.expressions(),
        types: types_of(&function.expressions(), input)?,
        order: types_of(&order_by, input)?
            .into_iter()
            .zip(options)
            .collect(),
        order_by,
        result: function.field().data_type().clone(),
        retracts,
    };
    let native = match (function.is_distinct(), members) {
        (false, _) => request.arithmetic(),
        (true, Members::Outside) => request.arithmetic().map(|choice| Choice {
            outside: Some(Outside::Distinct),
            ..choice
        }),
        (true, Members::InGroup) => (request.name == "count").then(|| {
            Choice::new(
                CountDistinct(RowCodec::for_keys(&request.types)).boxed(),
                function.expressions(),
            )
        }),
    };
    native
        .or_else(|| request.pick(members))
        .map_or_else(|| request.general(), Ok)
}

impl Request<'_> {
    fn arithmetic(&self) -> Option<Choice> {
        let statistic = match self.name {
            "count" => {
                let is_constant = |argument: &Expr| {
                    argument
                        .downcast_ref::<Literal>()
                        .is_some_and(|literal| !literal.value().is_null())
                };
                let arguments = self
                    .arguments
                    .iter()
                    .filter(|argument| !is_constant(argument));
                return Some(Choice::new(
                    Count::Values.boxed(),
                    arguments.cloned().collect(),
                ));
            }
            "count_if" => return Some(Choice::new(Count::Matches.boxed(), self.arguments.clone())),
            "sum" => Statistic::Sum,
            "avg" | "mean" => Statistic::Mean,
            "var" | "variance" | "var_samp" => Statistic::Variance { sample: true },
            "var_pop" => Statistic::Variance { sample: false },
            "std" | "stddev" | "stddev_samp" => Statistic::Deviation { sample: true },
            "stddev_pop" => Statistic::Deviation { sample: false },
            _ => return None,
        };
        let [argument] = self.types.as_slice() else {
            return None;
        };
        if let Statistic::Sum | Statistic::Mean = statistic
            && let Some(sum) =
                ExactSum::new(matches!(statistic, Statistic::Mean), argument, &self.result)
        {
            return Some(Choice::new(sum.boxed(), self.arguments.clone()));
        }
        (argument.is_numeric() && self.result == DataType::Float64).then(|| {
            let double = CastExpr::new(self.arguments[0].clone(), DataType::Float64, None);
            Choice::new(statistic.accumulator(self.retracts), vec![Arc::new(double)])
        })
    }

    fn pick(&self, members: Members) -> Option<Choice> {
        let (value, value_type) = (self.arguments.first()?, &self.types[0]);
        if *value_type != self.result {
            return None;
        }
        let (pick, rank) = match (self.name, self.arguments.len()) {
            ("min" | "max", 1) | ("min_by" | "max_by", 2) => {
                let (is_max, by) = (self.name.starts_with("max"), self.arguments.len() - 1);
                if by == 0
                    && !self.retracts
                    && let Some(extreme) = plain_extreme(value_type, is_max)
                {
                    return Some(Choice::new(extreme, self.arguments.clone()));
                }
                // A NULL inside a struct or an array is less than any value.
                let order = SortOptions {
                    descending: is_max,
                    nulls_first: !is_max,
                };
                let pick = Pick::new(
                    value_type,
                    &[(self.types[by].clone(), order)],
                    Some(1),
                    by > 0,
                );
                (pick, &self.arguments[by..])
            }
            ("first" | "first_value" | "any_value" | "last" | "last_value", _) => {
                let is_last = self.name.starts_with("last");
                let mut order = self.order.clone();
                if is_last {
                    order
                        .iter_mut()
                        .for_each(|(_, options)| *options = !*options);
                }
                let required = self.skips_nulls()?.then_some(0);
                (
                    Pick::new(value_type, &order, required, is_last),
                    self.order_by.as_slice(),
                )
            }
            _ => return None,
        };
        let arguments = [std::slice::from_ref(value), rank].concat();
        Some(match (self.retracts, members) {
            (false, _) => Choice::new(pick.boxed(), arguments),
            (true, Members::InGroup) => Choice::new(ReversiblePick(pick).boxed(), arguments),
            (true, Members::Outside) => Choice {
                outside: Some(Outside::Candidates(pick.clone())),
                ..Choice::new(pick.boxed(), arguments)
            },
        })
    }

    /// `IGNORE NULLS`, or Spark's second argument that says the same.
    fn skips_nulls(&self) -> Option<bool> {
        let asked = match self.arguments.get(1) {
            Some(flag) => *flag.downcast_ref::<Literal>()?.value() == true.into(),
            None => false,
        };
        Some(asked || self.function.ignore_nulls())
    }

    fn general(&self) -> Result<Choice> {
        let order_types = self.order.iter().map(|(data_type, _)| data_type);
        let types: Vec<_> = self.types.iter().chain(order_types).cloned().collect();
        let accumulator = if self.retracts || self.function.is_distinct() || !self.order.is_empty()
        {
            Replayed::new(self.function, &types, &self.order).boxed()
        } else {
            Summarized::new(self.function, &types)?.boxed()
        };
        Ok(Choice::new(
            accumulator,
            [self.arguments.as_slice(), &self.order_by].concat(),
        ))
    }
}

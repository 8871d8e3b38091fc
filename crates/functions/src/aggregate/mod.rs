//! Aggregates under Spark's names and types. Reading an accumulator's state or result leaves it intact.

mod definitions;
mod gathered;
mod pick;
mod sketch;
mod total;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::functions_aggregate::{count::count_udaf, grouping::grouping_udaf, min_max};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};

pub use definitions::{DEFINITIONS, UNCHANGED};

use crate::error::refuse;
use crate::types::type_names;
use crate::usage::Usage;
use gathered::Gathered;
use total::Totals;

#[derive(Debug)]
pub struct Definition {
    pub usage: Usage,
    pub about: &'static str,
    /// How to compute it over arguments of these types, unless they are wrong.
    plan: fn(&[DataType]) -> Option<Plan>,
}

#[derive(Clone)]
struct Plan {
    takes: Vec<DataType>,
    returns: DataType,
    method: Method,
}

#[derive(Clone)]
enum Method {
    Library(Arc<AggregateUDF>),
    Total(total::Outcome),
    Gather {
        distinct: bool,
        finish: gathered::Finish,
    },
    Pick(pick::Rule),
    Sketch,
}

pub fn functions() -> Vec<Arc<AggregateUDF>> {
    let signature = Signature::user_defined(Volatility::Immutable);
    let own = DEFINITIONS.iter().map(|definition| Aggregate {
        definition,
        signature: signature.clone(),
    });
    let unchanged = [
        count_udaf(),
        min_max::min_udaf(),
        min_max::max_udaf(),
        grouping_udaf(),
    ];
    own.map(|aggregate| Arc::new(AggregateUDF::new_from_impl(aggregate)))
        .chain(unchanged)
        .collect()
}

/// The name under which the aggregate called `name` is planned.
pub fn main_name(name: &str) -> Option<&'static str> {
    let mut usages = DEFINITIONS
        .iter()
        .map(|definition| definition.usage)
        .chain(UNCHANGED.iter().map(|(usage, _)| *usage));
    usages
        .find(|usage| usage.names().any(|known| known == name))
        .map(Usage::name)
}

/// The types to which the arguments of one of our aggregates must be cast.
pub fn argument_types(
    function: &AggregateUDF,
    given: &[DataType],
) -> Result<Option<Vec<DataType>>> {
    function
        .inner()
        .downcast_ref::<Aggregate>()
        .map(|aggregate| Ok(aggregate.plan(given)?.takes))
        .transpose()
}

#[derive(Debug)]
struct Aggregate {
    definition: &'static Definition,
    signature: Signature,
}

impl PartialEq for Aggregate {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Aggregate {}

impl std::hash::Hash for Aggregate {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl Aggregate {
    fn plan(&self, types: &[DataType]) -> Result<Plan> {
        let usage = self.definition.usage;
        usage.check_count(usage.name(), types.len())?;
        match (self.definition.plan)(types) {
            Some(plan) => Ok(plan),
            None => refuse!(
                "{0} cannot take ({1}); write {0}{2}",
                usage.name(),
                type_names(types),
                usage.parameters()
            ),
        }
    }

    fn plan_for(&self, fields: &[FieldRef]) -> Result<Plan> {
        self.plan(
            &fields
                .iter()
                .map(|field| field.data_type().clone())
                .collect::<Vec<_>>(),
        )
    }
}

impl Plan {
    fn own_accumulator(self, distinct: bool, ignore_nulls: bool) -> Result<Box<dyn Accumulator>> {
        Ok(match self.method {
            Method::Library(_) => return internal_err!("a library has this accumulator"),
            Method::Total(_) if distinct => {
                Box::new(Gathered::new(self, true, total::of_distinct)?)
            }
            Method::Total(outcome) => Box::new(Totals::new(outcome, &self).single()),
            Method::Gather {
                distinct: always,
                finish,
            } => Box::new(Gathered::new(self, distinct || always, finish)?),
            Method::Pick(rule) => Box::new(pick::Pick::new(rule, &self.takes, ignore_nulls)?),
            Method::Sketch => Box::new(sketch::Sketch::default()),
        })
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        self.definition.usage.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.plan(types)?.returns)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let plan = self.plan_for(args.expr_fields)?;
        match &plan.method {
            Method::Library(library) => library.accumulator(args),
            _ => plan.own_accumulator(args.is_distinct, args.ignore_nulls),
        }
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.plan_for(args.expr_fields)?.method {
            Method::Library(library) => library.create_sliding_accumulator(args),
            _ => self.accumulator(args),
        }
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let plan = self.plan_for(args.input_fields)?;
        if let Method::Library(library) = &plan.method {
            return library.state_fields(args);
        }
        let state = plan.own_accumulator(args.is_distinct, false)?.state()?;
        let field = |(at, part): (usize, ScalarValue)| {
            Arc::new(Field::new(
                format!("{}[{at}]", args.name),
                part.data_type(),
                true,
            ))
        };
        Ok(state.into_iter().enumerate().map(field).collect())
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        match self.plan_for(args.expr_fields).map(|plan| plan.method) {
            Ok(Method::Library(library)) => library.groups_accumulator_supported(args),
            Ok(Method::Total(_)) => !args.is_distinct,
            _ => false,
        }
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let plan = self.plan_for(args.expr_fields)?;
        match &plan.method {
            Method::Library(library) => library.create_groups_accumulator(args),
            Method::Total(outcome) => Ok(Box::new(Totals::new(*outcome, &plan))),
            _ => internal_err!("{} has no grouped accumulator", self.name()),
        }
    }

    fn default_value(&self, kind: &DataType) -> Result<ScalarValue> {
        match self.name() {
            "approx_count_distinct" => Ok(0_i64.into()),
            _ => kind.try_into(),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn supports_null_handling_clause(&self) -> bool {
        matches!(self.name(), "first" | "last" | "any_value")
    }
}

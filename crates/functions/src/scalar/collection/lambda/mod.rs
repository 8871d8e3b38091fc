//! Functions that take lambdas. A lambda runs once for a whole batch of elements.

mod definitions;

use std::sync::Arc;

use arrow::array::{Int32Array, ListArray, UInt64Array, new_empty_array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::{
    ColumnarValue, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature,
    HigherOrderUDF, HigherOrderUDFImpl, LambdaArgument, LambdaParametersProgress, ValueOrLambda,
    Volatility,
};

pub use definitions::DEFINITIONS;

use super::lists::items;
use crate::scalar::prelude::*;
use crate::usage::Usage;

/// A function whose arguments are `values` values and then lambdas.
#[derive(Debug)]
pub struct Definition {
    pub usage: Usage,
    pub about: &'static str,
    values: usize,
    /// The parameters of each lambda, unless the values are of the wrong types.
    parameters: fn(&[DataType]) -> Option<Vec<Vec<DataType>>>,
    /// The result, from the types of the values and of the lambdas' results, unless those are wrong.
    returns: fn(&[DataType]) -> Option<DataType>,
    run: fn(&mut Args, &[Lambda]) -> Result<ArrayRef>,
}

pub fn functions() -> Vec<Arc<HigherOrderUDF>> {
    let signature = HigherOrderSignature::variadic_any(Volatility::Immutable);
    let planned = |definition: &'static Definition| {
        // A synonym that starts with `__` is the name that a call is rewritten to.
        let name = definition
            .usage
            .names()
            .find(|name| name.starts_with("__"))
            .unwrap_or(definition.usage.name());
        Arc::new(HigherOrderUDF::new_from_impl(HigherOrder {
            name,
            definition,
            signature: signature.clone(),
        }))
    };
    DEFINITIONS.iter().map(planned).collect()
}

struct Lambda {
    body: LambdaArgument,
    returns: DataType,
}

impl Lambda {
    /// Evaluates the body on columns of parameters. `rows` gives the row that each comes from.
    fn apply(&self, parameters: &[ArrayRef], rows: &UInt64Array) -> Result<ArrayRef> {
        if rows.is_empty() {
            return Ok(new_empty_array(&self.returns));
        }
        let providers: Vec<_> = parameters
            .iter()
            .map(|parameter| move || Ok(parameter.clone()))
            .collect();
        let providers: Vec<_> = providers
            .iter()
            .map(|provider| provider as &dyn Fn() -> Result<ArrayRef>)
            .collect();
        self.body
            .evaluate(&providers, |captured| {
                Ok(take_arrays(captured, rows, None)?)
            })?
            .into_array(rows.len())
    }
}

/// The row of each element of a compact list.
fn owners(list: &ListArray) -> UInt64Array {
    let mut rows: Vec<u64> = Vec::with_capacity(list.values().len());
    for row in 0..list.len() {
        rows.resize(rows.len() + items(list, row).len(), row as u64);
    }
    rows.into()
}

/// The place in its row of each element of a compact list.
fn indexes(list: &ListArray) -> Int32Array {
    let mut places: Vec<i32> = Vec::with_capacity(list.values().len());
    for length in list.offsets().lengths() {
        places.extend(0..length as i32);
    }
    places.into()
}

#[derive(Debug)]
struct HigherOrder {
    name: &'static str,
    definition: &'static Definition,
    signature: HigherOrderSignature,
}

impl PartialEq for HigherOrder {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for HigherOrder {}

impl std::hash::Hash for HigherOrder {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl HigherOrder {
    fn misuse<T>(&self, types: &[DataType]) -> Result<T> {
        let usage = self.definition.usage;
        refuse!(
            "{0} cannot take ({1}); write {0}{2}",
            usage.name(),
            type_names(types),
            usage.parameters()
        );
    }
}

fn field(kind: DataType) -> FieldRef {
    Arc::new(Field::new("", kind, true))
}

impl HigherOrderUDFImpl for HigherOrder {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.signature
    }

    fn lambda_parameters(
        &self,
        _: usize,
        args: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        let value_type = |arg: &ValueOrLambda<FieldRef, _>| match arg {
            ValueOrLambda::Value(field) => Some(field.data_type().clone()),
            ValueOrLambda::Lambda(_) => None,
        };
        let types: Vec<_> = args.iter().map_while(value_type).collect();
        let lambdas = args.len() - types.len();
        let well_formed = types.len() == self.definition.values
            && args.iter().filter_map(value_type).count() == types.len();
        match well_formed
            .then(|| (self.definition.parameters)(&types))
            .flatten()
        {
            Some(parameters) if (1..=parameters.len()).contains(&lambdas) => {
                let fields = parameters
                    .into_iter()
                    .take(lambdas)
                    .map(|types| types.into_iter().map(field).collect());
                Ok(LambdaParametersProgress::Complete(fields.collect()))
            }
            _ => self.misuse(&types),
        }
    }

    fn return_field_from_args(&self, args: HigherOrderReturnFieldArgs) -> Result<FieldRef> {
        let type_of =
            |(ValueOrLambda::Value(field) | ValueOrLambda::Lambda(field)): &ValueOrLambda<
                FieldRef,
                FieldRef,
            >| field.data_type().clone();
        let types: Vec<_> = args.arg_fields.iter().map(type_of).collect();
        (self.definition.returns)(&types)
            .map_or_else(|| self.misuse(&types), |kind| Ok(field(kind)))
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        let (mut values, mut lambdas) = (Vec::new(), Vec::new());
        for (arg, ValueOrLambda::Value(field) | ValueOrLambda::Lambda(field)) in
            call.args.into_iter().zip(&call.arg_fields)
        {
            match arg {
                ValueOrLambda::Value(value) => values.push(value.into_array(call.number_rows)?),
                ValueOrLambda::Lambda(body) => lambdas.push(Lambda {
                    body,
                    returns: field.data_type().clone(),
                }),
            }
        }
        let mut args = Args::new(
            values,
            call.number_rows,
            call.return_field.data_type().clone(),
        );
        (self.definition.run)(&mut args, &lambdas).map(ColumnarValue::Array)
    }
}

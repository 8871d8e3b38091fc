//! A call as the SQL planner first makes it: typed, but not yet able to run.
//!
//! Binding waits because the types below a call can still change, as when a `UNION` widens them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use chrono_tz::Tz;
use datafusion::common::{Column, DFSchema, Result, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};

use super::{Call, Function};
use crate::scalar::{FAMILIES, VOLATILE};

static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    let functions = FAMILIES.iter().flat_map(|(_, functions)| *functions);
    functions
        .flat_map(|function| function.usage.names().map(move |name| (name, function)))
        .collect()
});

pub fn is_scalar_function(name: &str) -> bool {
    BY_NAME.contains_key(name)
}

pub fn unbound_functions(timezone: Tz) -> Vec<Arc<ScalarUDF>> {
    BY_NAME
        .keys()
        .map(|name| Arc::new(Unbound::udf(name, timezone)))
        .collect()
}

pub fn bind(call: Call) -> Result<Expr> {
    let Some(function) = BY_NAME.get(call.name) else {
        return internal_err!("no function is named {}", call.name);
    };
    function.usage.check_count(call.name, call.len())?;
    (function.bind)(call)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Unbound {
    pub name: &'static str,
    pub timezone: Tz,
    signature: Signature,
}

impl Unbound {
    pub fn udf(name: &'static str, timezone: Tz) -> ScalarUDF {
        let volatility = if VOLATILE.contains(&name) {
            Volatility::Volatile
        } else {
            Volatility::Immutable
        };
        ScalarUDF::new_from_impl(Unbound {
            name,
            timezone,
            signature: Signature::user_defined(volatility),
        })
    }

    pub fn of(udf: &ScalarUDF) -> Option<&Unbound> {
        udf.inner().downcast_ref()
    }
}

impl ScalarUDFImpl for Unbound {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} needs its literal arguments", self.name)
    }

    /// Binds the call to stand-in columns, and takes the type of that.
    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let (mut fields, mut args) = (Vec::new(), Vec::new());
        for (field, literal) in call.arg_fields.iter().zip(call.scalar_arguments) {
            let name = args.len().to_string();
            args.push(
                literal
                    .cloned()
                    .map_or_else(|| Column::new_unqualified(&name).into(), lit),
            );
            fields.push(Field::new(name, field.data_type().clone(), true));
        }
        let schema = DFSchema::from_unqualified_fields(fields.into(), HashMap::new())?;
        let bound = bind(Call::new(self.name, args, &schema, self.timezone)?)?;
        Ok(Arc::new(Field::new(
            self.name,
            bound.get_type(&schema)?,
            true,
        )))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} was run before it was bound", self.name)
    }
}

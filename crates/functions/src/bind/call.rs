//! The table entry of a scalar function, and the call that it binds.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use chrono_tz::Tz;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, lit,
};
use rillway_text::Zone;

use super::{Args, Kernel, evaluate_constant};
use crate::cast::{cast_array, convert_expr};
use crate::error::{error_text, failure, refuse};
use crate::types::{common_type, converts_implicitly, key_and_value, type_name, type_names};
use crate::usage::Usage;

/// A function whose name starts with `__` stands for syntax, and is left out of the manual.
#[derive(Debug)]
pub struct Function {
    pub usage: Usage,
    pub about: &'static str,
    pub bind: fn(Call) -> Result<Expr>,
}

pub const fn function(
    usage: &'static str,
    about: &'static str,
    bind: fn(Call) -> Result<Expr>,
) -> Function {
    Function {
        usage: Usage(usage),
        about,
        bind,
    }
}

/// A call whose arguments are already bound.
#[derive(Clone)]
pub struct Call<'a> {
    pub name: &'a str,
    pub args: Vec<Expr>,
    pub types: Vec<DataType>,
    pub timezone: Tz,
    schema: &'a DFSchema,
}

impl<'a> Call<'a> {
    pub fn new(name: &'a str, args: Vec<Expr>, schema: &'a DFSchema, timezone: Tz) -> Result<Self> {
        let types = args
            .iter()
            .map(|arg| arg.get_type(schema))
            .collect::<Result<_>>()?;
        Ok(Call {
            name,
            args,
            types,
            timezone,
            schema,
        })
    }

    /// A call of the same name on other arguments.
    pub fn on(&self, args: Vec<Expr>) -> Result<Self> {
        Call::new(self.name, args, self.schema, self.timezone)
    }

    pub fn named(self, name: &'a str) -> Self {
        Call { name, ..self }
    }

    /// Binds another function, for those that are defined by it.
    pub fn other(&self, name: &'a str, args: Vec<Expr>) -> Result<Expr> {
        super::unbound::bind(self.on(args)?.named(name))
    }

    pub fn arg(&self, at: usize) -> Expr {
        self.args[at].clone()
    }

    pub fn len(&self) -> usize {
        self.args.len()
    }

    pub fn zone(&self) -> Zone {
        self.timezone.into()
    }

    /// Supplies argument `at` if the call ends just before it.
    pub fn or(mut self, at: usize, default: impl Into<ScalarValue>) -> Self {
        if self.len() == at {
            let default = default.into();
            self.types.push(default.data_type());
            self.args.push(lit(default));
        }
        self
    }

    pub fn mismatch<T>(&self, at: usize, wanted: &str) -> Result<T> {
        refuse!(
            "argument {} of {} must be {wanted}, but is {}",
            at + 1,
            self.name,
            type_name(&self.types[at])
        );
    }

    /// Casts one argument, whatever its type.
    pub fn cast(mut self, at: usize, to: &DataType) -> Result<Self> {
        let from = std::mem::replace(&mut self.types[at], to.clone());
        self.args[at] = convert_expr(
            std::mem::take(&mut self.args[at]),
            &from,
            to,
            self.timezone,
            false,
        )?;
        Ok(self)
    }

    /// Casts one argument, if Spark does so unasked.
    pub fn coerce(self, at: usize, to: &DataType) -> Result<Self> {
        if !converts_implicitly(&self.types[at], to) {
            return self.mismatch(at, &type_name(to));
        }
        self.cast(at, to)
    }

    /// Coerces every argument to its type in `types`, the last of which repeats.
    pub fn taking(self, types: &[DataType]) -> Result<Self> {
        (0..self.len()).try_fold(self, |call, at| {
            call.coerce(at, &types[at.min(types.len() - 1)])
        })
    }

    pub fn common_type<'t>(
        &self,
        types: impl IntoIterator<Item = &'t DataType>,
    ) -> Result<DataType> {
        let mut types: Vec<DataType> = types.into_iter().cloned().collect();
        types.dedup();
        match types
            .iter()
            .try_fold(DataType::Null, |so_far, next| common_type(&so_far, next))
        {
            Some(common) => Ok(common),
            None => refuse!(
                "{} cannot mix the types {}; cast them to one type",
                self.name,
                type_names(&types)
            ),
        }
    }

    /// Casts the arguments at `places` to their common type.
    pub fn unify(self, mut places: impl Iterator<Item = usize> + Clone) -> Result<Self> {
        let common = self.common_type(places.clone().map(|at| &self.types[at]))?;
        places.try_fold(self, |call, at| call.cast(at, &common))
    }

    pub fn unify_all(self) -> Result<Self> {
        let places = 0..self.len();
        self.unify(places)
    }

    /// The element type of an argument that must be an array.
    pub fn element(&self, at: usize) -> Result<DataType> {
        match &self.types[at] {
            DataType::List(element) => Ok(element.data_type().clone()),
            _ => self.mismatch(at, "an ARRAY"),
        }
    }

    /// The key and value types of an argument that must be a map.
    pub fn entry(&self, at: usize) -> Result<(DataType, DataType)> {
        let DataType::Map(entries, _) = &self.types[at] else {
            return self.mismatch(at, "a MAP");
        };
        let (key, value) = key_and_value(entries);
        Ok((key.clone(), value.clone()))
    }

    pub fn constant(&self, at: usize) -> Option<ScalarValue> {
        evaluate_constant(self.args.get(at)?)
    }

    pub fn constant_text(&self, at: usize) -> Option<String> {
        self.constant(at)?.try_as_str()?.map(str::to_owned)
    }

    /// An argument that decides the result's type.
    pub fn literal_text(&self, at: usize) -> Result<String> {
        match self.constant_text(at) {
            Some(text) => Ok(text),
            None => refuse!(
                "argument {} of {} must be a string literal",
                at + 1,
                self.name
            ),
        }
    }

    pub fn returning(
        self,
        returns: DataType,
        run: impl Fn(&mut Args) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Expr> {
        Ok(Kernel::new(self.name, returns, self.timezone, Box::new(run)).call(self.args))
    }

    /// Runs a library's function, on arguments of types that it takes as they are.
    pub fn library(self, udf: Arc<ScalarUDF>, returns: DataType) -> Result<Expr> {
        let field = |kind: &DataType| Arc::new(Field::new("", kind.clone(), true));
        let arg_fields: Vec<_> = self.types.iter().map(field).collect();
        let return_field =
            udf.return_field_from_args(datafusion::logical_expr::ReturnFieldArgs {
                arg_fields: &arg_fields,
                scalar_arguments: &vec![None; arg_fields.len()],
            })?;
        let literals: Vec<_> = self
            .args
            .iter()
            .map(|arg| arg.as_literal().is_some())
            .collect();
        let mut options = ConfigOptions::default();
        options.execution.enable_ansi_mode = true;
        let (config_options, name) = (Arc::new(options), self.name.to_owned());
        self.returning(returns, move |a| {
            let columnar = |at: usize| match a.column(at).0 {
                column if column.len() == a.rows && !literals[at] => {
                    Ok(ColumnarValue::Array(column.clone()))
                }
                constant => ScalarValue::try_from_array(constant, 0).map(ColumnarValue::Scalar),
            };
            let result = udf.invoke_with_args(ScalarFunctionArgs {
                args: (0..a.len()).map(columnar).collect::<Result<_>>()?,
                arg_fields: arg_fields.clone(),
                number_rows: a.rows,
                return_field: return_field.clone(),
                config_options: config_options.clone(),
            });
            let result = result.map_err(|error| failure!("{name}: {}", error_text(&error)))?;
            cast_array(&result.into_array(a.rows)?, &a.returns, Tz::UTC)
        })
    }
}

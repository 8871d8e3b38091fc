//! A bound function: a closure from a batch of arguments to an array.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::datatypes::DataType;
use chrono_tz::Tz;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::create_physical_expr;

use super::Args;

type Run = Box<dyn Fn(&mut Args) -> Result<ArrayRef> + Send + Sync>;

/// Kernels are told apart by name, result type and zone, so whatever else a closure captures must
/// follow from the call's arguments.
pub struct Kernel {
    name: String,
    returns: DataType,
    timezone: Tz,
    signature: Signature,
    run: Run,
    /// How many kernels deep the call is.
    depth: usize,
    /// Stands for the arguments of a deep call in its name, which DataFusion asks for at every
    /// level of the tree whenever it needs a type.
    digest: Option<u64>,
}

const MOST_NAMED_DEPTH: usize = 12;

impl Kernel {
    pub fn new(name: &str, returns: DataType, timezone: Tz, run: Run) -> Kernel {
        let signature = Signature::user_defined(Volatility::Immutable);
        Kernel {
            name: name.to_owned(),
            returns,
            timezone,
            signature,
            run,
            depth: 1,
            digest: None,
        }
    }

    /// Gives another value each time, so it runs for every row.
    pub fn volatile(mut self) -> Kernel {
        self.signature.volatility = Volatility::Volatile;
        self
    }

    pub fn call(mut self, args: Vec<Expr>) -> Expr {
        let depth = |arg: &Expr| match arg {
            Expr::ScalarFunction(call) => call
                .func
                .inner()
                .downcast_ref::<Kernel>()
                .map(|kernel| kernel.depth),
            _ => None,
        };
        self.depth += args.iter().filter_map(depth).max().unwrap_or(0);
        self.digest = (self.depth > MOST_NAMED_DEPTH)
            .then(|| BuildHasherDefault::<DefaultHasher>::default().hash_one(&args));
        ScalarUDF::new_from_impl(self).call(args)
    }

    fn identity(&self) -> (&str, &DataType, Tz) {
        (&self.name, &self.returns, self.timezone)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.identity().fmt(out)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let args = match self.digest {
            Some(digest) => format!("#{digest:x}"),
            None => args
                .iter()
                .map(|arg| arg.schema_name().to_string())
                .collect::<Vec<_>>()
                .join(","),
        };
        Ok(format!("{}({args})", self.name))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // A branch that no row takes must not fail on its constants.
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.returns)));
        }
        let constant = self.signature.volatility != Volatility::Volatile
            && call
                .args
                .iter()
                .all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let columns = call
            .args
            .into_iter()
            .map(|arg| arg.into_array(1))
            .collect::<Result<_>>()?;
        let rows = if constant { 1 } else { call.number_rows };
        let result = (self.run)(&mut Args::new(columns, rows, self.returns.clone()))?;
        Ok(match constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

/// The value of a bound expression that reads no column, unless it fails.
pub fn evaluate_constant(expr: &Expr) -> Option<ScalarValue> {
    if let Expr::Literal(value, _) = expr {
        return Some(value.clone());
    }
    if expr.any_column_refs() || expr.is_volatile() || crate::scalar::reads_clock(expr) {
        return None;
    }
    let schema = DFSchema::empty();
    let physical =
        create_physical_expr(expr, &schema, &ExecutionProps::new(), &Default::default()).ok()?;
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch =
        RecordBatch::try_new_with_options(Arc::clone(schema.inner()), Vec::new(), &one_row).ok()?;
    ScalarValue::try_from_array(&physical.evaluate(&batch).ok()?.into_array(1).ok()?, 0).ok()
}

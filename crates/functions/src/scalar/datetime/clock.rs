//! `now()`: one instant for a bounded query. A stream's planner puts the step's time in its place.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::scalar::prelude::*;

pub fn now() -> Arc<ScalarUDF> {
    Arc::new(ScalarUDF::new_from_impl(Now(Signature::nullary(
        Volatility::Stable,
    ))))
}

pub fn reads_clock(expr: &Expr) -> bool {
    expr.exists(|node| Ok(matches!(node, Expr::ScalarFunction(call) if call.name() == "now")))
        .unwrap_or(true)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Now(Signature);

fn instant(time: DateTime<Utc>) -> ScalarValue {
    ScalarValue::TimestampMicrosecond(Some(time.timestamp_micros()), Some("UTC".into()))
}

impl ScalarUDFImpl for Now {
    fn name(&self) -> &str {
        "now"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(timestamp())
    }

    fn should_evaluate_const(&self, _: &[&ScalarValue]) -> bool {
        false
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match context.query_execution_start_time() {
            Some(start) => ExprSimplifyResult::Simplified(lit(instant(start))),
            None => ExprSimplifyResult::Original(args),
        })
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(instant(Utc::now())))
    }
}

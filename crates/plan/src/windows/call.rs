//! The functions that stand for windows, and those that read their parts.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use rillway_functions::type_name;
use rillway_operators::{timestamp_type, window_type};

use super::Windows;

/// The window of a row. Its first argument is the row's time.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct WindowCall {
    windows: Windows,
    signature: Signature,
}

impl WindowCall {
    pub fn function(windows: Windows) -> Arc<ScalarUDF> {
        Arc::new(
            Self {
                windows,
                signature: Signature::user_defined(Volatility::Immutable),
            }
            .into(),
        )
    }

    /// The windows and arguments of `expr`, if it is such a call.
    pub fn of(expr: &Expr) -> Option<(Windows, &[Expr])> {
        match expr {
            Expr::Alias(alias) => Self::of(&alias.expr),
            Expr::ScalarFunction(call) => Some((
                call.func.inner().downcast_ref::<Self>()?.windows,
                &call.args,
            )),
            _ => None,
        }
    }
}

/// The type of the bounds, if `data_type` is that of a window.
fn bound_type(data_type: &DataType) -> Option<&DataType> {
    let DataType::Struct(fields) = data_type else {
        return None;
    };
    let (_, end) = fields
        .find("end")
        .filter(|_| fields.len() == 2 && fields.find("start").is_some())?;
    Some(end.data_type())
        .filter(|bound| matches!(bound, DataType::Timestamp(TimeUnit::Microsecond, _)))
}

impl ScalarUDFImpl for WindowCall {
    fn name(&self) -> &str {
        if matches!(self.windows, Windows::Session { .. }) {
            "session_window"
        } else {
            "window"
        }
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let mut parts: Vec<_> = args
            .iter()
            .map(|arg| arg.schema_name().to_string())
            .collect();
        let lengths = match self.windows {
            Windows::Sliding {
                size,
                slide,
                offset: 0,
            } if size == slide => vec![size],
            Windows::Sliding {
                size,
                slide,
                offset,
            } => vec![size, slide, offset],
            Windows::Cumulating { size, step, offset } => vec![size, -step, offset],
            Windows::Session { gap, .. } => gap.into_iter().collect(),
        };
        parts.extend(
            lengths
                .iter()
                .map(|&length| format!("{} s", length as f64 / 1e6)),
        );
        Ok(format!("{}({})", self.name(), parts.join(", ")))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let mut types = types.to_vec();
        if let Some(time @ (DataType::Utf8 | DataType::Date32 | DataType::Null)) = types.first_mut()
        {
            *time = timestamp_type();
        }
        Ok(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let types = self.coerce_types(types)?;
        if let (Windows::Session { gap: None, .. }, Some(gap)) = (self.windows, types.get(1))
            && !matches!(
                gap,
                DataType::Utf8
                    | DataType::Duration(TimeUnit::Microsecond)
                    | DataType::Interval(IntervalUnit::MonthDayNano)
            )
        {
            return plan_err!(
                "a session's gap must be a string or a day-time interval, not {}.",
                type_name(gap)
            );
        }
        let time = types.first().unwrap_or(&DataType::Null);
        match bound_type(time).unwrap_or(time) {
            bound @ DataType::Timestamp(TimeUnit::Microsecond, _) => Ok(window_type(bound)),
            other => plan_err!(
                "a window needs a TIMESTAMP or another window, not {}. Convert it with to_timestamp() or timestamp_millis().",
                type_name(other)
            ),
        }
    }

    fn should_evaluate_const(&self, _: &[&ScalarValue]) -> bool {
        false
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("{}() belongs in a select list or in GROUP BY.", self.name())
    }
}

/// The last instant of a window.
pub(crate) fn window_time() -> Arc<ScalarUDF> {
    Arc::new(WindowTime(Signature::any(1, Volatility::Immutable)).into())
}

pub(crate) fn is_window_time(function: &ScalarUDF) -> bool {
    function.inner().is::<WindowTime>()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WindowTime(Signature);

impl ScalarUDFImpl for WindowTime {
    fn name(&self) -> &str {
        "window_time"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match types.first().and_then(bound_type) {
            Some(bound) => Ok(bound.clone()),
            None => plan_err!("window_time() takes the result of window() or session_window()."),
        }
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let windows = args.args[0].to_array(args.number_rows)?;
        let Some(ends) = windows
            .as_struct_opt()
            .and_then(|windows| windows.column_by_name("end"))
        else {
            return exec_err!("window_time() takes a window.");
        };
        let ends = cast(ends, &DataType::Int64)?;
        let ends = ends.as_primitive::<Int64Type>().iter().enumerate();
        let times: Int64Array = ends
            .map(|(row, end)| end.filter(|_| windows.is_valid(row))?.checked_sub(1))
            .collect();
        Ok(ColumnarValue::Array(cast(
            &times,
            args.return_field.data_type(),
        )?))
    }
}

/// A session's gap in microseconds, given the arguments of its call. NULL where it is no length.
pub(crate) fn gap_micros(gap: Option<i64>, args: &[Expr]) -> Expr {
    match gap {
        Some(gap) => lit(gap),
        None => ScalarUDF::from(GapMicros(Signature::any(1, Volatility::Immutable)))
            .call(args[1..].to_vec()),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct GapMicros(Signature);

impl ScalarUDFImpl for GapMicros {
    fn name(&self) -> &str {
        "gap"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        const DAY: i64 = 86_400_000_000;
        let gaps = args.args[0].to_array(args.number_rows)?;
        let micros: ArrayRef = if let Some(texts) = gaps.as_string_opt::<i32>() {
            // A stream has few distinct gaps.
            let mut parsed = std::collections::HashMap::new();
            let micros = texts.iter().map(|text| {
                *parsed
                    .entry(text?)
                    .or_insert_with_key(|text| rillway_sql::parse_duration(text).ok())
            });
            Arc::new(micros.collect::<Int64Array>())
        } else if let Some(intervals) = gaps.as_primitive_opt::<IntervalMonthDayNanoType>() {
            Arc::new(intervals.unary_opt::<_, Int64Type>(|gap| {
                let days = i64::from(gap.days)
                    .checked_mul(DAY)
                    .filter(|_| gap.months == 0)?;
                days.checked_add(gap.nanoseconds / 1000)
            }))
        } else {
            cast(&gaps, &DataType::Int64)?
        };
        Ok(ColumnarValue::Array(micros))
    }
}

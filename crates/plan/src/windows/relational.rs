//! Windows for bounded queries: a list to unnest, or for sessions a function over sorted rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::{
    Column, NullHandling, Result, UnnestOptions, exec_datafusion_err, internal_err,
};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, PartitionEvaluator,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, WindowUDF, WindowUDFImpl,
    lit,
};
use rillway_operators::window_type;

use super::{Windows, gap_micros};

/// Adds the column `name`, with a row for each window of each row. `keys` part the sessions.
pub(super) fn assign(
    input: LogicalPlan,
    windows: Windows,
    args: &[Expr],
    keys: Vec<Expr>,
    name: &str,
) -> Result<LogicalPlan> {
    let time = args[0].clone();
    let Windows::Session { gap, .. } = windows else {
        let lists = ScalarUDF::from(WindowList {
            windows,
            signature: Signature::any(1, Volatility::Immutable),
        });
        let columns = input.schema().columns().into_iter().map(Expr::Column);
        let options = UnnestOptions::new().with_null_handling(NullHandling::Drop);
        return LogicalPlanBuilder::from(input)
            .project(columns.chain([lists.call(vec![time]).alias(name)]))?
            .unnest_column_with_options(Column::new_unqualified(name), options)?
            .build();
    };
    let gap = gap_micros(gap, args);
    let sessions = WindowUDF::from(Sessions(Signature::any(2, Volatility::Immutable)))
        .call(vec![time.clone(), gap.clone()])
        .partition_by(keys)
        .order_by(vec![time.clone().sort(true, true)])
        .build()?;
    LogicalPlanBuilder::from(input)
        .filter(time.is_not_null().and(gap.gt(lit(0_i64))))?
        .window([sessions.alias(name)])?
        .build()
}

fn micros(times: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(times, &DataType::Int64)?
        .as_primitive::<Int64Type>()
        .clone())
}

fn structs(bounds: Vec<(i128, i128)>, time: &DataType) -> Result<ArrayRef> {
    let DataType::Struct(fields) = window_type(time) else {
        return internal_err!("a window is a struct");
    };
    let (starts, ends): (Vec<_>, Vec<_>) = bounds.into_iter().unzip();
    let column = |bounds: Vec<i128>| -> Result<ArrayRef> {
        let bounds = bounds
            .into_iter()
            .map(i64::try_from)
            .collect::<Result<Vec<_>, _>>();
        let bounds = bounds
            .map_err(|_| exec_datafusion_err!("a window reaches beyond the range of TIMESTAMP."))?;
        Ok(cast(&Int64Array::from(bounds), time)?)
    };
    Ok(Arc::new(StructArray::try_new(
        fields,
        vec![column(starts)?, column(ends)?],
        None,
    )?))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WindowList {
    windows: Windows,
    signature: Signature,
}

impl WindowList {
    fn add_windows(&self, time: i128, bounds: &mut Vec<(i128, i128)>) {
        let floor =
            |unit: i64, offset: i64| time - (time - i128::from(offset)).rem_euclid(unit.into());
        let stride = |from: i128, by: i64| {
            std::iter::successors(Some(from), move |at| Some(at + i128::from(by)))
        };
        match self.windows {
            Windows::Sliding {
                size,
                slide,
                offset,
            } => {
                let windows = stride(floor(slide, offset), -slide)
                    .map(|start| (start, start + i128::from(size)));
                bounds.extend(windows.take_while(|&(_, end)| end > time));
            }
            Windows::Cumulating { size, step, offset } => {
                let start = floor(size, offset);
                let ends = stride(floor(step, offset) + i128::from(step), step);
                bounds.extend(
                    ends.take_while(|&end| end <= start + i128::from(size))
                        .map(|end| (start, end)),
                );
            }
            Windows::Session { .. } => {}
        }
    }
}

impl ScalarUDFImpl for WindowList {
    fn name(&self) -> &str {
        "windows"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(DataType::new_list(window_type(&types[0]), true))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let times = args.args[0].to_array(args.number_rows)?;
        let mut bounds = Vec::new();
        let mut lengths = Vec::with_capacity(times.len());
        for time in &micros(&times)? {
            let before = bounds.len();
            if let Some(time) = time {
                self.add_windows(time.into(), &mut bounds);
            }
            lengths.push(bounds.len() - before);
        }
        let windows = structs(bounds, times.data_type())?;
        let field = Arc::new(Field::new_list_field(windows.data_type().clone(), true));
        let lists = ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), windows, None)?;
        Ok(ColumnarValue::Array(Arc::new(lists)))
    }
}

/// The session of each row, given the times and gaps of one key's rows in order of time.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Sessions(Signature);

impl WindowUDFImpl for Sessions {
    fn name(&self) -> &str {
        "session"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(
            args.name(),
            window_type(args.input_fields()[0].data_type()),
            true,
        )))
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Self(self.0.clone())))
    }
}

impl PartitionEvaluator for Sessions {
    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let (times, gaps) = (micros(&values[0])?, micros(&values[1])?);
        let mut bounds = Vec::with_capacity(rows);
        while bounds.len() < rows {
            let mut next = bounds.len();
            let start = i128::from(times.value(next));
            let mut end = start;
            while next < rows && i128::from(times.value(next)) <= end {
                end = end.max(i128::from(times.value(next)) + i128::from(gaps.value(next)));
                next += 1;
            }
            bounds.resize(next, (start, end));
        }
        structs(bounds, values[0].data_type())
    }
}

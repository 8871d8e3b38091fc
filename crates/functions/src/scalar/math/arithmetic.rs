//! `+ - * / % DIV` and their kin, which fail on overflow and on division by zero.

use arrow::datatypes::ArrowNativeTypeOp;
use datafusion::common::DataFusionError;

use super::{decimal, numeric};
use crate::cast::cast_array;
use crate::scalar::datetime::operators as temporal;
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function("__add(left, right)", "", |c| {
        operate(c.named("add"), Operation::Add)
    }),
    function("__subtract(left, right)", "", |c| {
        operate(c.named("subtract"), Operation::Subtract)
    }),
    function("__multiply(left, right)", "", |c| {
        operate(c.named("multiply"), Operation::Multiply)
    }),
    function("__divide(left, right)", "", |c| {
        operate(c.named("divide"), Operation::Divide)
    }),
    function(
        "div(left, right)",
        "`left DIV right`: the quotient as a BIGINT, rounded toward zero.",
        |c| operate(c, Operation::Quotient),
    ),
    function(
        "mod(left, right)",
        "`left % right`: the remainder, with the sign of `left`.",
        |c| operate(c, Operation::Remainder),
    ),
    function("pmod(left, right)", "The remainder, made positive.", |c| {
        operate(c, Operation::PositiveRemainder)
    }),
    function(
        "try_add(left, right)",
        "`left + right`, or NULL on overflow.",
        |c| operate(c, Operation::Add),
    ),
    function(
        "try_subtract(left, right)",
        "`left - right`, or NULL on overflow.",
        |c| operate(c, Operation::Subtract),
    ),
    function(
        "try_multiply(left, right)",
        "`left * right`, or NULL on overflow.",
        |c| operate(c, Operation::Multiply),
    ),
    function(
        "try_divide(left, right)",
        "`left / right`, or NULL for a divisor of 0.",
        |c| operate(c, Operation::Divide),
    ),
    function(
        "try_mod(left, right)",
        "`left % right`, or NULL for a divisor of 0.",
        |c| operate(c, Operation::Remainder),
    ),
    function("__negate(number)", "", |c| change_sign(c.named("negative"))),
    function("negative(number)", "`-number`.", change_sign),
    function("abs(number)", "The absolute value.", change_sign),
    function("positive(number)", "`+number`.", |c| {
        Ok(if is_interval(&c.types[0]) {
            c
        } else {
            numeric(c, 0)?
        }
        .arg(0))
    }),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Quotient,
    Remainder,
    PositiveRemainder,
}

impl Operation {
    pub fn symbol(self) -> &'static str {
        match self {
            Operation::Add => "+",
            Operation::Subtract => "-",
            Operation::Multiply => "*",
            Operation::Divide => "/",
            Operation::Quotient => "DIV",
            Operation::Remainder | Operation::PositiveRemainder => "%",
        }
    }
}

/// What becomes of a row that has no result.
#[derive(Clone, Copy)]
pub struct Checked {
    pub operation: Operation,
    lenient: bool,
}

impl Checked {
    pub fn new(c: &Call, operation: Operation) -> Checked {
        Checked {
            operation,
            lenient: c.name.starts_with("try_"),
        }
    }

    /// Builds the results of `compute`, which gives `None` on overflow or division by zero.
    #[inline]
    pub fn numbers<T: ArrowNativeTypeOp>(
        self,
        a: &Args,
        compute: impl Fn(usize) -> Option<T>,
    ) -> Result<ArrayRef> {
        a.numbers(|row| match compute(row) {
            None if !self.lenient => Err(self.error(a, row)),
            result => Ok(result),
        })
    }

    #[cold]
    fn error(self, a: &Args, row: usize) -> DataFusionError {
        let [left, right] = [0, 1].map(|at| {
            let (column, place) = a.column(at);
            let text = cast_array(&column.slice(place(row), 1), &STRING, chrono_tz::UTC);
            text.map(|text| text.as_string::<i32>().value(0).to_owned())
                .unwrap_or_default()
        });
        let sum = format!("{left} {} {right}", self.operation.symbol());
        let lenient_form = match self.operation {
            Operation::Add => "try_add",
            Operation::Subtract => "try_subtract",
            Operation::Multiply => "try_multiply",
            Operation::Divide | Operation::Quotient => "try_divide",
            Operation::Remainder | Operation::PositiveRemainder => "try_mod",
        };
        match right.parse::<f64>() {
            Ok(0.0) => {
                failure!("division by zero in {sum}; use {lenient_form} to get NULL instead")
            }
            _ => failure!(
                "{sum} overflows {}; cast to a wider type, or use {lenient_form} to get NULL instead",
                type_name(&a.returns)
            ),
        }
    }
}

fn operate(mut c: Call, operation: Operation) -> Result<Expr> {
    let checked = Checked::new(&c, operation);
    if c.types
        .iter()
        .any(|kind| is_datetime(kind) || is_interval(kind))
    {
        return temporal::operate(c, checked);
    }
    let common = match common_type(&c.types[0], &c.types[1]) {
        Some(DataType::Null) => DOUBLE,
        Some(kind) if kind.is_unsigned_integer() => BIGINT,
        Some(kind) if kind.is_numeric() => kind,
        _ => return mismatch(&c, operation),
    };
    let operands = match operation {
        _ if matches!(common, DataType::Decimal128(..)) => {
            for at in 0..2 {
                if c.types[at].is_null() {
                    c = c.cast(at, &common)?;
                }
            }
            return decimal::operate(c, checked);
        }
        Operation::Divide => DOUBLE,
        Operation::Quotient if common.is_floating() => return mismatch(&c, operation),
        Operation::Quotient => BIGINT,
        _ => common,
    };
    let run = match operands {
        DataType::Int8 => apply::<i8>,
        DataType::Int16 => apply::<i16>,
        DataType::Int32 => apply::<i32>,
        DataType::Int64 => apply::<i64>,
        DataType::Float32 => apply::<f32>,
        _ => apply::<f64>,
    };
    c.cast(0, &operands)?
        .cast(1, &operands)?
        .returning(operands, move |a| run(a, checked))
}

pub fn mismatch<T>(c: &Call, operation: Operation) -> Result<T> {
    let [left, right] = [0, 1].map(|at| type_name(&c.types[at]));
    refuse!(
        "cannot compute {left} {} {right}; cast the operands to types that allow it",
        operation.symbol()
    );
}

/// Applies an operation to two arguments that are stored alike.
pub fn apply<T: ArrowNativeTypeOp>(a: &Args, checked: Checked) -> Result<ArrayRef> {
    let (left, right) = (a.values::<T>(0), a.values::<T>(1));
    let nonzero = |row: usize| Some(right[row]).filter(|divisor| !divisor.is_zero());
    match checked.operation {
        Operation::Add => checked.numbers(a, |row| left[row].add_checked(right[row]).ok()),
        Operation::Subtract => checked.numbers(a, |row| left[row].sub_checked(right[row]).ok()),
        Operation::Multiply => checked.numbers(a, |row| left[row].mul_checked(right[row]).ok()),
        Operation::Divide | Operation::Quotient => {
            checked.numbers(a, |row| left[row].div_checked(right[row]).ok())
        }
        Operation::Remainder => {
            checked.numbers(a, |row| Some(left[row].mod_wrapping(nonzero(row)?)))
        }
        Operation::PositiveRemainder => {
            checked.numbers(a, |row| Some(positive_remainder(left[row], nonzero(row)?)))
        }
    }
}

pub fn positive_remainder<T: ArrowNativeTypeOp>(dividend: T, divisor: T) -> T {
    let remainder = dividend.mod_wrapping(divisor);
    if remainder < T::ZERO {
        remainder.add_wrapping(divisor).mod_wrapping(divisor)
    } else {
        remainder
    }
}

fn change_sign(c: Call) -> Result<Expr> {
    fn run<T: ArrowNativeTypeOp>(a: &Args, absolute: bool) -> Result<ArrayRef> {
        let values = a.values::<T>(0);
        a.numbers(|row| match values[row] {
            value if absolute && value.is_ge(T::ZERO) => Ok(Some(value)),
            value => match value.neg_checked() {
                Ok(negated) => Ok(Some(negated)),
                Err(_) => Err(failure!(
                    "negating {value:?} overflows {}; cast to a wider type",
                    type_name(&a.returns)
                )),
            },
        })
    }
    let absolute = c.name == "abs";
    let c = if is_interval(&c.types[0]) {
        c
    } else {
        numeric(c, 0)?
    };
    let returns = c.types[0].clone();
    let run = match returns {
        DataType::Int8 => run::<i8>,
        DataType::Int16 => run::<i16>,
        INT | YEAR_MONTH => run::<i32>,
        BIGINT | DAY_TIME => run::<i64>,
        DataType::Decimal128(..) => run::<i128>,
        DataType::Float32 => run::<f32>,
        DOUBLE => run::<f64>,
        CALENDAR if !absolute => run::<arrow::datatypes::IntervalMonthDayNano>,
        _ => return c.mismatch(0, "a number"),
    };
    c.returning(returns, move |a| run(a, absolute))
}

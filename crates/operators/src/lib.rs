//! Incremental operators: rows and a watermark in, rows and state changes out.

mod operator;
mod rows;

pub use operator::{
    Blueprint, Cause, NO_WATERMARK, Operator, OperatorError, Output, Placement, Result, Routing,
    SetAside, Tick,
};
pub use rows::Rows;

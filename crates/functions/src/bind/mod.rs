//! Binds calls and operators to the types of their arguments.

mod args;
mod call;
mod kernel;
mod operators;
mod plan;
mod planner;
mod unbound;

pub use args::{Args, Texts};
pub use call::{Call, Function, function};
pub use kernel::{Kernel, evaluate_constant};
pub use plan::{bind_expr, spark_semantics};
pub use planner::SparkPlanner;
pub use unbound::{is_scalar_function, unbound_functions};

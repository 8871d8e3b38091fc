//! Spark's expressions (version 4, ANSI mode) on DataFusion.
//!
//! A query passes through three stages:
//!
//! 1. [`rewrite_query`] turns Spark's special syntax into function calls.
//! 2. DataFusion plans it against [`session_state`]. Each call then has its result type, but is
//!    unbound and cannot run.
//! 3. [`spark_semantics`] binds each call to the types of its arguments: it inserts casts, compiles
//!    constant patterns and picks a kernel.

mod aggregate;
mod bind;
mod cast;
mod error;
mod generator;
mod interval;
mod ranking;
mod reference;
mod rewrite;
mod scalar;
mod session;
#[cfg(test)]
mod tests;
mod types;
mod usage;

pub use bind::{bind_expr, spark_semantics};
pub use cast::{can_cast, cast, cast_array};
pub use chrono_tz::Tz;
pub use error::error_text;
pub use reference::function_reference;
pub use rewrite::{rewrite_expr, rewrite_query};
pub use session::session_state;
pub use types::{can_store, data_type, type_name};

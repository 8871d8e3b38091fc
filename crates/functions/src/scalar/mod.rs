//! The scalar functions, as one table for each family.

mod collection;
mod compiled;
mod conditional;
mod datetime;
mod encoding;
mod hash;
mod json;
mod math;
mod string;
mod syntax;

pub use collection::{lambda, lists};
pub use conditional::comparable;
pub use datetime::{now, reads_clock};

/// What every table of functions is written with.
mod prelude {
    pub use arrow::array::{Array, ArrayRef, AsArray};
    pub use arrow::datatypes::DataType;
    pub use datafusion::common::{Result, ScalarValue};
    pub use datafusion::logical_expr::{Expr, lit};

    pub use super::compiled::Compiled;
    pub use crate::bind::{Args, Call, Function, function};
    pub(crate) use crate::error::{excerpt, failure, refuse};
    pub use crate::types::*;

    pub fn null() -> Expr {
        lit(ScalarValue::Null)
    }
}

use crate::bind::Function;

/// Each table with the heading that it has in the manual.
pub const FAMILIES: &[(&str, &[Function])] = &[
    ("Conditions", conditional::FUNCTIONS),
    ("Conversions", syntax::FUNCTIONS),
    ("Arithmetic", math::arithmetic::FUNCTIONS),
    ("Rounding", math::rounding::FUNCTIONS),
    ("Mathematics", math::real::FUNCTIONS),
    ("Bits", math::bits::FUNCTIONS),
    ("Strings", string::basic::FUNCTIONS),
    ("Searching in strings", string::search::FUNCTIONS),
    ("Regular expressions", string::regex::FUNCTIONS),
    ("Formatting and URLs", string::format::FUNCTIONS),
    (
        "Dates and times as text and numbers",
        datetime::convert::FUNCTIONS,
    ),
    ("Parts of dates and times", datetime::parts::FUNCTIONS),
    ("Date and time arithmetic", datetime::shift::FUNCTIONS),
    ("JSON and CSV", json::FUNCTIONS),
    ("Arrays", collection::array::FUNCTIONS),
    ("Arrays as sets, and sorting", collection::set::FUNCTIONS),
    ("Maps", collection::map::FUNCTIONS),
    ("Structs and elements", collection::access::FUNCTIONS),
    ("Hashes", hash::FUNCTIONS),
    ("Encodings", encoding::FUNCTIONS),
];

/// The functions that give another value each time.
pub const VOLATILE: [&str; 5] = ["rand", "random", "randn", "uuid", "shuffle"];

//! Operators that treat each row alone.

mod filter;
mod project;
mod union;
mod unnest;

pub use filter::Filter;
pub use project::Project;
pub use union::Union;
pub use unnest::Unnest;

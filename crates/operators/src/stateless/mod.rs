//! Operators that treat each row alone.

mod case;
mod filter;
mod pipeline;
mod project;
mod union;
mod unnest;

pub use filter::Filter;
pub use pipeline::Pipeline;
pub use project::Project;
pub use union::Union;
pub use unnest::Unnest;

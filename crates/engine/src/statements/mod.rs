//! Each kind of statement.

pub(crate) mod alter;
pub(crate) mod backup;
mod change;
mod columns_read;
mod conform;
pub(crate) mod define;
pub(crate) mod explain;
pub(crate) mod insert;
mod parameters;
mod replay;
pub(crate) mod select;
pub(crate) mod show;
pub(crate) mod subscribe;
pub(crate) mod update;
pub(crate) mod wait;
pub(crate) mod why;

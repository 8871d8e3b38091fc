//! Functions of arrays, maps and structs.

pub mod access;
pub mod array;
pub mod lambda;
pub mod lists;
pub mod map;
pub mod set;

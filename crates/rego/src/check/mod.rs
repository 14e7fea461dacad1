//! OPA's load-time checks that need every rule lowered first: recursion and types.
//! `program` runs the passes up to here.

mod changed_not;
mod graph;
mod infer;
mod keys;
pub mod program;

pub use graph::{Graph, MAX_CHAIN, dependencies};
pub use infer::check_types;

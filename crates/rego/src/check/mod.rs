//! OPA's load-time checks that need every rule lowered first: recursion and types.

mod graph;
mod infer;

pub use graph::{Graph, MAX_CHAIN, dependencies};
pub use infer::check_types;

//! What the crate's users hold: a compiled policy, and the ways to evaluate, explain and test it.

pub mod attempt;
pub mod compile;
pub mod denial;
pub mod explain;
mod precompute;
pub mod reach;
pub mod testing;

//! Running the core on regorus's VM. Only this module names regorus's engine.
//!
//! Each body is compiled to a unit of bytecode. A unit reaches other rules through host calls, which find
//! the definitions to run, check that they agree, and keep the result for the rest of the evaluation.

mod assemble;
mod comparison;
mod documents;
mod emit;
mod host;
mod link;
mod memo;
mod objects;
mod rules;
mod run;
mod with;
mod withheld;

pub use link::{Bodies, Linked};
pub use run::{Goal, attempt};

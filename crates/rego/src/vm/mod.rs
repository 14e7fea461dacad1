//! Running the core on regorus's VM. Only this module names regorus's engine.
//!
//! Each body is compiled to a unit of bytecode. A unit reaches other rules through host calls, which find
//! the definitions to run, check that they agree, and keep the result for the rest of the evaluation.

#![deny(clippy::cast_possible_truncation)]

mod assemble;
mod calls;
mod comparison;
mod documents;
mod emit;
mod frame;
mod link;
mod linked;
mod memo;
mod objects;
mod rules;
mod run;
mod with;
mod withheld;

pub use linked::{Bodies, Linked};
pub use run::{Goal, attempt};

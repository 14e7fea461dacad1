//! Running the core on regorus's VM. Only this module names regorus's engine.
//!
//! Each body is compiled to a unit of bytecode. A unit reaches other rules through host calls, which find
//! the definitions to run, check that they agree, and keep the result for the rest of the evaluation.

#![deny(clippy::cast_possible_truncation)]

mod assemble;
mod batches;
mod calls;
mod comparison;
mod documents;
mod emit;
mod fingerprint;
mod flat_loop;
mod frame;
mod link;
mod linked;
mod loop_index;
mod member_call;
mod memo;
mod narrowing;
mod needs;
mod objects;
mod planned;
mod rules;
mod run;
mod stored;
mod with;
mod withheld;

pub use linked::{Bodies, Linked};
pub use needs::{Need, Unpacking};
pub use run::{Goal, attempt};

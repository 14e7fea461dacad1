//! Mistakes in a policy that loads: reads that can find nothing, tests that cannot hold, and keys that nobody reads.
//!
//! The caller describes the input and the decision in a [`Contract`]. `flow` follows values from the decision's rules,
//! knowing of each only what the source shows. Where it cannot tell, it stays quiet.

mod builtins;
mod compare;
mod contract;
mod data;
mod decision;
mod entries;
mod findings;
mod flow;
mod linter;
mod lookup;
mod names;
mod strict;
mod values;

pub use contract::{Contract, DecisionKey, DecisionShape, Shape, Spelling};
pub use linter::Linter;
pub use strict::check_strictly;

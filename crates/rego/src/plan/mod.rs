//! Planning: what can be known of a policy at load that makes it cheaper to run and changes no answer.

mod facts;
mod guards;
mod hoist;
mod index;
mod input;
pub mod operations;
pub mod reads;
mod report;
mod required;
mod rewrite;

pub use facts::Facts;
pub use guards::{Subject, SubjectRoot};
pub use hoist::{hoist_guards, inline_conditions};
pub use index::Index;
pub use input::InputReads;
pub use report::{DocumentPlan, RulePlan, report};
pub use required::require_input;
pub use rewrite::{KeyedBody, Rewriter, Rewrites, Runs};

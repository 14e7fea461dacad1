//! Rego: text in, values out. A compiler front end that gives OPA's answers, with regorus's VM behind it.
//!
//! The passes run in this order: `syntax`, `tree`, `resolve`, `lower` (to `core`), `check`, `plan`, `vm`.

mod attempt;
pub mod builtins;
mod check;
mod context;
mod core;
mod error;

mod explain;
mod host;
mod lower;
mod plan;
mod policy;
mod program;
mod reads;
mod resolve;
mod source;
mod stored;
mod syntax;
mod table;
mod testing;
#[cfg(test)]
mod tests;
mod trace;
mod tree;
mod types;
pub mod value;
mod vm;
mod withheld;

pub use attempt::{Attempt, Evaluated};
pub use context::{Call, Environment, Limits, MemoryMeter, Network, Printer};
pub use error::{Code, EvalError, LoadError, LoadErrors, Place};
pub use explain::Explanation;
pub use host::Host;
pub use plan::{Plan, RulePlan};
pub use policy::{Entry, Options, Policy, package_of};
pub use reads::Reads;
pub use source::Source;
pub use testing::{TestDependencies, TestOutcome, TestResult};
pub use value::Value;
pub use withheld::Withholdable;

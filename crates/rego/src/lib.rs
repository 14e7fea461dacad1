//! Rego: text in, values out. A compiler that gives OPA's answers, with regorus's VM behind it.
//!
//! [`Policy::compile`] makes a policy, and each of its documents is an [`Entry`] that can be evaluated. The crate
//! has no runtime, network or allocator, and reads no file but the local time zone. A [`Host`] lends it a memory
//! meter and the builtins that need keys, an [`Environment`] sets the limits and may lend a [`Network`], and a
//! [`Scheduler`] decides when a slow or waiting evaluation goes on.
//!
//! The passes run in this order: `syntax`, `metadata`, `resolve`, `lower`, `check`, `plan`, `vm`.

#![warn(missing_docs)]

pub mod builtins;
mod check;
mod diagnostics;
mod ir;
pub mod lint;
mod lower;
mod metadata;
mod plan;
mod policy;
mod resolve;
mod syntax;
#[cfg(test)]
mod tests;
mod trace;
pub mod value;
mod vm;

pub use builtins::context::{Call, Environment, EvalLimits, MemoryMeter, Network, Observed, Printer, Scheduler};
pub use builtins::host::Host;
pub use builtins::schema::{JsonSchema, SchemaError, SchemaViolation};
pub use diagnostics::error::{ErrorCode, EvalError, LoadError, LoadErrors, LoadWarning, Place};
pub use diagnostics::source::{RegoVersion, Source};
pub use ir::withheld::Withholdable;
pub use plan::reads::Reads;
pub use plan::{DocumentPlan, RulePlan};
pub use policy::attempt::{Attempt, Evaluated};
pub use policy::compile::{CompileOptions, DecidingReads, Entry, Policy, package_of};
pub use policy::denial::{Cause, DenialExplainer, Finding, MessagePart};
pub use policy::explain::{Explanation, Reason, is_allow};
pub use policy::reach::{CallError, Coverage, CoveredRange};
pub use policy::testing::{TestDependencies, TestOutcome, TestResult};
pub use value::Value;
pub use value::decode::decode_text;

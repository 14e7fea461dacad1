//! Rego: text in, values out. A compiler front end that gives OPA's answers, with regorus's VM behind it.

pub mod builtins;
mod context;
mod error;
mod policy;
mod reads;
pub mod value;

pub use context::{Call, Environment, Limits, Printer};
pub use error::{Code, EvalError, LoadError, LoadErrors, Place};
pub use policy::{Entry, Options, Policy, Source, TestOutcome, TestResult};
pub use reads::Reads;
pub use value::Value;

//! Tests of the whole front end: worked cases, and properties of generated policies.

mod against_opa;
mod cases;
mod explaining;
mod generate;
mod host;
mod interpreter;
mod laziness;
mod limits;
mod planning;
mod printing;
mod private_use;
mod recorded;
mod tables;
mod warnings;
mod withheld;

use std::sync::Arc;
use std::time::Duration;

pub use self::host::HOST;
use crate::value::json;
use crate::{Call, CompileOptions, Entry, Environment, EvalLimits, LoadErrors, Policy, Source, Value};

fn parse(text: &str) -> Value {
    json::parse(text.as_bytes()).unwrap()
}

fn compile(text: &str, data: &str, options: &CompileOptions) -> Result<Policy, LoadErrors> {
    Policy::compile(&HOST, &[Source::new("t.rego", text)], parse(data), options)
}

/// The value in JSON, `undefined`, or the error's code.
fn answer(entry: &Entry, input: &Value) -> String {
    // An unoptimised build on a busy machine must not run into the limit on time.
    let limits = EvalLimits { time: Duration::from_secs(600), ..EvalLimits::default() };
    match entry.evaluate_here(input, &Arc::new(Environment { limits, ..Environment::default() }), Call::default()) {
        Ok(Some(value)) => json::to_string(&value),
        Ok(None) => "undefined".into(),
        Err(error) => error.code().into(),
    }
}

/// A number from the environment, for longer runs than the usual.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

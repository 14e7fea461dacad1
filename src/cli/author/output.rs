//! What the author's commands print, in OPA's shapes.

use clap::ValueEnum;
use regogate_rego::{EvalError, Place};
use regogate_runtime::policy::PolicyError;
use serde_json::json;

/// How `check` and `test` report.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Pretty,
    Json,
}

pub fn location(place: &Place) -> serde_json::Value {
    json!({"file": place.file, "row": place.line, "col": place.column})
}

/// Says why a policy did not load: on standard output in OPA's JSON, or on standard error for a person.
pub fn report_refusal(error: &PolicyError, as_json: bool) -> anyhow::Result<()> {
    if !as_json {
        match error {
            PolicyError::Compile(errors) => eprintln!("{}", errors.render()),
            other => eprintln!("error: {other}"),
        }
        return Ok(());
    }
    let errors = match error {
        PolicyError::Compile(errors) => {
            let each = errors.0.iter();
            each.map(|one| json!({"message": one.message, "code": one.code.as_str(), "location": location(&one.place)}))
                .collect()
        }
        other => vec![json!({"message": other.to_string()})],
    };
    print_json(&json!({"errors": errors}))
}

pub fn print_json(document: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&serde_json::to_string_pretty(document)?)
}

/// Unlike `println!`, a closed pipe is an error and no panic.
pub fn print(text: &str) -> anyhow::Result<()> {
    use std::io::Write;
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

pub fn describe(error: &EvalError) -> serde_json::Value {
    match error {
        EvalError::Conflict { place, message } => {
            json!({"message": message, "code": error.code(), "location": location(place)})
        }
        other => json!({"message": other.to_string(), "code": other.code()}),
    }
}

//! What the author's commands print, in OPA's shapes.

use clap::ValueEnum;
use regogate_rego::{EvalError, LoadErrors, LoadWarning, Place};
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
        PolicyError::Compile(errors) => as_opa_errors(errors).collect(),
        other => vec![json!({"message": other.to_string()})],
    };
    print_json(&json!({"errors": errors}))
}

fn as_opa_errors(errors: &LoadErrors) -> impl Iterator<Item = serde_json::Value> {
    errors
        .0
        .iter()
        .map(|one| json!({"message": one.message, "code": one.code.as_str(), "location": location(&one.place)}))
}

/// As [`report_refusal`], for `check --strict`. A person has already been shown the mistakes, as warnings.
pub fn report_strict_failure(
    refused: Option<&LoadErrors>,
    mistakes: &[LoadWarning],
    as_json: bool,
) -> anyhow::Result<()> {
    if as_json {
        let mistakes = mistakes
            .iter()
            .map(|one| json!({"message": one.message, "code": "regogate_mistake", "location": location(&one.place)}));
        return print_json(
            &json!({"errors": Vec::from_iter(refused.into_iter().flat_map(as_opa_errors).chain(mistakes))}),
        );
    }
    match refused {
        Some(errors) => eprintln!("{}", errors.render()),
        None => eprintln!("error: --strict allows none of these mistakes"),
    }
    Ok(())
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

//! `regogate eval`: the value of a query, in the shapes that `opa eval` prints.

use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueEnum};
use regogate_rego::value::json::{self, Json};
use regogate_rego::value::{self, Object, yaml};
use regogate_rego::{
    Call, CallError, CompileOptions, Entry, Environment, Evaluated, Explanation, Policy, Value, decode_text,
};
use serde_json::json;

use super::loading::{LoadArgs, duration, online};
use super::output::{describe, location, print, print_json, report_refusal};
use crate::cli::common::TROUBLE;

#[derive(Args)]
pub struct EvalArgs {
    /// Such as data.istio.authz.allow
    #[arg(required_unless_present = "stdin")]
    query: Option<String>,
    /// Read the query from standard input
    #[arg(long, conflicts_with_all = ["query", "stdin_input"])]
    stdin: bool,
    /// A bundle: a folder or a .tar.gz file; may be repeated
    #[arg(long, short, value_name = "PATH")]
    bundle: Vec<String>,
    /// A policy or data file, or a folder of them; may be repeated
    #[arg(long, short, value_name = "PATH")]
    data: Vec<String>,
    /// The input document, in JSON or YAML
    #[arg(long, short, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Read the input document from standard input
    #[arg(long, short = 'I', conflicts_with = "input")]
    stdin_input: bool,
    /// The default is json or, with --explain, pretty
    #[arg(long, short, value_enum)]
    format: Option<EvalFormat>,
    /// Say which rules held, and where each of the others failed. OPA's levels are accepted
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "fails")]
    #[arg(value_parser = ["off", "fails", "notes", "full", "debug"], hide_possible_values = true)]
    explain: Option<String>,
    /// Exit 1 if the result is undefined
    #[arg(long, conflicts_with = "fail_defined")]
    fail: bool,
    /// Exit 1 if the result is defined
    #[arg(long)]
    fail_defined: bool,
    /// List the errors of builtins, each of which only makes its expression undefined
    #[arg(long)]
    show_builtin_errors: bool,
    /// Give the first such error in place of a result, and exit 2
    #[arg(long)]
    strict_builtin_errors: bool,
    /// Try every definition of every rule, which changes no answer
    #[arg(long)]
    disable_indexing: bool,
    /// How long the evaluation may compute; 0s is no limit
    #[arg(long, default_value = "0s", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    loading: LoadArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum EvalFormat {
    Json,
    /// The values of each solution, as a JSON array
    Values,
    /// The variables of each solution, as a JSON object
    Bindings,
    /// Each value as indented JSON
    Pretty,
    /// Each solution on a line, with strings unquoted
    Raw,
}

/// What an evaluation gave, with what the flags asked to know of it.
struct Evaluation {
    outcome: Evaluated,
    explanation: Option<Explanation>,
    errors: Vec<CallError>,
}

struct Solution<'a> {
    values: Vec<&'a Value>,
    bindings: &'a Value,
}

impl EvalArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        let query = self.query.clone().map_or_else(|| std::io::read_to_string(std::io::stdin()), Ok)?;
        let options =
            CompileOptions { query: Some(query), unplanned: self.disable_indexing, ..CompileOptions::default() };
        let policy = match self.loading.compile(&self.data, &self.bundle, &options) {
            Ok(policy) => policy,
            Err(error) => return report_refusal(&error, self.format() == EvalFormat::Json).map(|()| TROUBLE.into()),
        };
        let input = self.read_input()?;
        let query = policy.query().context("the query was not compiled")?;
        let Evaluation { outcome, explanation, errors } =
            online(self.timeout, |environment| self.evaluate(&query, &input, environment))??;
        if let Some(explanation) = explanation.as_ref().filter(|_| self.format() != EvalFormat::Json) {
            print(&explanation.to_string())?;
        }
        if let Some(first) = errors.first().filter(|_| self.strict_builtin_errors) {
            match self.format() {
                EvalFormat::Json => print_json(&json!({"errors": [error_in_opas_shape(first)]}))?,
                _ => show_error(first),
            }
            return Ok(TROUBLE.into());
        }
        let found = match outcome {
            Ok(found) => found.unwrap_or(Value::Undefined),
            Err(error) if self.format() == EvalFormat::Json => {
                return print_json(&json!({"errors": [describe(&error)]})).map(|()| TROUBLE.into());
            }
            Err(error) => return Err(error.into()),
        };
        let solutions = value::items(&found).map(|(_, solution)| Solution {
            values: value::items(&solution[0_usize]).map(|(_, value)| value).collect(),
            bindings: &solution[1_usize],
        });
        let solutions: Vec<Solution> = solutions.collect();
        self.show(&policy, &solutions, explanation, &errors)?;
        let failed = if solutions.is_empty() { self.fail } else { self.fail_defined };
        Ok(u8::from(failed).into())
    }

    fn evaluate(&self, query: &Entry, input: &Value, environment: &Arc<Environment>) -> anyhow::Result<Evaluation> {
        let explanation = self.explains().then(|| query.explain(input, environment, Call::default()));
        let (outcome, errors) = match &explanation {
            _ if self.show_builtin_errors || self.strict_builtin_errors => {
                query.evaluate_noting_errors(input, environment)?
            }
            Some(explanation) => (explanation.outcome.clone(), Vec::new()),
            None => (query.evaluate_here(input, environment, Call::default()), Vec::new()),
        };
        Ok(Evaluation { outcome, explanation, errors })
    }

    fn explains(&self) -> bool {
        self.explain.as_deref().is_some_and(|level| level != "off")
    }

    fn format(&self) -> EvalFormat {
        self.format.unwrap_or(if self.explains() { EvalFormat::Pretty } else { EvalFormat::Json })
    }

    fn read_input(&self) -> anyhow::Result<Value> {
        let (name, mut stream): (String, Box<dyn Read>) = match &self.input {
            Some(path) => {
                let name = path.display().to_string();
                let file = std::fs::File::open(path).context(name.clone())?;
                (name, Box::new(file))
            }
            None if self.stdin_input => ("standard input".into(), Box::new(std::io::stdin())),
            None => return Ok(Value::Undefined),
        };
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).context(name.clone())?;
        let text = decode_text(&bytes).context(name.clone())?;
        // As in OPA, input that is JSON is read as JSON, whose numbers and escapes are not quite YAML's.
        match json::parse(text.as_bytes()) {
            Ok(input) => Ok(input),
            Err(error) if name.ends_with(".json") => Err(error).context(name),
            Err(_) => yaml::parse(text).context(name),
        }
    }

    fn show(
        &self,
        policy: &Policy,
        solutions: &[Solution],
        explanation: Option<Explanation>,
        errors: &[CallError],
    ) -> anyhow::Result<()> {
        if self.format() == EvalFormat::Json {
            let results: Vec<Value> = solutions.iter().map(|solution| in_opas_shape(policy, solution)).collect();
            let result = (!results.is_empty()).then(|| ("result", results.into()));
            let reasons = explanation.map(|explanation| serde_json::to_vec(&explanation.reasons)).transpose()?;
            let reasons = reasons.map(|text| json::parse(&text)).transpose()?.map(|reasons| ("explanation", reasons));
            let errors: Vec<_> = errors.iter().map(error_in_opas_shape).collect();
            let errors = (!errors.is_empty()).then(|| json::parse(json!(errors).to_string().as_bytes()));
            let errors = errors.transpose()?.map(|errors| ("errors", errors));
            return print_json(&Json(&value::object(errors.into_iter().chain(result).chain(reasons))));
        }
        errors.iter().for_each(show_error);
        if solutions.is_empty() && self.format() == EvalFormat::Pretty {
            return print("undefined");
        }
        solutions.iter().try_for_each(|Solution { values, bindings }| match self.format() {
            EvalFormat::Values => print_json(&values.iter().map(|value| Json(value)).collect::<Vec<_>>()),
            EvalFormat::Raw => {
                let raw = |value: &&Value| {
                    value::as_str(value)
                        .map_or_else(|| json::to_string(value), |text| value::bytes::to_text(text).into())
                };
                print(&values.iter().map(raw).collect::<Vec<_>>().join(" "))
            }
            EvalFormat::Pretty if bindings.as_object().is_ok_and(Object::is_empty) => {
                values.iter().try_for_each(|value| print_json(&Json(value)))
            }
            _ => print_json(&Json(bindings)),
        })
    }
}

fn in_opas_shape(policy: &Policy, solution: &Solution) -> Value {
    let expressions = solution.values.iter().zip(policy.query_expressions()).map(|(value, (text, place))| {
        let location = value::object([("row", place.line.into()), ("col", place.column.into())]);
        value::object([("value", Value::clone(value)), ("text", text.into()), ("location", location)])
    });
    let bindings =
        (!solution.bindings.as_object().is_ok_and(Object::is_empty)).then(|| ("bindings", solution.bindings.clone()));
    value::object([("expressions", expressions.collect::<Vec<_>>().into())].into_iter().chain(bindings))
}

fn error_code(error: &CallError) -> &'static str {
    if error.message.starts_with("operand ") { "eval_type_error" } else { "eval_builtin_error" }
}

fn error_in_opas_shape(error: &CallError) -> serde_json::Value {
    let message = format!("{}: {}", error.builtin, error.message);
    json!({"message": message, "code": error_code(error), "location": location(&error.place)})
}

fn show_error(error: &CallError) {
    eprintln!("{}: {}: {}: {}", error.place, error_code(error), error.builtin, error.message);
}

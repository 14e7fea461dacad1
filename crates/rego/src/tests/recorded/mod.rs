//! The answers that the real OPA gave. `tests/e2e/record_opa_answers.py` records them again.

use std::collections::BTreeSet;

use super::{HOST, answer, compile, parse};
use crate::builtins::{pure_builtin_names, signatures};
use crate::value::{as_str, items, json};
use crate::{CompileOptions, Policy, Source, Value};

fn text<'a>(record: &'a Value, name: &str) -> &'a str {
    as_str(&record[name]).unwrap()
}

/// Policies on which a Rego engine easily gives another answer than OPA.
#[test]
fn each_trap_has_opas_answer() {
    let mut wrong = Vec::new();
    for trap in include_str!("traps.jsonl").lines().map(parse) {
        let source = |(_, module)| Source::new("t.rego", as_str(module).unwrap());
        let sources: Vec<Source> = items(&trap["modules"]).map(source).collect();
        let path: Vec<&str> = text(&trap, "rule").split('.').skip(1).collect();
        let wanted = match (&trap["error"], &trap["undefined"], &trap["want"]) {
            (Value::String(code), ..) => code.to_string(),
            (_, Value::Bool(true), _) => "undefined".into(),
            (.., Value::Undefined) => panic!("{} has no recorded answer", text(&trap, "note")),
            (.., value) => json::to_string(value),
        };
        for unplanned in [false, true] {
            let options = CompileOptions { unplanned, ..CompileOptions::default() };
            let got = match Policy::compile(&HOST, &sources, Value::new_object(), &options) {
                Ok(policy) => answer(&policy.entry(&path), &trap["input"]),
                Err(errors) => errors.0[0].code.as_str().into(),
            };
            // As values, since `100.0` and `100` are one number.
            let read = |answer: &str| json::parse(answer.as_bytes()).map_err(|_| answer.to_owned());
            if read(&got) != read(&wanted) {
                wrong.push(format!("{}: OPA gave {wanted}, and we give {got}", text(&trap, "note")));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Each has a `builtin`, its `args` as a Rego array, and in `want` a `[type, value]` for each result.
fn calls() -> Vec<Value> {
    include_str!("builtins.jsonl").lines().map(parse).collect()
}

/// The results of each call of one builtin, by the policy that the recorder gave OPA.
fn results(builtin: &str, calls: &[Value]) -> Value {
    let arity = signatures::get(signatures::find(builtin).unwrap()).params.len();
    let parameters: Vec<String> = (0..arity).map(|position| format!("a[{position}]")).collect();
    let args: Vec<&str> = calls.iter().map(|call| text(call, "args")).collect();
    let policy = format!(
        "package t
        import future.keywords.in
        p := [{{[type_name(v), v] | v := {builtin}({})}} | some a in object.get({{}}, 0, [{}])]",
        parameters.join(", "),
        args.join(", "),
    );
    let policy = compile(&policy, "{}", &CompileOptions::default()).unwrap();
    let found = answer(&policy.entry(&["t", "p"]), &Value::Undefined);
    json::parse(found.as_bytes()).unwrap_or_else(|_| panic!("{builtin}: {found}"))
}

/// OPA reports a schema's errors in no fixed order, so they were recorded sorted.
fn with_sorted_errors(results: &Value) -> Value {
    let sorted = items(results).map(|(_, result)| {
        let verdict = &result[1_usize];
        let mut errors = verdict[1_usize].as_array().unwrap().to_vec();
        errors.sort_by_key(|error| error["error"].clone());
        Value::from(vec![result[0_usize].clone(), vec![verdict[0_usize].clone(), errors.into()].into()])
    });
    sorted.collect::<Vec<_>>().into()
}

#[test]
fn each_call_of_a_builtin_has_opas_answer() {
    let mut wrong = Vec::new();
    for calls in calls().chunk_by(|one, next| one["builtin"] == next["builtin"]) {
        let builtin = text(&calls[0], "builtin");
        let results = results(builtin, calls);
        for (position, call) in calls.iter().enumerate() {
            let got = &results[position];
            let got = if builtin == "json.match_schema" { with_sorted_errors(got) } else { got.clone() };
            if call["want"] != got {
                let [wanted, got] = [&call["want"], &got].map(json::to_string);
                wrong.push(format!("{builtin} of {}\n  OPA  {wanted}\n  ours {got}", text(call, "args")));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_pure_builtin_has_a_recorded_call_with_a_value() {
    let calls = calls();
    let with_value = calls.iter().filter(|call| items(&call["want"]).next().is_some());
    let recorded: BTreeSet<&str> = with_value.map(|call| text(call, "builtin")).collect();
    // This one cannot be called by name. The worked cases have the `$"…"` that stands for it.
    let is_callable = |name: &&str| *name != "internal.template_string";
    let implemented = pure_builtin_names().filter(|name| HOST.find(name).is_some()).filter(is_callable);
    assert_eq!(implemented.filter(|name| !recorded.contains(name)).collect::<Vec<_>>(), [""; 0]);
}

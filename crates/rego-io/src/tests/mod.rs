//! The answers that the real OPA gave for the pure builtins of this crate. `tests/e2e/record_opa_answers.py`
//! records them again. The keys in the calls were made for the recording, and protect nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use regogate_rego::Value;
use regogate_rego::builtins::{BuiltinError, Context, pure_builtin_names};
use regogate_rego::value::{as_str, json, type_name};

use crate::memory::held_by_thread;
use crate::{HOST, aws, crypto, jwt};

/// Each has a `builtin`, its `args`, and in `want` the result's `[type, value]` unless it is undefined.
fn calls() -> Vec<Value> {
    include_str!("builtins.jsonl").lines().map(|line| json::parse(line.as_bytes()).unwrap()).collect()
}

#[test]
fn each_call_of_a_builtin_has_opas_answer() {
    for call in calls() {
        let builtin = HOST.find(as_str(&call["builtin"]).unwrap()).unwrap();
        let context = Context::new(held_by_thread, Arc::default(), None);
        let got: Vec<Value> = match builtin(&context, call["args"].as_array().unwrap().as_slice()) {
            Ok(value) => vec![vec![type_name(&value).into(), value].into()],
            Err(BuiltinError::Undefined(_)) => Vec::new(),
            Err(error) => panic!("{error:?} in {}", json::to_string(&call)),
        };
        assert_eq!(json::to_string(&got.into()), json::to_string(&call["want"]), "{}", json::to_string(&call));
    }
}

#[test]
fn every_pure_builtin_has_a_recorded_call_with_a_value() {
    let calls = calls();
    // A check that always says no would pass on `false` alone.
    let has_value = |call: &&Value| !matches!(call["want"][0_usize][1_usize], Value::Undefined | Value::Bool(false));
    let recorded: BTreeSet<&str> = calls.iter().filter(has_value).filter_map(|call| as_str(&call["builtin"])).collect();
    let is_ours = |name: &&str| [aws::TABLE, crypto::TABLE, jwt::TABLE].concat().iter().any(|(ours, _)| ours == name);
    let unrecorded: Vec<&str> = pure_builtin_names().filter(is_ours).filter(|name| !recorded.contains(name)).collect();
    assert_eq!(unrecorded, [""; 0]);
}

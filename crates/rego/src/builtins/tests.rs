//! What a comparison with OPA cannot show: the clock, chance and the limits.

use std::sync::Arc;
use std::time::Duration;

use crate::tests::HOST;
use crate::value::json;
use crate::{Call, CompileOptions, Environment, EvalError, EvalLimits, Policy, Source, Value};

/// The stack that the product gives a thread that evaluates.
const STACK_BYTES: usize = 16 << 20;

fn evaluate(expression: &str) -> Result<String, EvalError> {
    let source = Source::new("test.rego", format!("package test\nanswer := {expression}"));
    let policy = Policy::compile(&HOST, &[source], Value::new_object(), &CompileOptions::default()).unwrap();
    let limits = EvalLimits { memory: 1 << 20, time: Duration::from_secs(600) };
    let environment = Arc::new(Environment { limits, ..Environment::default() });
    let input = json::parse(br#"{"n": 1000000000000, "few": 40}"#).unwrap();
    let call = Call { now_ns: Some(1_710_052_200_000_000_000), deadline: None };
    let run = || policy.entry(&["test", "answer"]).evaluate_here(&input, &environment, call);
    let found = std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run).unwrap().join().unwrap()
    });
    Ok(found?.map_or("undefined".into(), |value| json::to_string(&value)))
}

#[test]
fn the_time_is_the_evaluation_s() {
    let clock = evaluate(r#"time.format([time.now_ns(), "America/New_York", "RFC1123"])"#);
    assert_eq!(clock.unwrap(), r#""Sun, 10 Mar 2024 01:30:00 EST""#);
}

#[test]
fn chance_is_fixed_by_key_within_an_evaluation() {
    for call in ["uuid.rfc4122(key)", "rand.intn(key, input.n)"] {
        assert_eq!(evaluate(&format!(r#"count({{{call} | some key in ["a", "b", "a"]}})"#)).unwrap(), "2");
    }
    assert_ne!(evaluate(r#"uuid.rfc4122("a")"#), evaluate(r#"uuid.rfc4122("a")"#));
}

#[test]
fn a_value_that_grows_from_a_number_stops_at_the_memory_limit() {
    for expression in [
        "numbers.range(1, input.n)",
        "numbers.range_step(1, input.n, 2)",
        r#"net.cidr_expand(sprintf("::/%d", [input.few]))"#,
        r#"concat("", [sprintf("%999999d", [n]) | some n in numbers.range(1, input.few)])"#,
        "graph.reachable_paths({n: numbers.range(1, input.few) | some n in numbers.range(1, input.few)}, [1])",
        r#"json.patch([], [{"op": "copy", "from": "", "path": "/-"} | numbers.range(1, input.few)[_]])"#,
    ] {
        assert!(matches!(evaluate(expression), Err(EvalError::MemoryLimit(_))), "{expression}");
    }
}

#[test]
fn yaml_that_grows_by_merge_keys_stops_at_the_memory_limit() {
    let keys: String = (0..500).map(|n| format!("k{n}: 0, ")).collect();
    for merges in ["{<<: *a}, ".repeat(500), format!("{{<<: [{}]}}", "*a, ".repeat(500))] {
        let outcome = evaluate(&format!(r#"yaml.is_valid(sprintf("[%d, &a {{{keys}}}, {merges}]", [input.few]))"#));
        assert!(matches!(outcome, Err(EvalError::MemoryLimit(_))), "{outcome:?}");
    }
}

#[test]
fn what_has_no_bounded_answer_stops_the_evaluation() {
    for expression in [
        "bits.lsh(1, input.n)",
        "1e20000 * 1e20000",
        "product([1e20000, 1e20000])",
        r##"json.match_schema(input, {"allOf": [{"$ref": "#"}]})"##,
        r#"json.verify_schema({"$ref": "file:///schema.json"})"#,
    ] {
        assert!(matches!(evaluate(expression), Err(EvalError::Unsupported(_))), "{expression}");
    }
}

#[test]
fn a_sum_does_not_wrap_around() {
    assert_eq!(evaluate("sum([9223372036854775807, 3])").unwrap(), "9223372036854775810");
}

#[test]
fn a_number_past_doubles_is_shown_with_an_exponent() {
    assert_eq!(evaluate(r#"sprintf("%v %v", [2e308, -1.25e400])"#).unwrap(), r#""2e308 -1.25e400""#);
}

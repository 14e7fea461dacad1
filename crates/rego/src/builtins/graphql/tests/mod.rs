//! OPA's verdicts, one case to a line, and the limits. `tests/e2e/record_opa_answers.py` writes each line's first word.

use std::sync::Arc;
use std::time::Duration;

use super::cache::ReadSchema;
use crate::builtins::{BuiltinError, BuiltinResult, Context};
use crate::tests::HOST;
use crate::value::bytes::from_bytes;
use crate::{Environment, EvalError, EvalLimits, Value};

const SHOP: &str = include_str!("shop.graphql");

fn context() -> Context {
    let limits = EvalLimits { time: Duration::MAX, ..EvalLimits::default() };
    Context::new(HOST.held_by_thread, Arc::new(Environment { limits, ..Environment::default() }), None)
}

fn call(builtin: &str, args: &[&str]) -> BuiltinResult {
    let args: Vec<Value> = args.iter().map(|text| from_bytes(text.as_bytes())).collect();
    HOST.find(builtin).unwrap()(&context(), &args)
}

fn assert_verdicts(cases: &str, is_valid: impl Fn(&str) -> BuiltinResult) {
    let is_wrong = |line: &&str| match line.split_once(' ').unwrap() {
        ("valid", document) => is_valid(document).unwrap() != Value::Bool(true),
        ("invalid", document) => is_valid(document).unwrap() != Value::Bool(false),
        _ => panic!("no recorded verdict: {line}"),
    };
    assert_eq!(cases.lines().filter(is_wrong).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn queries_have_opas_verdicts() {
    assert_verdicts(include_str!("queries.txt"), |query| call("graphql.is_valid", &[query, SHOP]));
}

#[test]
fn schemas_have_opas_verdicts() {
    assert_verdicts(include_str!("schemas.txt"), |schema| call("graphql.schema_is_valid", &[schema]));
}

/// Each fragment holds `body`, in which `NEXT` is the fragment after it.
fn chain_of_fragments(count: usize, body: &str) -> String {
    let link =
        |number| format!("fragment F{number} on User {{ {} }}", body.replace("NEXT", &format!("F{}", number + 1)));
    let links: String = (0..count).map(link).collect();
    format!("{{ user(id: 1) {{ ...F0 }} }} {links} fragment F{count} on User {{ id }}")
}

#[test]
fn a_query_past_a_limit_or_in_dispute_stops_the_evaluation() {
    for query in [
        "{ a ".repeat(100_000),
        format!("{{ echo(json: {}) }}", "[".repeat(100_000)),
        format!("query($a: {}", "[".repeat(100_000)),
        format!("{{ {} }}", "echo ".repeat(300_000)),
        chain_of_fragments(1000, "...NEXT"),
        r#"{ echo(int: 1text: "a") }"#.into(),
        r#"{ echo(text: "\ud83d") }"#.into(),
        r#"{ echo(text: """a"""") }"#.into(),
    ] {
        let Err(BuiltinError::Halt(error)) = call("graphql.is_valid", &[&query, SHOP]) else { panic!("{query:.60}") };
        assert!(matches!(*error, EvalError::Unsupported(_)), "{query:.60}");
    }
}

#[test]
fn the_deepest_query_has_an_ast() {
    let levels = super::tokens::MAX_NESTING - 1;
    let query = format!("{{ a @b(c: {}1{}) }}", "{d: ".repeat(levels), "}".repeat(levels));
    assert!(call("graphql.parse_query", &[&query]).is_ok());
}

#[test]
fn fragments_that_double_at_each_step_are_not_expanded() {
    let query = chain_of_fragments(20, "best { ...NEXT } best { ...NEXT } ...NEXT");
    assert_eq!(call("graphql.is_valid", &[&query, SHOP]).unwrap(), Value::Bool(true));
}

#[test]
fn a_private_use_character_stays_itself() {
    let text = "jos\u{10FFC3}\u{10FFA9}";
    for written in [text, r"jos\u{10FFC3}\udbff\udfa9"] {
        let ast = call("graphql.parse_query", &[&format!("{{ a(b: \"{written}\") }}")]).unwrap();
        let argument = &ast["Operations"][0_usize]["SelectionSet"][0_usize]["Arguments"][0_usize];
        assert_eq!(argument["Value"]["Raw"], from_bytes(text.as_bytes()));
    }
}

#[test]
fn a_schema_is_read_once() {
    let read = || ReadSchema::of(&context(), &SHOP.replace("Item", "Once").into()).unwrap();
    assert!(Arc::ptr_eq(&read(), &read()));
}

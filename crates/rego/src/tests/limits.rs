//! Policies that are damaged, huge or ruinous are refused or stopped, and never crash.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::generate::{self, DATA};
use super::{answer, compile, parse, setting};
use crate::{Call, CompileOptions, Environment, EvalError, EvalLimits, Value};

fn refusal(rules: &str) -> String {
    let errors = compile(&format!("package t\n{rules}"), "{}", &CompileOptions::default()).expect_err("it loaded");
    assert!(errors.render().len() < 5000, "the message quotes too much");
    errors.to_string()
}

fn value_of_p(rules: &str, input: &str) -> String {
    answer(
        &compile(&format!("package t\n{rules}"), "{}", &CompileOptions::default()).unwrap().entry(&["t", "p"]),
        &parse(input),
    )
}

/// `REGO_POLICIES=200000 cargo test --lib damaged` is the long run.
#[test]
fn damaged_text_is_refused_or_runs() {
    let pieces = [
        "{", "}", "[", "]", "(", ")", "|", ",", ";", ".", "\"", "`", "$\"{", "\\", "\n", "#", "é", "\0", "-", "1e",
        " not ", " else ", " with ", " in ", " if ", ":=", "_", "data", "default ",
    ];
    let mut loaded = 0;
    for seed in 0..setting("REGO_POLICIES", 3000) {
        let mut text = generate::policy(seed / 8).text();
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..rng.u8(1..4) {
            let [start, copied] = [(); 2].map(|()| text.floor_char_boundary(rng.usize(..text.len())));
            let end = text.floor_char_boundary(start + rng.usize(..6));
            let piece = match rng.u8(..4) {
                0 => String::new(),
                1 => text[copied..text.floor_char_boundary(copied + rng.usize(..30))].to_owned(),
                _ => rng.choice(pieces).unwrap().into(),
            };
            text.replace_range(start..end, &piece);
        }
        match compile(&text, DATA, &CompileOptions::default()) {
            Ok(policy) => {
                loaded += 1;
                let input = parse(&generate::input(&mut rng).to_string());
                assert_ne!(answer(&policy.entry(&["t"]), &input), "eval_internal_error", "{text}");
            }
            Err(errors) => assert!(!errors.render().contains("the compiler failed"), "{text}"),
        }
    }
    assert!(loaded > 10);
}

#[test]
fn deep_nesting_is_refused() {
    let nests = [
        ("[", "]"),
        ("(", ")"),
        ("{\"a\": ", "}"),
        ("f(", ")"),
        ("x[", "]"),
        ("[1 | ", "]"),
        ("$\"{", "}\""),
        ("1 + ", ""),
        ("1 in ", ""),
        ("-", ""),
        ("", ".a"),
        ("every x in y { ", "}"),
    ];
    for (open, close) in nests {
        let message = refusal(&format!("p if {{ {}x{} }}", open.repeat(100_000), close.repeat(100_000)));
        assert!(message.contains("nested more than 256 levels"), "{open}: {message}");
    }
    assert_eq!(value_of_p(&format!("p := count({}input{})", "[".repeat(250), "]".repeat(250)), "1"), "1");
}

#[test]
fn chains_that_sink_each_other_count_as_nesting() {
    let sunk =
        |levels: usize| (0..levels).fold("input".to_owned(), |inner, _| format!("({inner}{})", "+1".repeat(100)));
    assert!(refusal(&format!("p := {}", sunk(100))).contains("nested more than 256 levels"));
    assert_eq!(value_of_p(&format!("p := {}", sunk(2)), "0"), "200");
    let side_by_side = format!("{}, ", sunk(1)).repeat(20);
    assert_eq!(value_of_p(&format!("p := sum([{side_by_side}])"), "0"), "2000");
}

#[test]
fn long_tokens_count_towards_ambiguity() {
    let ambiguous = |token: &str| format!("p := {}{token}{}", "[a | ".repeat(8), ", 1]".repeat(8));
    let long = "x".repeat(10_000);
    for token in [format!("`{long}`"), format!("1 # {long}\n")] {
        assert!(refusal(&ambiguous(&token)).contains("too ambiguous"));
    }
}

#[test]
fn a_large_head_is_not_copied_for_very_many_bodies() {
    let large = format!("[{}]", "1,".repeat(1000));
    for (head, body) in [(format!("p[{large}]"), " { input }"), (format!("f({large}) {{ input }}"), " else { input }")]
    {
        assert!(refusal(&(head + &body.repeat(100))).contains("too large for so many bodies"));
    }
    assert_eq!(value_of_p(&format!("p = count({large}){}", " { input }".repeat(10)), "1"), "1000");
}

#[test]
fn aliases_in_metadata_expand_only_a_little() {
    let links: String = (1..15).map(|n| format!("#  a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let message = refusal(&format!("# METADATA\n# custom:\n#  a0: &a0 x\n{links}p := rego.metadata.rule()"));
    assert!(message.contains("aliases expand to more than 10000 "), "{message}");
}

#[test]
fn huge_things_are_refused() {
    assert!(refusal(&"#".repeat(17 << 20)).contains("larger than 16 MiB"));
    assert!(refusal("p := 1e999999999").contains("number is out of range"));
    assert!(refusal(&format!("p := {}", "9".repeat(32_001))).contains("number is out of range"));
    assert!(refusal(&format!("p := [{}]", "input.a, ".repeat(30_000))).contains("too large"));
    assert!(refusal(&format!("p := {}1{}", "[a | ".repeat(60), ", 1]".repeat(60))).contains("too ambiguous"));
    let chain = |length: usize| {
        (0..length).map(|n| format!("r{n} := r{}\n", n + 1)).collect::<String>()
            + &format!("r{length} := input\np := r0")
    };
    assert!(refusal(&chain(5000)).contains("more than 200 deep"));
    let deep = std::thread::Builder::new().stack_size(16 << 20).spawn(move || value_of_p(&chain(198), "7"));
    assert_eq!(deep.unwrap().join().unwrap(), "7");
}

#[test]
fn a_body_can_have_more_values_than_the_vm_has_registers() {
    let assignments: String = (1..=400).map(|n| format!("x{n} := x{} + 1\n", n - 1)).collect();
    let rules = format!(
        "p := [x1, x400, y, z, w] if {{ x0 := input\n{assignments} y := {{k: v | some k, v in [x399]}}
        z := [x2, input] with input as x398; some w in [x397]; not x396 == 0; every u in [x395] {{ u < x400 }} }}"
    );
    assert_eq!(value_of_p(&rules, "0"), r#"[1,400,{"0":399},[2,398],397]"#);
}

#[test]
fn a_policy_can_have_more_instructions_than_one_program_holds() {
    let rules: String =
        (0..6000).map(|n| format!("p := {n} if {{ input.a == {n}; count([x | some x in input.b]) == 1 }}\n")).collect();
    assert_eq!(value_of_p(&rules, r#"{"a": 5999, "b": [1]}"#), "5999");
}

#[test]
fn a_costly_call_is_not_repeated() {
    let doubling: String = (1..=40).map(|n| format!("f{n}(x) := f{0}(x) + f{0}(x)\n", n - 1)).collect();
    let rules = format!("f0(x) := x * input\n{doubling}p := [f40(1), f40(2), y] if y := f40(1) with input as 0");
    assert_eq!(value_of_p(&rules, "1"), "[1099511627776,2199023255552,0]");
}

const RUINOUS: &str = "package t
    p if { some a in input; some b in input; some c in input; some d in input; a + b + c + d < 0 }
    q := [[a, b, c] | some a in input; some b in input; some c in input]";

fn thousand() -> Value {
    (0..1000_u64).map(Value::from).collect::<Vec<_>>().into()
}

#[test]
fn limits_stop_an_evaluation() {
    let policy = compile(RUINOUS, "{}", &CompileOptions::default()).unwrap();
    let within = |time, memory| Arc::new(Environment { limits: EvalLimits { time, memory }, ..Environment::default() });
    let short = Duration::from_millis(30);
    let long = Duration::from_secs(600);
    let p = policy.entry(&["t", "p"]);
    let q = policy.entry(&["t", "q"]);
    let input = thousand();
    assert_eq!(q.evaluate_here(&input, &within(long, 1 << 20), Call::default()), Err(EvalError::MemoryLimit(1 << 20)));
    assert_eq!(p.evaluate_here(&input, &within(short, 1 << 20), Call::default()), Err(EvalError::TimeLimit(short)));
    let call = Call { deadline: Some(Instant::now() + short), now_ns: None };
    assert_eq!(p.evaluate_here(&input, &within(long, 1 << 20), call), Err(EvalError::Deadline));
}

//! An explanation names the expression that failed, and never changes the answer.

use std::sync::Arc;

use super::generate::{self, DATA};
use super::{compile, parse, setting};
use crate::{Call, Cause, CompileOptions, Environment, EvalError, EvalLimits, Finding, MessagePart, Observed};

fn unhurried() -> Arc<Environment> {
    let limits = EvalLimits { time: std::time::Duration::from_secs(600), ..EvalLimits::default() };
    Arc::new(Environment { limits, ..Environment::default() })
}

fn explain(policy: &str, input: &str) -> String {
    let entry = compile(policy, "{}", &CompileOptions::default()).unwrap().entry(&["t", "allow"]);
    entry.explain(&parse(input), &Arc::new(Environment::default()), Call::default()).to_string()
}

const POLICY: &str = r#"package t
default allow := false
allow if {
    user.role == "admin"
    input.method == "GET"
}
allow if {
    some grant in grants
    grant.method == input.method
    under(input.path, grant.prefix)
    not blocked
}
user := users[input.user]
users := {"ana": {"role": "reader"}}
grants := [{"method": "PUT", "prefix": "/"}, {"method": "GET", "prefix": "/orders"}, {"method": "POST"}]
under(path, prefix) if startswith(path, prefix)
blocked if input.user == "eve"
"#;

#[test]
fn a_denial_shows_the_furthest_failure_of_each_body() {
    let expected = r#"t.rego:4: data.t.allow failed at: user.role == "admin"
    user.role is "reader"
    t.rego:13: data.t.user held, giving {"role": "reader"}
t.rego:10: data.t.allow failed at: under(input.path, grant.prefix)
    input.path is "/admin"
    grant.prefix is "/orders"
    under(input.path, grant.prefix) is undefined
    t.rego:16: data.t.under failed at: startswith(path, prefix)
        path is "/admin"
        prefix is "/orders"
t.rego:2: data.t.allow took its default, false
"#;
    assert_eq!(explain(POLICY, r#"{"user": "ana", "method": "GET", "path": "/admin"}"#), expected);
}

#[test]
fn a_negation_shows_the_rule_that_held() {
    let told = explain(POLICY, r#"{"user": "eve", "method": "GET", "path": "/orders"}"#);
    assert!(
        told.contains("t.rego:13: data.t.user failed at: users[input.user]\n        input.user is \"eve\""),
        "{told}"
    );
    assert!(told.contains("failed at: not blocked\n    blocked is true\n    t.rego:17: data.t.blocked held"), "{told}");
}

#[test]
fn an_allow_shows_only_what_held() {
    let told = explain(POLICY, r#"{"user": "ana", "method": "GET", "path": "/orders/1"}"#);
    assert_eq!(told, "t.rego:7: data.t.allow held, giving true\n    t.rego:16: data.t.under held, giving true\n");
}

#[test]
fn every_shows_the_item_that_failed() {
    let policy = "package t\nallow if {\nevery item in input.items {\nitem.n > 0\nitem.n < 10\n}\n}";
    let told = explain(policy, r#"{"items": [{"n": 1}, {"n": 0}, {"n": 20}]}"#);
    assert_eq!(told, "t.rego:4: data.t.allow failed at: item.n > 0\n    item.n is 0\n");
}

#[test]
fn an_or_shows_what_each_side_saw() {
    let policy = "package t\nimport rego.v2\nallow if input.admin or input.owner == input.user and input.open";
    let expected = "t.rego:3: data.t.allow failed at: input.admin or input.owner == input.user and input.open
    input.admin is undefined
    input.owner is \"ana\"
    input.user is \"bo\"
";
    assert_eq!(explain(policy, r#"{"owner": "ana", "user": "bo"}"#), expected);
}

#[test]
fn probes_change_no_answer() {
    let environment = unhurried();
    for seed in 0..setting("REGO_POLICIES", 200) {
        let policy = generate::policy(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let Ok(compiled) = compile(&policy.text(), DATA, &CompileOptions::default()) else { continue };
        let entry = compiled.entry(&policy.path);
        let input = parse(&generate::input(&mut rng).to_string());
        let explained = entry.explain(&input, &environment, Call::default());
        assert_eq!(explained.outcome, entry.evaluate_here(&input, &environment, Call::default()), "{}", policy.text());
    }
}

/// Each cause on a line, indented by its depth.
fn causes(policy: &str, path: &str, input: &str) -> String {
    fn write(causes: &[Cause], depth: usize, lines: &mut Vec<String>) {
        for Cause { rule, place, finding, because, .. } in causes {
            let part = |part: &MessagePart| match part {
                MessagePart::Text(text) | MessagePart::Shown(text) => text.clone(),
                MessagePart::Term(source) => format!("<{source}>"),
            };
            let finding = match finding {
                Finding::Failed { expression, builtin: None } => format!("at {expression}"),
                Finding::Failed { expression, builtin: Some(builtin) } => format!("at {expression} in {builtin}"),
                Finding::Held => "held".into(),
                Finding::Denied(parts) => format!("denied {}", parts.iter().map(part).collect::<String>()),
            };
            lines.push(format!("{}{} {rule} {}", "  ".repeat(depth), place.line, finding.trim_end()));
            write(because, depth + 1, lines);
        }
    }
    let entry = compile(policy, "{}", &CompileOptions::default()).unwrap().entry(&["t", path]);
    let mut explainer = entry.denial_explainer().unwrap();
    let mut explain =
        || explainer.explain(&parse(input), &unhurried(), Observed::default(), &["GET", "/p4"], || false).1;
    let found = explain();
    assert_eq!(found, explain(), "an explainer can be used again");
    let mut lines = Vec::new();
    write(&found, 0, &mut lines);
    lines.join("\n")
}

#[test]
fn a_denials_causes_start_with_the_nearest_rule() {
    let expected = "10 allow at under(input.path, grant.prefix)
  16 under at startswith(path, prefix)
4 allow at user.role == \"admin\"";
    assert_eq!(causes(POLICY, "allow", r#"{"user": "ana", "method": "GET", "path": "/admin"}"#), expected);
    let blocked = causes(POLICY, "allow", r#"{"user": "eve", "method": "GET", "path": "/orders"}"#);
    assert!(blocked.starts_with("11 allow at not blocked\n  17 blocked held\n"), "{blocked}");

    let route = |n| format!("allow if {{ input.level; input.path == {n}; to_number(input.level) > {n} }}\n");
    let routes = format!("package t\n{}", (2..500).map(route).collect::<String>());
    let expected = "321 allow at to_number(input.level) > 321 in to_number";
    assert_eq!(causes(&routes, "allow", r#"{"path": 321, "level": "secret"}"#), expected);
}

#[test]
fn a_decision_that_is_an_object_is_followed_to_its_verdict() {
    let rules = "package t\ndefault ok := false\nok if input.admin\nheaders[\"a\"] := \"b\" if input.x\n";
    let members = format!("{rules}result[\"allowed\"] := ok\nresult[\"headers\"] := headers");
    assert_eq!(causes(&members, "result", "{}"), "5 result.allowed denied\n  3 ok at input.admin");
    let whole = format!("{rules}result := {{\"allowed\": ok, \"headers\": headers, \"body\": \"no\"}}");
    assert_eq!(causes(&whole, "result", "{}"), "5 result denied no\n  3 ok at input.admin");
}

#[test]
fn a_message_has_its_rules_own_words_and_no_value() {
    let input = r#"{"method": "GET", "key": "secret may GET", "n": 7}"#;
    for (message, shown) in [
        (r#""go away""#, "denied go away"),
        (r#"sprintf("%s by %v: 100%%", [input.method, input.key])"#, "denied GET by <input.key>: 100%"),
        (r#"sprintf("%05d or %x", [input.n, local])"#, "denied <input.n> or <local>"),
        (r#"sprintf("%[2]s, not %[1]s", [input.key, input.method])"#, "denied GET, not <…>"),
        (r#"concat(": ", ["bad", base64.encode(input.key)])"#, "denied bad: <base64.encode(input.key)>"),
        (r#"$"no {input.method} for {input.key}""#, "denied no GET for <input.key>"),
        (r#"{"msg": sprintf("bad %s", [input.key]), "key": input.key}"#, "denied bad <input.key>"),
        ("sprintf(input.key, [])", "held"),
        ("input.key", "held"),
    ] {
        let policy = format!("package t\nallow if count(deny) == 0\ndeny contains {message} if local := \"secret\"");
        assert_eq!(causes(&policy, "allow", input), format!("2 allow at count(deny) == 0\n  3 deny {shown}"));
    }
    let keys = "package t\nallow if not revoked[input.n]\nrevoked contains \"secret\"\nrevoked contains 7";
    assert!(!causes(keys, "allow", input).contains("secret"));
}

#[test]
fn no_kind_of_probe_changes_an_answer() {
    let environment = unhurried();
    for seed in 0..setting("REGO_POLICIES", 100) {
        let policy = generate::policy(seed);
        let Ok(compiled) = compile(&policy.text(), DATA, &CompileOptions::default()) else { continue };
        let entry = compiled.entry(&policy.path);
        let input = parse(&generate::input(&mut fastrand::Rng::with_seed(seed)).to_string());
        let Ok(expected) = entry.evaluate_here(&input, &environment, Call::default()) else { continue };
        let (reached, _) = entry.evaluate_noting_errors(&input, &environment).unwrap();
        assert_eq!(reached, Ok(expected.clone()), "{}", policy.text());
        let mut explainer = entry.denial_explainer().unwrap();
        let (explained, _) = explainer.explain(&input, &environment, Observed::default(), &[], || false);
        // It runs bodies that the index passes over, and one of those may hold a conflict.
        assert!(explained == Ok(expected) || matches!(explained, Err(EvalError::Conflict { .. })), "{}", policy.text());
    }
}

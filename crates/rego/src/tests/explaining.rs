//! An explanation names the expression that failed, and never changes the answer.

use std::sync::Arc;

use super::generate::{self, DATA};
use super::{compile, parse, setting};
use crate::{Call, CompileOptions, Environment};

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
    let environment = Arc::new(Environment::default());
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

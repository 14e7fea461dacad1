//! Worked cases in `cases.txt`, each with the answer that OPA 1.17 gives unless it starts with `# Differs:`.

use super::generate::DATA;
use super::{answer, compile, parse};
use crate::CompileOptions;

pub const INPUT: &str = r#"{"n": 3, "s": "ab", "id": 1, "xs": [1, 2], "no": false}"#;

/// Each policy, and the answer for `data.t.p`.
pub fn cases() -> impl Iterator<Item = (String, &'static str)> {
    let cases = include_str!("cases.txt").split("\n\n").map(|case| case.trim().rsplit_once("\n=> ").unwrap());
    cases.map(|(rules, expected)| (format!("package t\n{rules}\n"), expected))
}

#[test]
fn each_case_has_its_answer() {
    let mut wrong = Vec::new();
    for (policy, expected) in cases() {
        let got = match compile(&policy, DATA, &CompileOptions::default()) {
            Ok(policy) => answer(&policy.entry(&["t", "p"]), &parse(INPUT)),
            Err(errors) => errors.0[0].code.as_str().into(),
        };
        if got != expected {
            wrong.push(format!("{policy}expected {expected}, got {got}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn a_refusal_shows_the_users_own_line() {
    let errors = compile("\u{feff}package t\r\n\r\np if {\r\n  not is_admn\r\n}\r\n", "{}", &CompileOptions::default())
        .err()
        .unwrap();
    let shown = errors.render();
    assert!(shown.contains("t.rego:4:7\n  |\n4 |   not is_admn\n  |       ^^^^^^^"), "{shown}");
    assert!(errors.to_string().starts_with("t.rego:4: rego_unsafe_var_error: var is_admn is unsafe"));
}

//! Worked cases in `cases.txt`, each with the answer that OPA 1.17 gives unless it says otherwise.

use super::generate::DATA;
use super::{answer, compile, parse};
use crate::rego::Options;

const INPUT: &str = r#"{"n": 3, "s": "ab", "id": 1, "xs": [1, 2], "no": false}"#;

#[test]
fn each_case_has_its_answer() {
    let mut wrong = Vec::new();
    for case in include_str!("cases.txt").split("\n\n") {
        let (rules, expected) = case.trim().rsplit_once("\n=> ").unwrap();
        let got = match compile(&format!("package t\n{rules}\n"), DATA, &Options::default()) {
            Ok(policy) => answer(&policy.entry(&["t", "p"]), &parse(INPUT)),
            Err(errors) => errors.0[0].code.as_str().into(),
        };
        if got != expected {
            wrong.push(format!("{case}\ngot {got}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn a_refusal_shows_the_users_own_line() {
    let errors =
        compile("\u{feff}package t\r\n\r\np if {\r\n  not is_admn\r\n}\r\n", "{}", &Options::default()).err().unwrap();
    let shown = errors.render();
    assert!(shown.contains("t.rego:4:7\n  |\n4 |   not is_admn\n  |       ^^^^^^^"), "{shown}");
    assert!(errors.to_string().starts_with("t.rego:4: rego_unsafe_var_error: var is_admn is unsafe"));
}

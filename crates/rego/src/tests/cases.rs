//! Worked cases in `cases.txt`, each with the answer that OPA gives unless it starts with `# Differs:`.

use super::generate::DATA;
use super::{HOST, answer, compile, parse};
use crate::{CompileOptions, Policy, RegoVersion, Source};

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

#[test]
fn a_comment_that_would_swallow_rules_is_refused() {
    let errors = compile("package t\n# Who may not\rdeny := true\r", "{}", &CompileOptions::default()).err().unwrap();
    assert!(errors.to_string().starts_with("t.rego:2: "), "{errors}");
    assert!(errors.to_string().contains("lone carriage return"), "{errors}");
}

#[test]
fn a_key_of_both_data_and_a_package_comes_once() {
    let sources =
        ["package a.b\nx := 1", "package t\np := [key | data.a[key]]"].map(|text| Source::new("t.rego", text));
    let policy =
        Policy::compile(&HOST, &sources, parse(r#"{"a": {"b": {"y": 1}, "c": 1}}"#), &CompileOptions::default());
    assert_eq!(answer(&policy.unwrap().entry(&["t", "p"]), &parse(INPUT)), r#"["b","c"]"#);
}

#[test]
fn a_sources_own_version_wins_over_the_option() {
    let loads = |declared, version| {
        let source = Source { version: declared, ..Source::new("t.rego", "package t\np if input.a or input.b") };
        let options = CompileOptions { version, ..CompileOptions::default() };
        Policy::compile(&HOST, &[source], parse("{}"), &options).is_ok()
    };
    assert!(loads(None, RegoVersion::V2) && loads(Some(RegoVersion::V2), RegoVersion::V0OrV1));
    assert!(!loads(None, RegoVersion::V0OrV1) && !loads(Some(RegoVersion::V0OrV1), RegoVersion::V2));
}

#[test]
fn metadata_is_read_from_every_file_and_with_crlf() {
    let sources = [
        "# METADATA\r\n# scope: subpackages\r\n# title: outer\r\npackage a\r\n",
        "\u{feff}# METADATA\n# title: inner\npackage a.b",
        "package a.b\np := [[link.path, link.annotations.title] | some link in rego.metadata.chain()]",
    ];
    let sources = sources.map(|text| Source::new("t.rego", text));
    let policy = Policy::compile(&HOST, &sources, parse("{}"), &CompileOptions::default()).unwrap();
    assert_eq!(answer(&policy.entry(&["a", "b", "p"]), &parse(INPUT)), r#"[[["a","b"],"inner"],[["a"],"outer"]]"#);
}

#[test]
fn a_malformed_block_can_be_ignored_only_while_nothing_reads_metadata() {
    let options = CompileOptions { ignore_unused_metadata: true, ..CompileOptions::default() };
    let loads = |rule| compile(&format!("package t\n# METADATA\n# [\n{rule}"), "{}", &options).is_ok();
    assert!(loads("p := 1") && !loads("p := rego.metadata.rule()"));
}

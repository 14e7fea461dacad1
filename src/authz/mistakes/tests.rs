//! The cases of `mistaken.txt` and `right.txt`.
//!
//! A case starts with `=== its name`, and a further file in it with `--- its name`. A line that must draw a warning ends
//! in `# warns: part of the message`. No other line may draw one.

use std::fmt::Write;

use regogate_rego::lint::Linter;
use regogate_rego::{CompileOptions, LoadWarning};
use regogate_runtime::policy::Files;

use super::envoy_contract;

/// For a case that declares no package.
const HEADER: &str = "package envoy.authz import input.attributes.request.http\n";

fn warnings(files: &[(String, String)]) -> Vec<LoadWarning> {
    let files = Files::from_memory(files.iter().map(|(name, text)| (name.clone(), text.clone().into_bytes()))).unwrap();
    let policy = files.compile(&CompileOptions::default()).unwrap_or_else(|error| panic!("{error}\n{files:?}"));
    let decision = ["envoy", "authz", "allow"].map(String::from);
    Linter::new(envoy_contract(), Some(&decision)).warnings(&policy, &|path| path.first() == Some(&"bundled"))
}

/// Gives how many warnings there were.
fn run(cases: &str) -> usize {
    let mut wrong = Vec::new();
    let mut count = 0;
    for case in cases.split("=== ").skip(1) {
        let (name, text) = case.split_once('\n').unwrap();
        let header = if text.starts_with("package") { "" } else { HEADER };
        let text = format!("policy.rego\n{header}{text}");
        let files = text.split("--- ").map(|file| file.split_once('\n').unwrap());
        let files: Vec<(String, String)> = files.map(|(name, text)| (name.into(), text.into())).collect();
        let mut found = warnings(&files);
        count += found.len();
        for (file, text) in &files {
            for (line, wanted) in
                (1..).zip(text.lines()).filter_map(|(at, line)| Some((at, line.split_once("# warns: ")?.1)))
            {
                let is_it = |warning: &LoadWarning| {
                    (&warning.place.file, warning.place.line) == (file, line) && warning.message.contains(wanted)
                };
                match found.iter().position(is_it) {
                    Some(position) => _ = found.remove(position),
                    None => wrong.push(format!("{name}: missing {file}:{line}: {wanted}")),
                }
            }
        }
        wrong.extend(found.iter().map(|warning| format!("{name}: unwanted {warning}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    count
}

#[test]
fn each_mistake_is_named_at_its_line_with_its_fix() {
    assert!(run(include_str!("mistaken.txt")) > 50);
}

#[test]
fn a_right_policy_gets_no_warning() {
    assert_eq!(run(include_str!("right.txt")), 0);
}

#[test]
fn calls_that_branch_without_end_do_not_hide_a_later_mistake() {
    let mut text = format!("{HEADER}f0(x) := x\n");
    for level in 1..60 {
        writeln!(text, "f{level}(x) := y if {{ f{0}(x); y := f{0}(x) }}", level - 1).unwrap();
    }
    text.push_str("allow if f59(http)\nallow if http.method == \"get\"\n");
    let found = warnings(&[("policy.rego".into(), text)]);
    assert_eq!(found.iter().map(|warning| warning.place.line).collect::<Vec<_>>(), [63]);
}

#[test]
fn the_decision_may_be_a_package_or_a_rule_that_only_answers_queries() {
    let lines = |text: &str, decision: &[&str]| {
        let files = Files::from_memory([("policy.rego".into(), text.into())]).unwrap();
        let decision: Vec<String> = decision.iter().map(ToString::to_string).collect();
        let policy = files.compile(&CompileOptions::default()).unwrap();
        let warnings = Linter::new(envoy_contract(), Some(&decision)).warnings(&policy, &|_| false);
        warnings.iter().map(|warning| warning.place.line).collect::<Vec<_>>()
    };
    let package = "package p\nallowed := metadata == 1\nmetadata := count(input.parsed_path)\nstatus_code := 401";
    assert_eq!(lines(package, &["p"]), [4]);
    let queried = "package p\nallow if data.users[input.user]";
    assert_eq!(lines(queried, &["p", "allow"]), [0; 0]);
    assert_eq!(lines(&format!("{queried}\nallow if input.parsed_path == []"), &["p", "allow"]), [2, 2]);
}

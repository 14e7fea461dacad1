use std::path::Path;

use super::*;
use crate::gatekeeper::verify;

fn run(path: &Path) -> (bool, String) {
    let mut out = Vec::new();
    let passed = verify(&[path.into()], &mut out).unwrap();
    (passed, String::from_utf8(out).unwrap())
}

/// The template finds one violation, and another for each pod of the inventory.
fn run_test(mut test: Json) -> (bool, String) {
    let rules = format!("{ALWAYS}\nviolation[{{\"msg\": name}}] {{ data.inventory.namespace[_].v1.Pod[name] }}");
    test["template"] = "policy.yaml".into();
    test.as_object_mut().unwrap().entry("constraint").or_insert("policy.yaml".into());
    let folder = tempfile::tempdir().unwrap();
    for (name, documents) in [
        ("policy.yaml", vec![template("A", &rules), constraint("A", json!({"enforcementAction": "dryrun"}))]),
        ("invalid.yaml", vec![constraint("A", json!({"match": 1}))]),
        ("pod.yaml", vec![pod()]),
        ("suite.yaml", vec![json!({"apiVersion": "test.gatekeeper.sh/v1alpha1", "kind": "Suite", "tests": [test]})]),
    ] {
        std::fs::write(folder.path().join(name), yaml(&documents)).unwrap();
    }
    run(&folder.path().join("..."))
}

#[test]
fn the_shipped_suite_passes() {
    let (passed, output) = run(Path::new("../../config/gatekeeper/suite.yaml"));
    assert!(passed && output.ends_with("\n5 passed, 0 failed\n"), "{output}");
}

#[test]
fn assertions_count_the_violations_that_match() {
    for (assertions, holds) in [
        (json!([{}]), true),
        (json!([{"violations": "yes"}, {"violations": 2}, {"violations": 1, "message": "^web-"}]), true),
        (json!([{"violations": "no", "message": "other"}]), true),
        (json!([{"violations": "no"}]), false),
        (json!([{"violations": 2}, {"violations": 1}]), false),
        (json!([{"message": "other"}]), false),
        (json!([{"message": "("}]), false),
        (json!([{"violation": 0}]), false),
        (json!([]), false),
    ] {
        let case = json!({"object": "pod.yaml", "inventory": ["pod.yaml"], "assertions": assertions});
        let (passed, output) = run_test(json!({"cases": [case]}));
        let last = if holds { "1 passed, 0 failed" } else { "0 passed, 1 failed" };
        assert_eq!((passed, output.lines().last()), (holds, Some(last)), "{assertions}: {output}");
    }
}

#[test]
fn a_case_has_only_its_own_inventory_and_a_broken_one_stops_no_other() {
    let (passed, output) = run_test(json!({"cases": [
        {"object": "pod.yaml", "inventory": ["pod.yaml"], "assertions": [{"violations": 2}]},
        {"object": "gone.yaml", "assertions": [{}]},
        {"object": "gone.yaml", "skip": true},
        {"object": "pod.yaml", "assertions": [{"violations": 1}]},
    ]}));
    assert!(!passed && output.contains("gone.yaml") && output.ends_with("\n2 passed, 1 failed\n"), "{output}");
}

#[test]
fn a_test_can_expect_an_invalid_constraint() {
    assert!(run_test(json!({"constraint": "invalid.yaml", "invalid": true})).0);
    assert!(!run_test(json!({"constraint": "invalid.yaml"})).0);
    assert!(!run_test(json!({"invalid": true})).0);
}

#[test]
fn a_path_without_a_suite_fails() {
    assert!(!run(Path::new("../../config/gatekeeper/cases")).0);
    assert!(!run(Path::new("../../config/gatekeeper/gone.yaml")).0);
}

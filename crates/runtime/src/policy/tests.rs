use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use regogate_rego::value::json;
use regogate_rego::{Call, CompileOptions, Policy, Value};

use super::*;
use crate::bundle::tests::pack;
use crate::config::test_gate::TestGate;

const PASSING: &str = "package p\nallow if input.a == 1\ntest_a if allow with input as {\"a\": 1}\n";

fn admit(rego: &str, gate: Gate) -> anyhow::Result<Policy> {
    let policy = Files::from_memory([("p.rego".into(), rego.into())])?.compile(&CompileOptions::default())?;
    gate.refuse(gate.run(&policy))?;
    Ok(policy)
}

fn refusal(rules: &str, gate: Gate) -> String {
    admit(&format!("package p\n{rules}"), gate).map(drop).unwrap_err().to_string()
}

pub(super) fn document(policy: &Policy, path: &[&str]) -> String {
    let value = policy.document(path).evaluate_here(&Value::Undefined, &Arc::default(), Call::default());
    json::to_string(&value.unwrap().unwrap_or(Value::Null))
}

pub(super) fn paths(paths: &[&Path]) -> PolicyPaths {
    PolicyPaths { paths: paths.iter().map(|path| path.display().to_string()).collect(), ..PolicyPaths::default() }
}

fn start(folder: &Path, loading: LoadOptions) -> Result<LivePolicy<()>, PolicyError> {
    LivePolicy::start_with(
        PolicySources { paths: paths(&[folder]), ..PolicySources::default() },
        loading,
        |_: &Policy| Ok(()),
    )
}

pub(super) fn status_when(live: &LivePolicy<()>, is_met: impl Fn(&PolicyStatus) -> bool) -> PolicyStatus {
    let began = Instant::now();
    loop {
        match live.status() {
            status if is_met(&status) => return status,
            status => assert!(began.elapsed().as_secs() < 60, "{status:?}"),
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn the_gate_names_each_failing_test_and_its_own_switch() {
    let gate = Gate::configured(&TestGate { enabled: true, time: None }).unwrap();
    let rules =
        "test_good if true\ntest_bad if 1 == 2\ntodo_test_later if false\ntest_each[n] if { some n in [\"x\"]; false }";
    let expected = "p.rego:3: data.p.test_bad failed\np.rego:5: data.p.test_each failed in the case \"x\"\n\
        to load a policy whose tests fail, set test_gate.enabled=false";
    assert_eq!(refusal(rules, gate), expected);
    assert!(Gate::configured(&TestGate { enabled: false, time: None }).is_none());
}

#[test]
fn the_gate_lists_ten_tests_at_most() {
    let rules: String = (0..25).map(|n| format!("test_{n} if false\n")).collect();
    assert!(refusal(&rules, Gate::default()).ends_with("data.p.test_9 failed\nand 15 more tests failed"));
}

#[test]
fn tests_reach_no_network_and_no_environment() {
    let send = r#"http.send({"method": "get", "url": "http://127.0.0.1:0", "raise_error": false})"#;
    assert!(refusal(&format!("test_a if {send}"), Gate::default()).contains("reaches no network; mock it"));
    assert!(admit(&format!("package p\ntest_a if {send} with http.send as true"), Gate::default()).is_ok());
    assert!(admit("package p\ntest_a if not opa.runtime().env.PATH", Gate::default()).is_ok());
}

#[test]
fn a_test_that_does_not_end_is_stopped() {
    let rules = "test_a if { r := numbers.range(1, 2000); some a in r; some b in r; some c in r; a + b + c < 0 }";
    let error = refusal(rules, Gate { time: Duration::from_millis(50), ..Gate::default() });
    assert!(error.contains("data.p.test_a did not end"), "{error}");
}

#[test]
fn tests_do_not_widen_what_the_decision_reads() {
    let mocking =
        format!("{PASSING}test_b if {{ b := [b | b := input.b]; not allow with input as b with count as 1 }}");
    let reads = |rego: &str| admit(rego, Gate::default()).unwrap().entry(&["p", "allow"]).reads().clone();
    assert_eq!(reads(&mocking), reads("package p\nallow if input.a == 1"));
}

#[test]
fn the_status_follows_a_refused_edit_and_its_undoing() {
    let folder = tempfile::tempdir().unwrap();
    let write = |rego: &str| std::fs::write(folder.path().join("p.rego"), rego).unwrap();
    write(PASSING);
    let live = start(folder.path(), LoadOptions::default()).unwrap();
    let first = live.status();

    write(&PASSING.replace("== 1", "== 2"));
    let refused = status_when(&live, |status| status.last_error.is_some());
    assert_eq!(refused.last_error.unwrap().failing_tests, ["data.p.test_a"]);
    assert_eq!((&live.snapshot().revision, refused.reloads, refused.failed_reloads), (&first.revision, 0, 1));

    write(PASSING);
    assert_eq!(status_when(&live, |status| status.last_error.is_none()).reloads, 0);
    write(&format!("{PASSING}b := 1"));
    assert_ne!(status_when(&live, |status| status.reloads == 1).revision, first.revision);
}

#[test]
fn only_a_candidate_starts_without_loading() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("later");
    assert!(matches!(start(&folder, LoadOptions::default()), Err(PolicyError::Read(_))));
    let live = start(&folder, LoadOptions { is_candidate: true, ..LoadOptions::default() }).unwrap();
    assert!(live.status().last_error.is_some());
    std::fs::create_dir(&folder).unwrap();
    status_when(&live, |status| status.ready && status.last_error.is_none());
}

fn read_with(loose: &[(&str, &str)], bundles: &[&[(&str, &str)]]) -> Result<Policy, PolicyError> {
    let folder = tempfile::tempdir().unwrap();
    let packed = tempfile::tempdir().unwrap();
    loose.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let write = |(n, files): (usize, &&[(&str, &str)])| {
        let path = packed.path().join(format!("{n}.tar.gz"));
        std::fs::write(&path, pack(files)).unwrap();
        path.display().to_string()
    };
    paths(&[folder.path()])
        .read_with_bundles(&bundles.iter().enumerate().map(write).collect::<Vec<_>>())?
        .compile(&CompileOptions::default())
}

#[test]
fn a_bundle_replaces_what_files_hold_under_its_roots_and_nothing_else() {
    let loose = [
        ("a.rego", "package t.a.x\nv := 1"),
        ("b.rego", "package t.b\nv := 2"),
        ("d.json", r#"{"t": {"a": {"k": 3}, "c": 4}}"#),
    ];
    let bundle =
        [(".manifest", r#"{"roots": ["t/a"]}"#), ("t/a/data.yaml", "j: 5"), ("any.rego", "package t.a.y\nv := 6")];
    let policy = read_with(&loose, &[&bundle]).unwrap();
    assert_eq!(document(&policy, &["t"]), r#"{"a":{"j":5,"y":{"v":6}},"b":{"v":2},"c":4}"#);
}

#[test]
fn a_bundle_keeps_to_its_roots() {
    let manifest = (".manifest", r#"{"roots": ["a/b"]}"#);
    for (bundles, message) in [
        (&[&[manifest, ("p.rego", "package a.bc")][..]][..], "do not permit package a.bc"),
        (&[&[manifest, ("data.json", r#"{"a": {"b": 1, "c": 2}}"#)]], r#"do not permit data at "a/c""#),
        (&[&[manifest, ("a/data.json", "1")]], r#"do not permit data at "a""#),
        (&[&[manifest], &[("p.rego", "package p")]], r#"its root "" overlaps the root "a/b""#),
    ] {
        let error = read_with(&[], bundles).map(drop).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

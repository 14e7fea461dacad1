//! What a failing test holds back, and what it lets through.

use regogate_rego::Policy;
use tempfile::TempDir;

use super::tests::{document, paths, status_when};
use super::*;
use crate::bundle::tests::pack;

const RULES: &str = "package p\nallowed := data.users\n";
const NAMES_BOB: &str = "test_bob if \"bob\" in allowed\n";
const BOTH: &str = r#"{"users": ["alice", "bob"]}"#;
const ONLY_ALICE: &str = r#"{"users": ["alice"]}"#;

/// One source, which is a tarball so that its Rego and data change at the same moment.
struct Tarball(TempDir);

impl Tarball {
    fn with(files: &[(&str, &str)]) -> Self {
        let source = Self(tempfile::tempdir().unwrap());
        source.write(files);
        source
    }

    fn path(&self) -> std::path::PathBuf {
        self.0.path().join("b.tar.gz")
    }

    fn write(&self, files: &[(&str, &str)]) {
        let next = self.0.path().join("next");
        std::fs::write(&next, pack(files)).unwrap();
        std::fs::rename(next, self.path()).unwrap();
    }
}

fn start(all: &[&std::path::Path]) -> Result<LivePolicy<()>, PolicyError> {
    LivePolicy::start(PolicySources { paths: paths(all), ..PolicySources::default() }, |_: &Policy| Ok(()))
}

fn allowed(live: &LivePolicy<()>) -> String {
    document(&live.snapshot().policy, &["p", "allowed"])
}

#[test]
fn a_revocation_is_served_and_the_test_is_reported() {
    let rego = format!("{RULES}{NAMES_BOB}");
    let source = Tarball::with(&[("p.rego", &rego), ("data.json", BOTH)]);
    // As a bundle, and as loose files that are only packed.
    for path in [source.path(), source.0.path().into()] {
        source.write(&[("p.rego", &rego), ("data.json", BOTH)]);
        let live = start(&[&path]).unwrap();
        source.write(&[("p.rego", &rego), ("data.json", ONLY_ALICE)]);
        let status = status_when(&live, |status| !status.failing_tests.is_empty());
        assert_eq!(allowed(&live), r#"["alice"]"#);
        assert_eq!(status.failing_tests, ["data.p.test_bob"]);
        assert!(status.last_error.is_none());

        source.write(&[("p.rego", RULES), ("data.json", ONLY_ALICE)]);
        status_when(&live, |status| status.failing_tests.is_empty());
    }
}

#[test]
fn data_is_served_while_rego_beside_it_is_held_back() {
    let source = Tarball::with(&[("p.rego", RULES), ("data.json", BOTH)]);
    let live = start(&[&source.path()]).unwrap();
    let broken = "package p\nallowed := [\"anyone\"]\ntest_closed if not \"anyone\" in allowed\n";
    source.write(&[("p.rego", broken), ("data.json", BOTH)]);
    assert_eq!(status_when(&live, |status| status.failed_reloads == 1).reloads, 0);

    source.write(&[("p.rego", broken), ("data.json", ONLY_ALICE)]);
    let status = status_when(&live, |status| status.failed_reloads == 2);
    assert_eq!(allowed(&live), r#"["alice"]"#);
    assert_eq!(status.last_error.unwrap().failing_tests, ["data.p.test_closed"]);
}

#[test]
fn held_rego_keeps_the_data_that_the_edit_moved_away_from_it() {
    let old = "package p\nallowed := {user | some user in data.users; not data.blocked[user]}\n";
    let source =
        Tarball::with(&[("p.rego", old), ("data.json", r#"{"users": ["a", "b", "c"], "blocked": {"b": true}}"#)]);
    let live = start(&[&source.path()]).unwrap();
    let new = format!("{}test_broken if false\n", old.replace("data.blocked", "data.lists.blocked"));
    source.write(&[("p.rego", &new), ("data.json", r#"{"users": ["a", "b"], "lists": {"blocked": {"b": true}}}"#)]);
    status_when(&live, |status| status.failed_reloads == 1);
    assert_eq!(allowed(&live), r#"["a"]"#);
}

#[test]
fn held_rego_keeps_reshaped_data_and_nothing_that_was_removed() {
    let rules = "package p\nallowed contains user if { some user in data.users; not user in data.blocked }\n";
    let admins = "allowed contains user if some user in data.admins\n";
    let old_data = r#"{"users": ["a", "b", "c"], "blocked": ["b"], "admins": ["root"]}"#;
    for new_data in [
        r#"{"users": ["a", "b"], "blocked": ["b"]}"#,
        r#"{"users": ["a", "b"], "blocked": {"b": true}}"#,
        r#"{"users": ["a", "b"], "blocked": [{"name": "b"}], "admins": null}"#,
    ] {
        let source = Tarball::with(&[("p.rego", &format!("{rules}{admins}")), ("data.json", old_data)]);
        let live = start(&[&source.path()]).unwrap();
        source.write(&[("p.rego", &format!("{rules}test_broken if false\n")), ("data.json", new_data)]);
        status_when(&live, |status| status.failed_reloads == 1);
        assert_eq!(allowed(&live), r#"["a"]"#, "{new_data}");
    }
}

#[test]
fn a_test_holds_back_nothing_of_another_source() {
    let manifest = (".manifest", r#"{"roots": ["p"]}"#);
    let rules = Tarball::with(&[manifest, ("p.rego", "package p\nallowed := [\"bob\"]\n")]);
    let tests = Tarball::with(&[("t.rego", "package t\ntest_bob if \"bob\" in data.p.allowed\n")]);
    let all = [rules.path(), tests.0.path().into()];
    let live = start(&[&all[0], &all[1]]).unwrap();
    rules.write(&[manifest, ("p.rego", "package p\nallowed := [\"alice\"]\n")]);
    status_when(&live, |status| status.failing_tests == ["data.t.test_bob"]);
    assert_eq!(allowed(&live), r#"["alice"]"#);
    assert_eq!(allowed(&start(&[&all[0], &all[1]]).unwrap()), r#"["alice"]"#);
}

#[test]
fn only_a_failing_test_that_reads_no_data_stops_the_start() {
    let start_with = |test: &str| {
        let rego = format!("{RULES}roles[name] := 1 if some name in [\"a\"]\n{test}");
        let source = Tarball::with(&[("p.rego", &rego), ("data.json", ONLY_ALICE)]);
        start(&[&source.path()]).map(|live| live.status().failing_tests).map_err(|error| error.to_string())
    };
    assert_eq!(start_with(NAMES_BOB).unwrap(), ["data.p.test_bob"]);
    assert!(start_with("test_roles if roles.b\n").unwrap_err().contains("data.p.test_roles failed"));
}

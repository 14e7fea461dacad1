//! Plain `import future.keywords` draws a warning on each line whose meaning it changes, and on no other.

use super::generate::{self, DATA};
use super::{answer, compile, parse, setting};
use crate::CompileOptions;

const PLAIN: &str = "import future.keywords";
const OLD_KEYWORDS: &str = "import future.keywords.every import future.keywords.if import future.keywords.contains";

const RULES: &str = r#"
default level := 0
level := input.level
maybe := input.maybe
names contains name if some name in input.names
f(x) if x
"#;

fn warnings(imports: &str, body: &str) -> usize {
    let text = format!("package t\n{imports}\n{RULES}\np if {{\n{body}\n}}");
    compile(&text, "{}", &CompileOptions::default()).unwrap().warnings().len()
}

#[test]
fn a_not_whose_operand_can_be_undefined_is_named() {
    for body in [
        r#"not startswith(input.path, "/admin")"#,
        "not f(maybe)",
        "not input.roles[input.user]",
        "not input.n > 3",
        r#"not "admin" in input.roles"#,
        "not count(names) == input.n; not f(input.a)",
        "not [input.a] == input.b",
        "not {input.a}",
        "[x | some x in input.xs; not f(x.y)]",
        "every x in input.xs { not f(x.y) }",
        "input.a; not f(input.a) with input as {}",
    ] {
        assert_eq!(warnings(PLAIN, body), 1, "{body}");
        for imports in ["", "import rego.v2", "import future.keywords\nimport future.keywords.not"] {
            assert_eq!(warnings(imports, body), 0, "{imports}: {body}");
        }
    }
}

#[test]
fn a_not_that_means_what_it_did_is_not_named() {
    for body in [
        "not input.a",
        "not maybe",
        r#"not input.role == "guest""#,
        "not input.a == input.b",
        "x := input.a; not f(x); not input.roles[x]",
        "not f(level)",
        "not f(input)",
        r#"not "a" in names"#,
        "not f([x | some x in input.xs])",
        r#"input.a.b == 1; not f(input.a)"#,
        "not { input.a; f(input.b) }",
        "not f(input.a) or input.b",
    ] {
        assert_eq!(warnings(PLAIN, body), 0, "{body}");
    }
}

#[test]
fn a_policy_with_no_warning_keeps_its_answers() {
    let mut compared = 0;
    for seed in 0..setting("REGO_POLICIES", 400) {
        let policy = generate::policy(seed);
        let with_header = |header| {
            let text = generate::Generated { header, ..policy.clone() }.text();
            compile(&text, DATA, &CompileOptions::default())
        };
        if !policy.text().contains("not ") {
            continue;
        }
        let Ok(old) = with_header(OLD_KEYWORDS) else { continue };
        let Some(new) = with_header(PLAIN).ok().filter(|new| new.warnings().is_empty()) else { continue };
        let mut rng = fastrand::Rng::with_seed(seed);
        for input in (0..10).map(|_| parse(&generate::input(&mut rng).to_string())) {
            let [old, new] = [&old, &new].map(|compiled| answer(&compiled.document(&policy.path), &input));
            // OPA's index passes over more bodies under the old `not`, and with them their conflicts.
            assert!(old == new || new == "eval_conflict_error", "{old} became {new}:\n{}", policy.text());
        }
        compared += 1;
    }
    assert!(compared > 10, "{compared}");
}

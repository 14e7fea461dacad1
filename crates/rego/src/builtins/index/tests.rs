use fastrand::Rng;

use super::{PatternIndex, PatternKind};
use crate::builtins::pattern::tests::{context, random_regex, random_text};
use crate::builtins::{TABLES, bind};
use crate::value::Value;
use crate::value::bytes::from_bytes;

fn candidates(kind: PatternKind, patterns: &[Value], subjects: &[Value]) -> Vec<Vec<u32>> {
    let index = PatternIndex::new(kind, patterns.iter().cloned().zip(0..));
    let find = |subject| {
        let mut found = Vec::new();
        index.candidates(subject, &mut found);
        found.sort_unstable();
        found
    };
    subjects.iter().map(find).collect()
}

fn pieces(random: &mut Rng, pieces: &[&str]) -> String {
    (0..random.usize(..5)).map(|_| *random.choice(pieces).unwrap()).collect()
}

fn random_address(random: &mut Rng) -> String {
    let start = random.choice(["10.0.", "10.1.", "::ffff:10.0.", "::10.0.", "2001:db8::10.0."]).unwrap();
    let length = random.choice(["", "", "/0", "/8", "/16", "/24", "/31", "/32", "/90", "/96", "/112", "/128"]).unwrap();
    format!("{start}{}.{}{length}", random.u8(..2), random.u8(..3))
}

/// Also holds the builtins that are bound to a constant against the plain ones.
#[test]
fn no_pattern_that_matches_is_left_out() {
    let context = context();
    let mut random = Rng::with_seed(2);
    let long = "é".repeat(70);
    let globs = ["a", "ab", "K", "/", "é", "*", "**", "?", "[a-k]", "[!a]", "{a,b/}", "{,s}", r"\a", "[", "{"];
    let words = ["a", "b", "K", "\u{212A}", "/", "é", &long];
    for (kind, name) in [
        (PatternKind::Regex, "regex.match"),
        (PatternKind::Glob, "glob.match"),
        (PatternKind::Cidr, "net.cidr_contains"),
        (PatternKind::Prefix, "startswith"),
        (PatternKind::Suffix, "endswith"),
        (PatternKind::Substring, "contains"),
    ] {
        let odd = [Value::Null, 1.into(), "(".into(), from_bytes(b"a\xC3"), from_bytes(b"\xA9"), "\u{FFFD}".into()];
        let mut patterns = odd.to_vec();
        let mut subjects = odd.to_vec();
        for _ in 0..120 {
            let (pattern, subject) = match kind {
                PatternKind::Regex => (random_regex(&mut random, 1), random_text(&mut random)),
                PatternKind::Glob => (pieces(&mut random, &globs), random_text(&mut random)),
                PatternKind::Cidr => (random_address(&mut random), random_address(&mut random)),
                _ => (pieces(&mut random, &words), pieces(&mut random, &words)),
            };
            patterns.push(pattern.into());
            subjects.push(subject.into());
        }
        let (_, builtin) = TABLES.iter().copied().flatten().find(|(known, _)| *known == name).unwrap();
        let found = candidates(kind, &patterns, &subjects);
        assert!(found.iter().all(|found| found.is_sorted_by(|left, right| left < right)), "{kind:?}");
        assert!(found.iter().any(|found| found.len() < patterns.len()), "{kind:?}");
        for (pattern, position) in patterns.iter().zip(0..) {
            let delimiters = random.choice([Value::Null, vec!["/".into()].into(), vec!["é".into()].into()]).unwrap();
            let bound = bind(name, &[Some(pattern), Some(&delimiters).filter(|_| kind == PatternKind::Glob), None]);
            for (subject, found) in subjects.iter().zip(&found) {
                let args = match kind {
                    PatternKind::Regex | PatternKind::Cidr => vec![pattern.clone(), subject.clone()],
                    PatternKind::Glob => vec![pattern.clone(), delimiters.clone(), subject.clone()],
                    _ => vec![subject.clone(), pattern.clone()],
                };
                let answer = builtin(&context, &args).ok();
                assert!(answer == Some(false.into()) || found.contains(&position), "{name}{args:?}");
                assert!(bound.as_ref().is_none_or(|bound| bound(&context, &args).ok() == answer), "{name}{args:?}");
            }
        }
    }
}

#[test]
fn routes_are_told_apart_by_what_they_do_not_share() {
    let routes = (0..500).map(|n| Value::from(format!("(?i)^/api/v1/organizations/[^/]+/r{n}/(get|put)$")));
    let subjects = ["/api/v1/organizations/x/R77/get".into()];
    assert_eq!(candidates(PatternKind::Regex, &routes.collect::<Vec<_>>(), &subjects), [[77]]);
}

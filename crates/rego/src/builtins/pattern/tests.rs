//! The two matchers against each other and against the regex crate. The end-to-end tests compare them with OPA.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::{Matches, Pattern, PatternError, Syntax};
use crate::builtins::context::{BlockingScheduler, Environment, Observed};
use crate::builtins::{BuiltinError, Context};

pub fn context() -> Context {
    Context::new(|| 0, Arc::default(), None)
}

/// One that means the same to Go and to the regex crate. It repeats nothing that can be empty.
pub fn random_regex(random: &mut Rng, depth: usize) -> String {
    let atoms = ["a", "b", "ab", "K", "s", "/", "é", "É", ".", "[^/]", "[a-k]", "[^a]", r"\pL", "(?s:.)", "\n"];
    let repeats = ["", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,3}", "{0,2}?", "{2,}"];
    let mut pattern = String::from(random.choice(["", "", "", "(?i)", "(?m)"]).unwrap());
    for _ in 0..random.usize(1..4) {
        let atom = random.choice(atoms).unwrap();
        pattern += &match random.u8(..10) {
            0 => random.choice(["^", "$"]).unwrap().to_owned(),
            1 | 2 if depth > 0 => {
                let count = random.choice([1, 2, 3, 12]).unwrap();
                let choices = (0..count).map(|_| {
                    let rest = random_regex(random, if count > 3 { 0 } else { depth - 1 });
                    format!("{}(?:{rest})", random.choice(atoms).unwrap())
                });
                let choices = choices.collect::<Vec<_>>().join("|");
                format!("({choices}){}", random.choice(repeats).unwrap())
            }
            _ => format!("{atom}{}", random.choice(repeats).unwrap()),
        };
    }
    pattern
}

pub fn random_text(random: &mut Rng) -> String {
    let letters = ["a", "a", "b", "ab", "A", "k", "K", "\u{212A}", "s", "ſ", "/", "é", "É", "\n", "😀"];
    let length = if random.u8(..10) == 0 { 150 } else { random.usize(..9) };
    (0..length).map(|_| random.choice(letters).unwrap()).collect()
}

fn all(mut matches: Matches, groups: usize) -> Vec<Vec<Option<Range<usize>>>> {
    let mut found = Vec::new();
    while matches.advance().unwrap().is_some() {
        found.push((0..=groups).map(|number| matches.group(number)).collect());
    }
    found
}

fn regex(source: &str) -> Pattern {
    Pattern::compile(&Syntax::Regex, source).unwrap()
}

#[test]
fn both_matchers_find_what_the_regex_crate_finds() {
    let context = context();
    let mut random = Rng::with_seed(1);
    for round in 0..300 {
        // Its automata for all letters take long to build.
        let source = random_regex(&mut random, 2).replace(r"\pL", "[a-zà-ÿ]");
        let pattern = regex(&source);
        let reference = regex::Regex::new(&source).unwrap();
        for turn in 0..12 {
            let text = random_text(&mut random);
            let places = |found: regex::Captures| found.iter().map(|group| Some(group?.range())).collect::<Vec<_>>();
            let expected: Vec<_> = reference.captures_iter(&text).map(places).collect();
            let matches = || pattern.matches(&context, &text, true);
            assert_eq!(all(matches(), pattern.groups.len()), expected, "{source:?} in {text:?}");
            assert_eq!(pattern.is_match(&context, &text).unwrap(), !expected.is_empty(), "{source:?} in {text:?}");
            if turn == round % 12 {
                assert_eq!(all(matches().by_automaton(), pattern.groups.len()), expected, "{source:?} in {text:?}");
            }
        }
    }
}

#[test]
fn no_match_starts_inside_a_character() {
    let context = context();
    let pattern = regex(r"\B");
    assert!(all(pattern.matches(&context, "aéb", false), 0).is_empty());
    assert!(all(pattern.matches(&context, "aéb", false).by_automaton(), 0).is_empty());
}

#[test]
fn counts_and_case_do_not_make_a_pattern_large() {
    for source in [
        "^/[^/]{1,255}/[^/]{1,255}/svc99(/.*)?$",
        "(?i)^/svc999/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/[^/]{1,64}$",
        r"(?i)Mozilla.{0,200}?Crawler[ /](\d+)\.(\d+)",
    ] {
        assert!(regex(source).bytes() < 1500, "{source}: {}", regex(source).bytes());
    }
}

#[test]
fn a_search_that_is_too_long_for_the_backtracker_gets_its_answer() {
    let context = context();
    let text = format!("é{}c", "ab".repeat(20_000));
    let found = all(regex("(a|b)*(c)").matches(&context, &text, true), 2);
    assert_eq!(found, [[Some(2..40_003), Some(40_001..40_002), Some(40_002..40_003)]]);
    assert!(!regex("(a|ab|b)*d").is_match(&context, &text).unwrap());
    assert!(regex("[^/]{1,255}c$").is_match(&context, &text).unwrap());
}

#[test]
fn a_long_search_stops_at_the_deadline() {
    let scheduler = BlockingScheduler::new(&Environment::default(), Some(Instant::now()));
    let context = Context::scheduled(|| 0, Arc::default(), Observed::default(), Rc::new(scheduler));
    let stopped = regex("[^/]{1,255}[cd]").is_match(&context, &"ab".repeat(1 << 20));
    assert!(matches!(stopped, Err(BuiltinError::Halt(_))));
}

#[test]
fn a_posix_class_that_never_ends_is_plain_characters() {
    let pattern = regex(&format!("^[[:digit:]][{}a]$", "[:".repeat(100_000)));
    assert!(pattern.is_match(&context(), "1:").unwrap());
    assert!(!pattern.is_match(&context(), "1b").unwrap());
}

#[test]
fn the_parts_of_a_template_share_the_limit_on_unicode_classes() {
    // The last part is not valid, so the error tells whether it was reached.
    let template = format!("{}<(>", r"<\p{Yi}>".repeat(1001));
    let compiled = Pattern::compile(&Syntax::Template { open: b'<', close: b'>' }, &template);
    assert_eq!(compiled.err(), Some(PatternError::TooLarge));
}

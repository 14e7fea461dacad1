//! Regular expressions and globs. The input is a pattern, a text and a replacement, with NULs between them.

#![no_main]

use libfuzzer_sys::fuzz_target;
use regogate_fuzz::builtins::call;
use regogate_fuzz::parts::split;
use regogate_rego::Value;
use regogate_rego::builtins::BuiltinError;
use regogate_rego::value::bytes::from_bytes;

/// Enough for the backtracker to hand a search over to the automaton.
const LONG_TEXT: usize = 8 << 10;

fuzz_target!(|input: &[u8]| {
    let [pattern, text, replacement] = split(input);
    let is_long = replacement == b"long" && !text.is_empty();
    let text = text.repeat(if is_long { LONG_TEXT.div_ceil(text.len()) } else { 1 });
    let matches = check_regex(from_bytes(pattern), from_bytes(&text), from_bytes(replacement));
    if let Some(matches) = matches
        && let Some(expected) = reference_match(pattern, &text)
    {
        assert_eq!(matches, expected.into(), "the regex crate gives another answer");
    }
    check_glob(pattern, &from_bytes(&text));
});

fn check_regex(pattern: Value, text: Value, replacement: Value) -> Option<Value> {
    let pair = [pattern.clone(), text.clone()];
    _ = call("regex.globs_match", &pair);
    _ = call("regex.template_match", &[pattern.clone(), text.clone(), "<".into(), ">".into()]);
    let matches = match call("regex.match", &pair) {
        Err(BuiltinError::Halt(_)) => return None,
        matches => matches.ok(),
    };
    assert_eq!(call("regex.is_valid", &pair[..1]).unwrap(), matches.is_some().into());
    let matches = matches?;
    if let Ok(found) = call("regex.find_all_string_submatch_n", &[pattern.clone(), text.clone(), 3.into()]) {
        assert_eq!(matches, (found != Value::new_array()).into(), "matching and finding disagree");
    }
    _ = call("regex.split", &pair);
    _ = call("regex.replace", &[text, pattern, replacement]);
    Some(matches)
}

/// `None` unless the pattern surely means the same to Go and to the regex crate.
fn reference_match(pattern: &[u8], text: &[u8]) -> Option<bool> {
    let pattern = str::from_utf8(pattern).ok().filter(|pattern| pattern.is_ascii())?;
    let without_flags =
        ["(?:", "(?i)", "(?m)", "(?s)"].iter().fold(pattern.to_owned(), |rest, flag| rest.replace(flag, ""));
    let has_nested_class = pattern.split(']').any(|part| part.matches('[').count() > 1);
    let differs =
        ["\\", "(?", "&&", "--", "~~", "[]", "[^]", "{0", ",0"].iter().any(|text| without_flags.contains(text));
    if differs || has_nested_class || pattern.contains(char::is_whitespace) {
        return None;
    }
    let reference = regex::RegexBuilder::new(pattern).size_limit(64 << 10).build().ok()?;
    Some(reference.is_match(str::from_utf8(text).ok()?))
}

/// A simple glob is matched as it stands, and one with braces is compiled.
fn check_glob(pattern: &[u8], text: &Value) {
    for delimiters in [Value::Null, vec!["/".into(), ".".into()].into(), vec!["é".into()].into()] {
        let matches = |pattern: &[u8]| call("glob.match", &[from_bytes(pattern), delimiters.clone(), text.clone()]);
        if let (Ok(direct), Ok(compiled)) = (matches(pattern), matches(&[b"{}", pattern].concat())) {
            assert_eq!(direct, compiled, "the two glob matchers disagree");
        }
    }
}

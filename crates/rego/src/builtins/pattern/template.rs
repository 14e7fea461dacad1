//! The syntax of `regex.template_match`: literal text, but for regular expressions between two delimiters.

use super::error::PatternError;
use super::re2;
use super::tree::Tree;

pub fn parse(template: &str, open: u8, close: u8) -> Result<Tree, PatternError> {
    let mut source = String::from("^");
    let mut inner = String::new();
    let mut unicode_classes = 0;
    let mut depth = 0usize;
    for letter in template.chars() {
        let outside_before = depth == 0;
        if letter == char::from(open) {
            depth += 1;
        } else if letter == char::from(close) {
            depth = depth.checked_sub(1).ok_or(PatternError::Invalid)?;
        }
        match (outside_before, depth == 0) {
            (true, true) if letter.is_ascii_punctuation() && letter != '_' => source.extend(['\\', letter]),
            (true, true) => source.push(letter),
            (true, false) => inner.clear(),
            (false, false) => inner.push(letter),
            (false, true) => {
                re2::parse_part(&format!("^{inner}$"), &mut unicode_classes)?;
                source.extend(["(", &inner, ")"]);
            }
        }
    }
    if depth > 0 { Err(PatternError::Invalid) } else { re2::parse(&(source + "$")) }
}

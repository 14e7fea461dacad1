//! Go's view of characters. Its tables are Unicode 15's, and its case mappings are one character to one.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicodeRange, HirKind};

static KNOWN: LazyLock<Vec<ClassUnicodeRange>> = LazyLock::new(|| ranges(r"\p{Age=15.0}"));
static PRINTABLE: LazyLock<Vec<ClassUnicodeRange>> = LazyLock::new(|| ranges(r"[\pL\pM\pN\pP\pS&&\p{Age=15.0}]"));

fn ranges(class: &str) -> Vec<ClassUnicodeRange> {
    match regex_syntax::parse(class).map(|parsed| parsed.into_kind()) {
        Ok(HirKind::Class(Class::Unicode(class))) => class.ranges().to_vec(),
        _ => Vec::new(),
    }
}

fn within(ranges: &[ClassUnicodeRange], letter: char) -> bool {
    ranges.get(ranges.partition_point(|range| range.end() < letter)).is_some_and(|range| range.start() <= letter)
}

pub fn is_printable(letter: char) -> bool {
    if letter.is_ascii() { !letter.is_ascii_control() } else { within(&PRINTABLE, letter) }
}

pub fn lower(letter: char) -> char {
    if_known(letter, letter.to_lowercase().next().unwrap_or(letter))
}

pub fn upper(letter: char) -> char {
    let shifted = |by| char::from_u32(u32::from(letter) + by).unwrap_or(letter);
    let mut capitals = letter.to_uppercase();
    match (letter, capitals.next(), capitals.next()) {
        (_, Some(capital), None) => if_known(letter, capital),
        // Greek with iota below has a one-letter capital as well as the two-letter one.
        ('\u{1F80}'..='\u{1F87}' | '\u{1F90}'..='\u{1F97}' | '\u{1FA0}'..='\u{1FA7}', ..) => shifted(8),
        ('\u{1FB3}' | '\u{1FC3}' | '\u{1FF3}', ..) => shifted(9),
        _ => letter,
    }
}

fn if_known(letter: char, mapped: char) -> char {
    if letter == mapped || letter.is_ascii() || within(&KNOWN, letter) && within(&KNOWN, mapped) {
        mapped
    } else {
        letter
    }
}

//! The character classes that Go knows by name.

use super::char_set::CharSet;

/// The scripts of Unicode 15 that Go finds: those whose name is one word.
const SCRIPTS: &str = "\
    adlam ahom arabic armenian avestan balinese bamum batak bengali bhaiksuki bopomofo brahmi braille buginese \
    buhid carian chakma cham cherokee chorasmian common coptic cuneiform cypriot cyrillic deseret devanagari \
    dogra duployan elbasan elymaic ethiopic georgian glagolitic gothic grantha greek gujarati gurmukhi han hangul \
    hanunoo hatran hebrew hiragana inherited javanese kaithi kannada katakana kawi kharoshthi khmer khojki \
    khudawadi lao latin lepcha limbu lisu lycian lydian mahajani makasar malayalam mandaic manichaean marchen \
    medefaidrin miao modi mongolian mro multani myanmar nabataean nandinagari newa nko nushu ogham oriya osage \
    osmanya palmyrene phoenician rejang runic samaritan saurashtra sharada shavian siddham sinhala sogdian \
    soyombo sundanese syriac tagalog tagbanwa takri tamil tangsa tangut telugu thaana thai tibetan tifinagh \
    tirhuta toto ugaritic vai vithkuqi wancho yezidi yi";

/// From the first and last character of each range.
fn of_ranges(ends: &[u8]) -> CharSet {
    CharSet::of(ends.as_chunks().0.iter().map(|[low, high]| (u32::from(*low), u32::from(*high))))
}

/// `\d`, `\s` or `\w`, by its letter.
pub fn perl(letter: u8) -> Option<CharSet> {
    match letter {
        b'd' => posix("digit"),
        b's' => Some(of_ranges(b"\t\n\x0C\r  ")),
        b'w' => posix("word"),
        _ => None,
    }
}

pub fn posix(name: &str) -> Option<CharSet> {
    Some(of_ranges(match name {
        "alnum" => b"09AZaz",
        "alpha" => b"AZaz",
        "ascii" => b"\0\x7F",
        "blank" => b"\t\t  ",
        "cntrl" => b"\0\x1F\x7F\x7F",
        "digit" => b"09",
        "graph" => b"!~",
        "lower" => b"az",
        "print" => b" ~",
        "punct" => b"!/:@[`{~",
        "space" => b"\t\r  ",
        "upper" => b"AZ",
        "word" => b"09AZ__az",
        "xdigit" => b"09AFaf",
        _ => return None,
    }))
}

/// Letter case, spaces, hyphens and underscores in the name do not count.
pub fn unicode(name: &str) -> Option<CharSet> {
    let name = name.replace([' ', '-', '_'], "").to_ascii_lowercase();
    if !name.bytes().all(|byte| byte.is_ascii_lowercase()) || name.starts_with("is") {
        return None;
    }
    match name.as_str() {
        "cs" | "surrogate" => Some(CharSet::default()),
        _ if SCRIPTS.split(' ').any(|script| script == name) => CharSet::parse(&format!(r"\p{{sc={name}}}")),
        _ => CharSet::parse(&format!(r"\p{{gc={name}}}")),
    }
}

//! The character classes that Go knows by name, in the regex crate's syntax.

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

const POSIX: &str = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";

pub const NOTHING: &str = r"[^\x00-\x{10FFFF}]";

pub const PERL: [(&str, &str); 6] = [
    (r"\d", "[0-9]"),
    (r"\D", "[^0-9]"),
    (r"\s", r"[\t\n\f\r ]"),
    (r"\S", r"[^\t\n\f\r ]"),
    (r"\w", "[0-9A-Za-z_]"),
    (r"\W", "[^0-9A-Za-z_]"),
];

pub fn posix(name: &str) -> Option<String> {
    let bare = name.strip_prefix('^').unwrap_or(name);
    let negation = if bare.len() < name.len() { "^" } else { "" };
    POSIX.split(' ').any(|known| known == bare).then(|| format!("[{negation}[:{bare}:]]"))
}

/// Letter case, spaces, hyphens and underscores in the name do not count.
pub fn unicode(name: &str) -> Option<String> {
    let name = name.replace([' ', '-', '_'], "").to_ascii_lowercase();
    if !name.bytes().all(|byte| byte.is_ascii_lowercase()) || name.starts_with("is") {
        return None;
    }
    let class = match name.as_str() {
        "cs" | "surrogate" => NOTHING.into(),
        _ if SCRIPTS.split(' ').any(|script| script == name) => format!(r"\p{{sc={name}}}"),
        _ => format!(r"\p{{gc={name}}}"),
    };
    regex_syntax::parse(&class).is_ok().then_some(class)
}

/// A part of a class, without the surrogates in it. `None` if it runs backwards.
pub fn range(low: u32, high: u32) -> Option<String> {
    let first = char::from_u32(low).map_or(0xE000, u32::from);
    let last = char::from_u32(high).map_or(0xD7FF, u32::from);
    (low <= high).then(|| if first <= last { format!(r"\x{{{first:X}}}-\x{{{last:X}}}") } else { NOTHING.into() })
}

//! Sets of characters. Most are about ASCII alone, and take no allocation.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

const FIRST_OTHER: u32 = 0x80;
const LAST: u32 = char::MAX as u32;

/// The only characters outside ASCII that are another case of one inside it.
pub const FOLDED_INTO_ASCII: [(u8, char); 2] = [(b'k', '\u{212A}'), (b's', '\u{17F}')];

/// One bit for each ASCII character.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ascii(pub u128);

impl Ascii {
    pub const ALL: Self = Self(u128::MAX);

    /// Nothing, for a byte that is not ASCII.
    pub fn of(byte: u8) -> Self {
        Self(1u128.checked_shl(byte.into()).unwrap_or(0))
    }

    #[inline]
    pub fn has(self, byte: u8) -> bool {
        let half = if byte < 64 { self.0 as u64 } else { (self.0 >> 64) as u64 };
        byte.is_ascii() && half >> (byte % 64) & 1 == 1
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn in_any_case(self) -> Self {
        const UPPER: u128 = ((1 << 26) - 1) << b'A';
        const TO_LOWER: u8 = b'a' - b'A';
        Self(self.0 | (self.0 & UPPER) << TO_LOWER | (self.0 >> TO_LOWER) & UPPER)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CharSet {
    pub ascii: Ascii,
    /// Ranges of the code points past ASCII. [`Self::sorted`] puts them in order and apart.
    others: Vec<(u32, u32)>,
}

impl CharSet {
    pub fn of(ranges: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|(low, high)| set.add(low, high));
        set.sorted()
    }

    /// A class in the regex crate's syntax, for its tables of Unicode.
    pub fn parse(class: &str) -> Option<Self> {
        match regex_syntax::parse(class).ok()?.into_kind() {
            HirKind::Class(Class::Unicode(class)) => Some(Self::of_class(&class)),
            HirKind::Literal(only) => {
                Some(Self::of(str::from_utf8(&only.0).ok()?.chars().map(|letter| (letter.into(), letter.into()))))
            }
            _ => Some(Self::default()),
        }
    }

    fn of_class(class: &ClassUnicode) -> Self {
        Self::of(class.iter().map(|range| (range.start().into(), range.end().into())))
    }

    /// `low` is at most `high`.
    pub fn add(&mut self, low: u32, high: u32) {
        if low < FIRST_OTHER {
            self.ascii.0 |= u128::MAX << low & u128::MAX >> (127 - high.min(127));
        }
        if high >= FIRST_OTHER {
            self.others.push((low.max(FIRST_OTHER), high));
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        self.ascii = self.ascii.or(other.ascii);
        self.others.extend(&other.others);
    }

    /// Makes the set ready for use after additions.
    pub fn sorted(mut self) -> Self {
        self.others.sort_unstable();
        self.others.dedup_by(|(low, high), (_, end)| {
            let touches = *low <= *end + 1;
            if touches {
                *end = (*end).max(*high);
            }
            touches
        });
        self
    }

    pub fn negated(&self) -> Self {
        let starts = [FIRST_OTHER].into_iter().chain(self.others.iter().map(|(_, high)| high + 1));
        let ends = self.others.iter().map(|(low, _)| low - 1).chain([LAST]);
        Self { ascii: Ascii(!self.ascii.0), others: starts.zip(ends).filter(|(low, high)| low <= high).collect() }
    }

    pub fn in_any_case(mut self) -> Self {
        /// Folding goes through a range one character at a time, so it is given only those that can have a case.
        static CASED: LazyLock<ClassUnicode> =
            LazyLock::new(|| CharSet::parse(r"[\p{Cased}\p{CWCM}]").unwrap_or_default().to_class(false));
        if !self.others.is_empty() {
            let mut cased = self.to_class(false);
            cased.intersect(&CASED);
            cased.case_fold_simple();
            self.add_all(&Self::of_class(&cased));
        }
        self.ascii = self.ascii.in_any_case();
        for (inside, outside) in FOLDED_INTO_ASCII {
            if self.ascii.has(inside) {
                self.add(outside.into(), outside.into());
            }
        }
        self.sorted()
    }

    pub fn has_other(&self, letter: char) -> bool {
        let code = u32::from(letter);
        self.others.get(self.others.partition_point(|(_, high)| *high < code)).is_some_and(|(low, _)| *low <= code)
    }

    /// How many code points it has past ASCII.
    pub fn count_others(&self) -> u32 {
        self.others.iter().map(|(low, high)| high - low + 1).sum()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(self.others.as_slice())
    }

    pub fn to_class(&self, ascii_only: bool) -> ClassUnicode {
        let ascii = (0..128).filter(|byte| self.ascii.has(*byte)).map(|byte| (char::from(byte), char::from(byte)));
        // A range may start or end among the surrogates, which no text has.
        let others = self.others.iter().filter(|_| !ascii_only).map(|(low, high)| {
            (char::from_u32(*low).unwrap_or('\u{E000}'), char::from_u32(*high).unwrap_or('\u{D7FF}'))
        });
        let ranges = ascii.chain(others).filter(|(low, high)| low <= high);
        ClassUnicode::new(ranges.map(|(low, high)| ClassUnicodeRange::new(low, high)))
    }
}

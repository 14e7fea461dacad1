//! Go's RE2 syntax, checked and rewritten for the regex crate. The two look alike but differ in what they accept,
//! and in what `\d`, `\b`, `[a&&b]`, `\<` and others mean, so nothing is passed through unread.

use std::fmt::Write;

use super::classes::{self, NOTHING};
use super::compiled::PatternError::{Invalid, TooLarge};
use super::compiled::{MAX_NESTING, MAX_PATTERN_BYTES, PatternError, Translation, push_literal};
use crate::value::bytes::strict_text;

/// Go's bound on counted repeats, nested ones multiplied.
const MAX_REPEAT: u32 = 1000;
/// Each Unicode class takes kilobytes before the bound on the automaton's size applies.
const MAX_UNICODE_CLASSES: usize = 1000;

pub fn translate(pattern: &str) -> Result<Translation, PatternError> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(TooLarge);
    }
    let pattern = strict_text(pattern).ok_or(Invalid)?;
    let mut reader = Reader { rest: &pattern, out: Translation::default(), unicode_classes: 0 };
    reader.alternatives(Flags::default(), 0)?;
    if reader.rest.is_empty() { Ok(reader.out) } else { Err(Invalid) }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    any_case: bool,
    multi_line: bool,
    dot_all: bool,
    lazy: bool,
}

/// The last thing written, to which a repeat would apply.
struct Atom {
    start: usize,
    /// How many times its innermost part is already repeated by counts.
    copies: u32,
    repeated: bool,
}

struct Reader<'a> {
    rest: &'a str,
    out: Translation,
    unicode_classes: usize,
}

impl Reader<'_> {
    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Result<char, PatternError> {
        let mut letters = self.rest.chars();
        let letter = letters.next().ok_or(Invalid)?;
        self.rest = letters.as_str();
        Ok(letter)
    }

    fn push(&mut self, source: &str) {
        self.out.source.push_str(source);
    }

    /// Reads up to a `)` or the end, and gives the most copies that counts make of anything in there.
    fn alternatives(&mut self, mut flags: Flags, depth: usize) -> Result<u32, PatternError> {
        let mut last = None::<Atom>;
        let mut most_copies = 1;
        let mut just_repeated = false;
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            let previous_repeated = std::mem::take(&mut just_repeated);
            if let Some((min, max)) = self.repeat()? {
                let atom = last.as_mut().filter(|_| !previous_repeated).ok_or(Invalid)?;
                self.apply_repeat(atom, min, max, flags)?;
                just_repeated = true;
                continue;
            }
            let start = self.out.source.len();
            let read = if self.eat("|") {
                self.push("|");
                most_copies = most_copies.max(last.take().map_or(1, |atom| atom.copies));
                None
            } else if self.eat("(") {
                self.group(&mut flags, depth)?.map(|copies| (start, copies))
            } else if self.eat(r"\Q") {
                let (text, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                self.rest = rest;
                text.chars().fold(None, |_, letter| Some((self.literal(letter.into(), flags), 1)))
            } else {
                self.single(flags)?;
                Some((start, 1))
            };
            if let Some((start, copies)) = read {
                most_copies = most_copies
                    .max(last.replace(Atom { start, copies, repeated: false }).map_or(1, |atom| atom.copies));
            }
        }
        Ok(most_copies.max(last.map_or(1, |atom| atom.copies)))
    }

    /// Takes `*`, `+`, `?` or a count. A brace that starts no well-formed count is an ordinary character.
    fn repeat(&mut self) -> Result<Option<(u32, Option<u32>)>, PatternError> {
        for (sign, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(sign) {
                return Ok(Some(bounds));
            }
        }
        let count = |digits: &str| {
            let plain =
                digits == "0" || digits.starts_with(|first| matches!(first, '1'..='9')) && !digits.contains(',');
            plain.then(|| digits.parse().unwrap_or(u32::MAX))
        };
        let counted = self.rest.strip_prefix('{').and_then(|rest| {
            let (inside, rest) = rest.split_at(rest.find(|letter| !matches!(letter, '0'..='9' | ','))?);
            let (min, max) = inside.split_once(',').unwrap_or((inside, inside));
            Some((count(min)?, if max.is_empty() { None } else { Some(count(max)?) }, rest.strip_prefix('}')?))
        });
        let Some((min, max, rest)) = counted else { return Ok(None) };
        self.rest = rest;
        if (min..=MAX_REPEAT).contains(&max.unwrap_or(min)) { Ok(Some((min, max))) } else { Err(Invalid) }
    }

    fn apply_repeat(&mut self, atom: &mut Atom, min: u32, max: Option<u32>, flags: Flags) -> Result<(), PatternError> {
        atom.copies = if max == Some(0) { 1 } else { atom.copies * max.unwrap_or(min).max(1) };
        if atom.copies > MAX_REPEAT {
            return Err(Invalid);
        }
        // Only something empty, such as `(?i)`, lets one repeat follow another.
        if std::mem::replace(&mut atom.repeated, true) {
            self.out.source.insert_str(atom.start, "(?:");
            self.push(")");
        }
        // Under the flag `U`, a `?` makes a repeat greedy instead.
        let lazy = if self.eat("?") == flags.lazy { "" } else { "?" };
        _ = write!(self.out.source, "{{{min},{}}}{lazy}", max.map(|max| max.to_string()).unwrap_or_default());
        Ok(())
    }

    /// Reads what follows a `(`. `None` if it only set flags.
    fn group(&mut self, outer: &mut Flags, depth: usize) -> Result<Option<u32>, PatternError> {
        let mut flags = *outer;
        if self.eat("?P<") || self.eat("?<") {
            let (name, rest) = self.rest.split_once('>').ok_or(Invalid)?;
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(Invalid);
            }
            self.rest = rest;
            self.out.groups.push(name.into());
            self.push("(");
        } else if !self.eat("?") {
            self.out.groups.push(String::new());
            self.push("(");
        } else if self.flags(&mut flags)? == ':' {
            self.push("(?:");
        } else {
            *outer = flags;
            return Ok(None);
        }
        if depth == MAX_NESTING {
            return Err(TooLarge);
        }
        let copies = self.alternatives(flags, depth + 1)?;
        self.next()?;
        self.push(")");
        Ok(Some(copies))
    }

    /// Reads `i-s`, and gives the `:` or `)` after it.
    fn flags(&mut self, flags: &mut Flags) -> Result<char, PatternError> {
        let mut on = true;
        let mut previous = '?';
        loop {
            let letter = self.next()?;
            match letter {
                'i' => flags.any_case = on,
                'm' => flags.multi_line = on,
                's' => flags.dot_all = on,
                'U' => flags.lazy = on,
                '-' if on => on = false,
                ':' | ')' if previous != '-' => return Ok(letter),
                _ => return Err(Invalid),
            }
            previous = letter;
        }
    }

    /// Reads what matches one character or one place.
    fn single(&mut self, flags: Flags) -> Result<(), PatternError> {
        let fixed = [
            (".", if flags.dot_all { "(?s:.)" } else { "." }),
            ("^", if flags.multi_line { "(?m:^)" } else { "^" }),
            ("$", if flags.multi_line { "(?m:$)" } else { "$" }),
            (r"\A", "^"),
            (r"\z", "$"),
            (r"\b", r"(?-u:\b)"),
            (r"\B", r"(?-u:\B)"),
        ];
        if let Some((_, source)) = fixed.into_iter().find(|(written, _)| self.eat(written)) {
            self.push(source);
            return Ok(());
        }
        let class = if self.eat("[") { Some(self.class()?) } else { self.named_class()? };
        if let Some(class) = class {
            _ = write!(self.out.source, "(?{}:{class})", if flags.any_case { "i" } else { "" });
        } else {
            let code = self.code_point()?;
            self.literal(code, flags);
        }
        Ok(())
    }

    /// Writes a character, and gives where it starts.
    fn literal(&mut self, code: u32, flags: Flags) -> usize {
        let start = self.out.source.len();
        if flags.any_case {
            self.push("(?i:");
        }
        match char::from_u32(code) {
            Some(letter) => push_literal(&mut self.out.source, letter),
            None => self.push(NOTHING),
        }
        if flags.any_case {
            self.push(")");
        }
        start
    }

    /// Reads what follows a `[`.
    fn class(&mut self) -> Result<String, PatternError> {
        let mut class = String::from(if self.eat("^") { "[^" } else { "[" });
        loop {
            if let Some((name, rest)) = self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]")) {
                self.rest = rest;
                class += &classes::posix(name).ok_or(Invalid)?;
            } else if let Some(named) = self.named_class()? {
                class += &named;
            } else {
                let low = self.code_point()?;
                let high = if !self.rest.starts_with("-]") && self.eat("-") { self.code_point()? } else { low };
                class += &classes::range(low, high).ok_or(Invalid)?;
            }
            if self.eat("]") {
                return Ok(class + "]");
            }
        }
    }

    /// Takes `\d`, `\pL` or the like.
    fn named_class(&mut self) -> Result<Option<String>, PatternError> {
        let negated = self.rest.starts_with(r"\P");
        if self.eat(r"\p") || self.eat(r"\P") {
            self.unicode_classes += 1;
            if self.unicode_classes > MAX_UNICODE_CLASSES {
                return Err(TooLarge);
            }
            let (name, rest) = match self.rest.strip_prefix('{') {
                Some(rest) => rest.split_once('}'),
                None => self.rest.split_at_checked(1),
            }
            .ok_or(Invalid)?;
            self.rest = rest;
            let class = classes::unicode(name.strip_prefix('^').unwrap_or(name)).ok_or(Invalid)?;
            return Ok(Some(format!("[{}{class}]", if negated == name.starts_with('^') { "" } else { "^" })));
        }
        Ok(classes::PERL.into_iter().find(|(written, _)| self.eat(written)).map(|(_, class)| class.into()))
    }

    /// Reads a character, plain or escaped. It may be a surrogate, which matches nothing.
    fn code_point(&mut self) -> Result<u32, PatternError> {
        if !self.eat("\\") {
            return self.next().map(u32::from);
        }
        let octal = self.rest.bytes().take(3).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        let (radix, split) = if octal > 1 || self.rest.starts_with('0') {
            (8, self.rest.split_at_checked(octal))
        } else if self.eat("x{") {
            (16, self.rest.split_once('}'))
        } else if self.eat("x") {
            (16, self.rest.split_at_checked(2))
        } else {
            return match self.next()? {
                letter if letter.is_ascii() && !letter.is_ascii_alphanumeric() => Ok(letter.into()),
                'a' => Ok(0x07),
                't' => Ok(0x09),
                'n' => Ok(0x0A),
                'v' => Ok(0x0B),
                'f' => Ok(0x0C),
                'r' => Ok(0x0D),
                _ => Err(Invalid),
            };
        };
        let (digits, rest) = split.filter(|(digits, _)| !digits.starts_with('+')).ok_or(Invalid)?;
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok().filter(|code| *code <= char::MAX.into()).ok_or(Invalid)
    }
}

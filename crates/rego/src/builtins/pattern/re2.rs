//! Go's RE2 syntax, read into a tree. The regex crate's looks alike, but differs in what it accepts, and in what
//! `\d`, `\b`, `[a&&b]`, `\<` and others mean.

use super::char_set::CharSet;
use super::classes;
use super::error::PatternError::{Invalid, TooLarge};
use super::error::{MAX_NESTING, PatternError};
use super::tree::{Look, Node, Repeat, Sequence, Tree};

/// Go's bound on counted repeats, nested ones multiplied.
const MAX_REPEAT: u32 = 1000;
/// Each class with thousands of characters takes kilobytes, or a while to fold, before any other bound applies.
const MAX_UNICODE_CLASSES: usize = 1000;

pub fn parse(pattern: &str) -> Result<Tree, PatternError> {
    parse_part(pattern, &mut 0)
}

/// For one of several patterns that share the limit on Unicode classes. It adds its own to the count.
pub fn parse_part(pattern: &str, unicode_classes: &mut usize) -> Result<Tree, PatternError> {
    let after_posix = pattern.rsplit_once(":]").map_or(pattern, |(_, after)| after).len();
    let mut reader = Reader { rest: pattern, groups: Vec::new(), unicode_classes, stacked_repeats: 0, after_posix };
    let (root, _) = reader.alternatives(Flags::default(), 0)?;
    if reader.rest.is_empty() { Ok(Tree { root, groups: reader.groups }) } else { Err(Invalid) }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    any_case: bool,
    multi_line: bool,
    dot_all: bool,
    lazy: bool,
}

/// The last thing read, to which a repeat would apply.
struct Atom {
    /// How many times its innermost part is already repeated by counts.
    copies: u32,
    repeated: bool,
}

struct Reader<'a> {
    rest: &'a str,
    groups: Vec<Box<str>>,
    unicode_classes: &'a mut usize,
    stacked_repeats: usize,
    /// How many bytes follow the last `:]`. Looking for one there, from each `[:`, would take quadratic time.
    after_posix: usize,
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

    /// Reads up to a `)` or the end. Also gives the most copies that counts make of anything in there.
    fn alternatives(&mut self, mut flags: Flags, depth: usize) -> Result<(Node, u32), PatternError> {
        let mut earlier = Vec::new();
        let mut sequence = Sequence::default();
        let mut last = None::<Atom>;
        let mut most_copies = 1;
        let mut just_repeated = false;
        while let Some(first) = self.rest.bytes().next().filter(|first| *first != b')') {
            let previous_repeated = std::mem::take(&mut just_repeated);
            if matches!(first, b'*' | b'+' | b'?' | b'{')
                && let Some((min, max)) = self.repeat()?
            {
                let atom = last.as_mut().filter(|_| !previous_repeated).ok_or(Invalid)?;
                self.count_repeat(atom, min, max)?;
                // Under the flag `U`, a `?` makes a repeat greedy instead.
                let lazy = self.eat("?") != flags.lazy;
                sequence.repeat_last(Repeat { min, max, lazy });
                just_repeated = true;
                continue;
            }
            let copies = if self.eat("|") {
                earlier.push(std::mem::take(&mut sequence).finish());
                most_copies = most_copies.max(last.take().map_or(1, |atom| atom.copies));
                None
            } else if self.eat("(") {
                let Some((group, copies)) = self.group(&mut flags, depth)? else { continue };
                sequence.push(group);
                Some(copies)
            } else if self.eat(r"\Q") {
                let (text, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                self.rest = rest;
                text.chars().for_each(|letter| sequence.push_letter(letter.into(), flags.any_case));
                (!text.is_empty()).then_some(1)
            } else {
                match self.special(first, flags)? {
                    Some(node) => sequence.push(node),
                    None => sequence.push_letter(self.code_point()?, flags.any_case),
                }
                Some(1)
            };
            if let Some(copies) = copies {
                let previous = last.replace(Atom { copies, repeated: false });
                most_copies = most_copies.max(previous.map_or(1, |atom| atom.copies));
            }
        }
        Ok((sequence.finish_after(earlier), most_copies.max(last.map_or(1, |atom| atom.copies))))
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

    fn count_repeat(&mut self, atom: &mut Atom, min: u32, max: Option<u32>) -> Result<(), PatternError> {
        atom.copies = if max == Some(0) { 1 } else { atom.copies * max.unwrap_or(min).max(1) };
        if atom.copies > MAX_REPEAT {
            return Err(Invalid);
        }
        // Only something empty, such as `(?i)`, lets one repeat follow another. That nests without a group.
        self.stacked_repeats += usize::from(std::mem::replace(&mut atom.repeated, true));
        if self.stacked_repeats > MAX_NESTING { Err(TooLarge) } else { Ok(()) }
    }

    /// Reads what follows a `(`. `None` if it only set flags.
    fn group(&mut self, outer: &mut Flags, depth: usize) -> Result<Option<(Node, u32)>, PatternError> {
        let mut flags = *outer;
        let name = if self.eat("?P<") || self.eat("?<") {
            let (name, rest) = self.rest.split_once('>').ok_or(Invalid)?;
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(Invalid);
            }
            self.rest = rest;
            Some(name)
        } else if !self.eat("?") {
            Some("")
        } else if self.flags(&mut flags)? == ':' {
            None
        } else {
            *outer = flags;
            return Ok(None);
        };
        if depth == MAX_NESTING {
            return Err(TooLarge);
        }
        self.groups.extend(name.map(Box::from));
        let number = self.groups.len() as u32;
        let (inside, copies) = self.alternatives(flags, depth + 1)?;
        self.next()?;
        Ok(Some((if name.is_some() { Node::Group(number, inside.into()) } else { inside }, copies)))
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

    /// Reads a class or an assertion. `None` where a character stands for itself.
    fn special(&mut self, first: u8, flags: Flags) -> Result<Option<Node>, PatternError> {
        if !matches!(first, b'.' | b'^' | b'$' | b'[' | b'\\') {
            return Ok(None);
        }
        let looks = [
            ("^", if flags.multi_line { Look::LineStart } else { Look::Start }),
            ("$", if flags.multi_line { Look::LineEnd } else { Look::End }),
            (r"\A", Look::Start),
            (r"\z", Look::End),
            (r"\b", Look::WordEdge),
            (r"\B", Look::NoWordEdge),
        ];
        let set = if self.eat("[") {
            Some(self.class(flags)?)
        } else if self.eat(".") {
            let line_feed = u32::from('\n');
            Some(CharSet::of((!flags.dot_all).then_some((line_feed, line_feed))).negated())
        } else if let Some((_, look)) = looks.into_iter().find(|(written, _)| self.eat(written)) {
            return Ok(Some(Node::Look(look)));
        } else {
            self.named_class(flags)?
        };
        Ok(set.map(Node::Set))
    }

    /// Reads what follows a `[`.
    fn class(&mut self, flags: Flags) -> Result<CharSet, PatternError> {
        let negated = self.eat("^");
        let mut set = CharSet::default();
        loop {
            let posix = self.rest.strip_prefix("[:").filter(|rest| rest.len() > self.after_posix);
            if let Some((name, rest)) = posix.and_then(|rest| rest.split_once(":]")) {
                self.rest = rest;
                let named = classes::posix(name.strip_prefix('^').unwrap_or(name)).ok_or(Invalid)?;
                set.add_all(&finish(named, flags, name.starts_with('^')));
            } else if let Some(named) = self.named_class(flags)? {
                set.add_all(&named);
            } else {
                let low = self.code_point()?;
                let high = if !self.rest.starts_with("-]") && self.eat("-") { self.code_point()? } else { low };
                if low > high {
                    return Err(Invalid);
                }
                set.add(low, high);
            }
            if self.eat("]") {
                let set = set.sorted();
                if flags.any_case && set.count_others() > 1000 {
                    self.count_unicode_class()?;
                }
                return Ok(finish(set, flags, negated));
            }
        }
    }

    fn count_unicode_class(&mut self) -> Result<(), PatternError> {
        *self.unicode_classes += 1;
        if *self.unicode_classes > MAX_UNICODE_CLASSES { Err(TooLarge) } else { Ok(()) }
    }

    /// Takes `\d`, `\pL` or the like.
    fn named_class(&mut self, flags: Flags) -> Result<Option<CharSet>, PatternError> {
        let &[b'\\', letter, ..] = self.rest.as_bytes() else { return Ok(None) };
        let negated = letter.is_ascii_uppercase();
        if self.eat(r"\p") || self.eat(r"\P") {
            self.count_unicode_class()?;
            let (name, rest) = match self.rest.strip_prefix('{') {
                Some(rest) => rest.split_once('}'),
                None => self.rest.split_at_checked(1),
            }
            .ok_or(Invalid)?;
            self.rest = rest;
            let set = classes::unicode(name.strip_prefix('^').unwrap_or(name)).ok_or(Invalid)?;
            return Ok(Some(finish(set, flags, negated != name.starts_with('^'))));
        }
        let Some(set) = classes::perl(letter.to_ascii_lowercase()) else { return Ok(None) };
        self.rest = self.rest.get(2..).ok_or(Invalid)?;
        Ok(Some(finish(set, flags, negated)))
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

/// Case is folded first, so `(?i)[^a]` does not match `A`.
fn finish(set: CharSet, flags: Flags, negated: bool) -> CharSet {
    let set = if flags.any_case { set.in_any_case() } else { set };
    if negated { set.negated() } else { set }
}

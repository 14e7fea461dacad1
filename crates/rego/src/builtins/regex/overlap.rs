//! `regex.globs_match`: whether two patterns of characters, `.`, sets, `*` and `+` have a text in common.
//!
//! OPA's test is not exact: to it, `a*` and `b*` have nothing in common, and neither have `a*b` and `b*`. This gives
//! its answers, by a search that visits each pair of positions once.

use std::collections::HashSet;
use std::iter::Peekable;
use std::str::Chars;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use crate::builtins::args::{Args, undefined};
use crate::builtins::{BuiltinError, BuiltinResult, Context};
use crate::value::Value;

#[derive(PartialEq)]
enum Letters {
    One(char),
    Any,
    Set(ClassUnicode),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Repeat {
    Once,
    Star,
    Plus,
}

struct Token {
    letters: Letters,
    repeat: Repeat,
}

impl Token {
    fn meets(&self, other: &Self) -> bool {
        let ranges = |letters: &Letters| match letters {
            Letters::One(letter) => Some(ClassUnicode::new([ClassUnicodeRange::new(*letter, *letter)])),
            Letters::Set(set) => Some(set.clone()),
            Letters::Any => None,
        };
        ranges(&self.letters).zip(ranges(&other.letters)).is_none_or(|(mut common, other)| {
            common.intersect(&other);
            !common.ranges().is_empty()
        })
    }
}

pub fn globs_match(context: &Context, args: &[Value]) -> BuiltinResult {
    let read = |position| tokens(args.string(position)?).ok_or_else(|| undefined("invalid pattern"));
    let left = read(0)?;
    let right = read(1)?;
    let plain = |(left, right): &(&Token, &Token)| left.repeat == Repeat::Once && right.repeat == Repeat::Once;
    // The ends without repeats are compared directly, and all but their innermost pair is dropped.
    let head: Vec<_> = left.iter().zip(&right).take_while(plain).collect();
    let [left, right] = [&left, &right].map(|tokens| tokens.split_at(head.len().saturating_sub(1)).1);
    let tail: Vec<_> = left.iter().rev().zip(right.iter().rev()).take_while(plain).collect();
    let sides = [left, right].map(|tokens| tokens.split_at(tokens.len() - tail.len().saturating_sub(1)).0);
    Ok((head.iter().chain(&tail).all(|(left, right)| left.meets(right)) && search(context, sides)?).into())
}

/// A depth-first search. Each state holds the rest of both patterns, and whether the repeat at the start of `ours`
/// is absorbing tokens of `theirs`, as `a*` absorbs both letters of `aa`.
fn search(context: &Context, [left, right]: [&[Token]; 2]) -> Result<bool, BuiltinError> {
    let mut open = vec![(left, right, false)];
    let mut seen = HashSet::new();
    while let Some((ours, theirs, absorbing)) = open.pop() {
        context.tick()?;
        if !seen.insert((std::ptr::from_ref(ours), std::ptr::from_ref(theirs), absorbing)) {
            continue;
        }
        match (ours, theirs, absorbing) {
            ([], [], false) | ([_], [], true) => return Ok(true),
            ([first, rest @ ..], [other, others @ ..], true) => {
                open.extend(rest.first().is_some_and(|next| next.meets(other)).then_some((rest, theirs, false)));
                open.extend(first.meets(other).then_some((ours, others, true)));
            }
            ([first, rest @ ..], [other, others @ ..], false) => match (first.repeat, other.repeat) {
                (Repeat::Star, _) => open.push((ours, theirs, true)),
                (Repeat::Once, Repeat::Star | Repeat::Plus) => open.push((theirs, ours, false)),
                _ if !first.meets(other) => {}
                (Repeat::Once, _) => open.push((rest, others, false)),
                (Repeat::Plus, Repeat::Once) => open.push((ours, others, true)),
                (Repeat::Plus, _) => open.extend([(ours, others, true), (rest, theirs, false)]),
            },
            _ => {}
        }
    }
    Ok(false)
}

fn tokens(pattern: &str) -> Option<Vec<Token>> {
    let mut rest = pattern.chars().peekable();
    let mut tokens = Vec::<Token>::new();
    while let Some(letter) = rest.next() {
        let letters = match letter {
            '.' => Letters::Any,
            '[' => Letters::Set(set(&mut rest)?),
            ']' | '*' | '+' => return None,
            '\\' => Letters::One(rest.next()?),
            _ => Letters::One(letter),
        };
        let repeat = match rest.next_if(|sign| matches!(sign, '*' | '+')) {
            Some('*') => Repeat::Star,
            Some(_) => Repeat::Plus,
            None => Repeat::Once,
        };
        match tokens.last_mut() {
            Some(last) if last.letters == letters && last.repeat.min(repeat) != Repeat::Once => {
                last.repeat = last.repeat.max(repeat)
            }
            _ => tokens.push(Token { letters, repeat }),
        }
    }
    Some(tokens)
}

fn set(rest: &mut Peekable<Chars>) -> Option<ClassUnicode> {
    let mut ranges = Vec::new();
    let mut previous = None;
    loop {
        let (low, high) = match rest.next()? {
            ']' => return Some(ClassUnicode::new(ranges)),
            '-' => match rest.next()? {
                ']' | '-' => return None,
                '\\' => (previous.take()?, rest.next()?),
                high => (previous.take()?, high),
            },
            letter => {
                let letter = *previous.insert(if letter == '\\' { rest.next()? } else { letter });
                (letter, letter)
            }
        };
        ranges.push((low <= high).then(|| ClassUnicodeRange::new(low, high))?);
    }
}

//! The syntax of globs, read into a tree.

use std::iter::Peekable;
use std::str::Chars;

use super::char_set::CharSet;
use super::error::PatternError::{Invalid, TooLarge};
use super::error::{MAX_NESTING, PatternError};
use super::tree::{Look, Node, Repeat, Sequence, Tree};

/// `*` and `?` do not match the delimiters.
pub fn parse(pattern: &str, delimiters: &CharSet) -> Result<Tree, PatternError> {
    let mut rest = pattern.chars().peekable();
    let mut sequence = Sequence::default();
    // For each open brace, what came before it, and its alternatives so far.
    let mut open: Vec<(Sequence, Vec<Node>)> = Vec::new();
    sequence.push(Node::Look(Look::Start));
    while let Some(letter) = rest.next() {
        match letter {
            '*' => {
                let crosses = rest.next_if_eq(&'*').is_some();
                sequence.push(Node::Set(if crosses { CharSet::default().negated() } else { delimiters.negated() }));
                sequence.repeat_last(Repeat { min: 0, max: None, lazy: false });
            }
            '?' => sequence.push(Node::Set(delimiters.negated())),
            '[' => sequence.push(Node::Set(class(&mut rest).ok_or(Invalid)?)),
            '{' if open.len() == MAX_NESTING => return Err(TooLarge),
            '{' => open.push((std::mem::take(&mut sequence), Vec::new())),
            ',' if let Some((_, earlier)) = open.last_mut() => earlier.push(std::mem::take(&mut sequence).finish()),
            '}' if let Some((outer, earlier)) = open.pop() => {
                let choice = std::mem::replace(&mut sequence, outer).finish_after(earlier);
                sequence.push(choice);
            }
            '\\' => sequence.push_letter(rest.next().ok_or(Invalid)?.into(), false),
            _ => sequence.push_letter(letter.into(), false),
        }
    }
    sequence.push(Node::Look(Look::End));
    if open.is_empty() { Ok(Tree { root: sequence.finish(), groups: Vec::new() }) } else { Err(Invalid) }
}

/// Reads what follows a `[`: one range, or a list of characters.
fn class(rest: &mut Peekable<Chars>) -> Option<CharSet> {
    let negated = rest.next_if_eq(&'!').is_some();
    let mut set = CharSet::default();
    let mut letter = rest.next()?;
    if rest.next_if_eq(&'-').is_some() {
        let high = rest.next().filter(|high| *high >= letter)?;
        rest.next_if_eq(&']')?;
        set.add(letter.into(), high.into());
    } else if letter == ']' {
        return None;
    } else {
        while letter != ']' {
            let listed = if letter == '\\' { rest.next()? } else { letter };
            set.add(listed.into(), listed.into());
            letter = rest.next()?;
        }
    }
    let set = set.sorted();
    Some(if negated { set.negated() } else { set })
}

//! A compiled pattern, and searches with it.

use std::ops::Range;

use super::automaton::Automaton;
use super::backtrack::{self, GaveUp, UNSET};
use super::error::PatternError;
use super::program::Program;
use super::syntax::Syntax;
use crate::builtins::{BuiltinError, Context};

/// This many of the backtracker's steps count as one of the evaluation's.
const STEPS_IN_TICK: usize = 256;

pub struct Pattern {
    pub(super) syntax: Syntax,
    pub(super) source: Box<str>,
    program: Program,
    /// The name of each group after the whole match, or an empty one.
    pub groups: Box<[Box<str>]>,
}

impl Pattern {
    pub fn compile(syntax: &Syntax, source: &str) -> Result<Self, PatternError> {
        let tree = syntax.parse(source)?;
        let program = Program::compile(tree.root)?;
        Ok(Self { syntax: syntax.clone(), source: source.into(), program, groups: tree.groups.into() })
    }

    /// What it holds besides itself.
    pub fn bytes(&self) -> usize {
        let names = self.groups.iter().map(|name| size_of_val(name) + name.len()).sum::<usize>();
        self.syntax.bytes() + self.source.len() + self.program.bytes() + names
    }

    pub fn is_match(&self, context: &Context, text: &str) -> Result<bool, BuiltinError> {
        Ok(self.program.may_match(text) && self.search(context, text, 0, &mut [], &mut None)?)
    }

    /// Without `with_groups`, only the whole of each match is found.
    pub fn matches<'a>(&'a self, context: &'a Context, text: &'a str, with_groups: bool) -> Matches<'a> {
        let slots = vec![UNSET; 2 + if with_groups { 2 * self.groups.len() } else { 0 }];
        let from = self.program.may_match(text).then_some(0);
        Matches { pattern: self, context, text, from, slots, automaton: None }
    }

    /// Once a search of a text has needed an automaton, later ones go straight to it.
    fn search(
        &self,
        context: &Context,
        text: &str,
        from: usize,
        slots: &mut [usize],
        automaton: &mut Option<Box<Automaton>>,
    ) -> Result<bool, BuiltinError> {
        let automaton = match automaton {
            Some(automaton) => automaton,
            None => match backtrack::search(&self.program, text, from, slots) {
                Ok((found, steps)) => {
                    return (0..steps / STEPS_IN_TICK).try_for_each(|_| context.tick()).map(|()| found);
                }
                Err(GaveUp) => automaton.insert(self.automaton(text)?),
            },
        };
        automaton.search(context, text, from, slots)
    }

    #[cold]
    fn automaton(&self, text: &str) -> Result<Box<Automaton>, PatternError> {
        Automaton::new(&self.syntax.parse(&self.source)?.root, text.is_ascii()).map(Box::new)
    }
}

/// The matches in a text that do not overlap. As in Go, an empty one right after another does not count.
pub struct Matches<'a> {
    pattern: &'a Pattern,
    context: &'a Context,
    text: &'a str,
    from: Option<usize>,
    slots: Vec<usize>,
    automaton: Option<Box<Automaton>>,
}

impl Matches<'_> {
    /// Goes on to the next match, and gives its place.
    pub fn advance(&mut self) -> Result<Option<Range<usize>>, BuiltinError> {
        while let Some(from) = self.from.take() {
            self.context.tick()?;
            let previous_end = self.group(0).map(|previous| previous.end);
            if !self.pattern.search(self.context, self.text, from, &mut self.slots, &mut self.automaton)? {
                break;
            }
            let Some(found) = self.group(0) else { break };
            let next_letter = || self.text.get(from..)?.chars().next();
            self.from =
                if found.end > from { Some(found.end) } else { next_letter().map(|next| from + next.len_utf8()) };
            if previous_end != Some(found.end) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The place of a group in the current match, if it took part.
    pub fn group(&self, number: usize) -> Option<Range<usize>> {
        let &[start, end] = self.slots.as_chunks().0.get(number)?;
        (start != UNSET && end != UNSET).then_some(start..end)
    }

    #[cfg(test)]
    pub fn by_automaton(self) -> Self {
        Self { automaton: Some(self.pattern.automaton(self.text).unwrap()), from: Some(0), ..self }
    }
}

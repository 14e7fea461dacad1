//! A tree as instructions for the backtracker. They step over characters, not bytes, and a repeated class is one
//! instruction, so `[^/]{1,255}` is no larger than `a`.

use std::ops::Range;

use super::char_set::{Ascii, CharSet};
use super::error::{MAX_COMPILED_BYTES, PatternError};
use super::tree::{Look, Node, Repeat};
use crate::builtins::haystack::contains;

/// A run's `max` where it has none. Counts are at most 1,000.
pub const UNBOUNDED: u16 = u16::MAX;

pub struct Program {
    pub instructions: Box<[Instruction]>,
    pub sets: Box<[CharSet]>,
    texts: Box<str>,
    /// How many instructions make a choice. Each has a row in the table of places that were tried.
    pub rows: usize,
    pub anchored: bool,
    /// A text that every match starts with, or an empty one.
    pub prefix: Range<u32>,
    /// A text that every match has, where looking for it first is likely to save work, or an empty one.
    pub required: Range<u32>,
}

pub struct Instruction {
    /// No match goes on from here with any other ASCII character.
    pub starts: Ascii,
    pub action: Action,
}

#[derive(Clone, Copy)]
pub enum Action {
    Text {
        start: u32,
        end: u32,
        any_case: bool,
    },
    Run(Run),
    /// Goes on at `first`, and at `second` if that fails.
    Split {
        first: u32,
        second: u32,
        row: u32,
    },
    Jump(u32),
    /// Notes the position in a slot. Group `n` has the slots `2n` and `2n + 1`.
    Save(u32),
    Look(Look),
    Match,
}

/// Some characters of one set.
#[derive(Clone, Copy)]
pub struct Run {
    pub set: u32,
    pub row: u32,
    pub min: u16,
    pub max: u16,
    pub lazy: bool,
}

impl Program {
    pub fn compile(mut root: Node) -> Result<Self, PatternError> {
        root.factor();
        let mut compiler = Compiler { instructions: Vec::with_capacity(16), ..Compiler::default() };
        compiler.node(&root)?;
        compiler.push(Action::Match);
        compiler.find_starts();
        let anchored = root.is_anchored();
        let mut actions = compiler.instructions.iter().map(|instruction| instruction.action);
        let prefix = match actions.find(|action| !matches!(action, Action::Save(_) | Action::Look(_))) {
            Some(Action::Text { start, end, any_case: false }) => start..end,
            _ => 0..0,
        };
        let mut longest = "";
        root.each_required(&mut |node| match node {
            Node::Text { text, any_case: false } if text.len() > longest.len() => longest = text,
            _ => {}
        });
        let fails_early = anchored && longest.len() <= prefix.len();
        let required = if fails_early || longest.len() < 2 { 0..0 } else { compiler.text(longest) };
        Ok(Self {
            instructions: compiler.instructions.into(),
            sets: compiler.sets.into_iter().cloned().collect(),
            texts: compiler.texts.into(),
            rows: compiler.rows as usize,
            anchored,
            prefix,
            required,
        })
    }

    #[inline]
    pub fn text(&self, range: Range<u32>) -> &[u8] {
        self.texts.as_bytes().get(range.start as usize..range.end as usize).unwrap_or_default()
    }

    /// The set of a run without a bound that every match starts with, as in `.*a`.
    pub fn leading_run(&self) -> Option<&CharSet> {
        let mut actions = self.instructions.iter().map(|instruction| instruction.action);
        match actions.find(|action| !matches!(action, Action::Save(_)))? {
            Action::Run(Run { set, max: UNBOUNDED, .. }) => self.sets.get(set as usize),
            _ => None,
        }
    }

    /// False only if the text surely has no match.
    pub fn may_match(&self, text: &str) -> bool {
        let Range { start, end } = self.required;
        start == end || self.texts.get(start as usize..end as usize).is_none_or(|required| contains(text, required))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.instructions) + self.sets.iter().map(CharSet::bytes).sum::<usize>() + self.texts.len()
    }
}

#[derive(Default)]
struct Compiler<'a> {
    instructions: Vec<Instruction>,
    sets: Vec<&'a CharSet>,
    set_bytes: usize,
    texts: String,
    rows: u32,
}

impl<'a> Compiler<'a> {
    fn here(&self) -> u32 {
        self.instructions.len() as u32
    }

    fn push(&mut self, action: Action) -> u32 {
        self.instructions.push(Instruction { starts: Ascii::ALL, action });
        self.here() - 1
    }

    /// Leaves room for an instruction that leads to one that is not there yet.
    fn reserve(&mut self) -> u32 {
        self.push(Action::Jump(u32::MAX))
    }

    fn fill(&mut self, at: u32, action: Action) {
        if let Some(instruction) = self.instructions.get_mut(at as usize) {
            instruction.action = action;
        }
    }

    fn row(&mut self) -> u32 {
        self.rows += 1;
        self.rows - 1
    }

    fn split(&mut self, at: u32, more: u32, done: u32, lazy: bool) {
        let (first, second) = if lazy { (done, more) } else { (more, done) };
        let row = self.row();
        self.fill(at, Action::Split { first, second, row });
    }

    fn text(&mut self, text: &str) -> Range<u32> {
        let start = self.texts.len() as u32;
        self.texts.push_str(text);
        start..self.texts.len() as u32
    }

    fn run(&mut self, set: &'a CharSet, Repeat { min, max, lazy }: Repeat) {
        /// How many of the latest sets are searched for an equal one.
        const RECENT: usize = 8;
        let known = self.sets.iter().enumerate().rev().take(RECENT).find(|(_, known)| **known == set);
        let set = known.map(|(position, _)| position).unwrap_or_else(|| {
            self.set_bytes += set.bytes();
            self.sets.push(set);
            self.sets.len() - 1
        });
        let row = if max == Some(min) { 0 } else { self.row() };
        let max = max.map_or(UNBOUNDED, |max| max as u16);
        self.push(Action::Run(Run { set: set as u32, row, min: min as u16, max, lazy }));
    }

    fn node(&mut self, node: &'a Node) -> Result<(), PatternError> {
        if size_of_val(self.instructions.as_slice()) + self.set_bytes + self.texts.len() > MAX_COMPILED_BYTES {
            return Err(PatternError::TooLarge);
        }
        match node {
            Node::Text { text, any_case } => {
                let Range { start, end } = self.text(text);
                let any_case = *any_case && text.bytes().any(|byte| byte.is_ascii_alphabetic());
                self.push(Action::Text { start, end, any_case });
            }
            Node::Set(set) => self.run(set, Repeat { min: 1, max: Some(1), lazy: false }),
            Node::Look(look) => _ = self.push(Action::Look(*look)),
            Node::Sequence(parts) => parts.iter().try_for_each(|part| self.node(part))?,
            Node::Choice(choices) => self.choice(choices)?,
            Node::Repeat(repeat, inner) => match &**inner {
                Node::Set(set) => self.run(set, *repeat),
                _ => self.repeat(*repeat, inner)?,
            },
            Node::Group(number, inner) => {
                self.push(Action::Save(2 * number));
                self.node(inner)?;
                self.push(Action::Save(2 * number + 1));
            }
        }
        Ok(())
    }

    fn choice(&mut self, choices: &'a [Node]) -> Result<(), PatternError> {
        let Some((last, earlier)) = choices.split_last() else { return Ok(()) };
        let mut exits = Vec::with_capacity(earlier.len());
        for choice in earlier {
            let split = self.reserve();
            self.node(choice)?;
            exits.push(self.reserve());
            self.split(split, split + 1, self.here(), false);
        }
        self.node(last)?;
        exits.into_iter().for_each(|exit| self.fill(exit, Action::Jump(self.here())));
        Ok(())
    }

    /// The shape of a loop decides what its groups hold after an empty turn, so these are the shapes that RE2 has.
    fn repeat(&mut self, Repeat { min, max, lazy }: Repeat, inner: &'a Node) -> Result<(), PatternError> {
        let plain_copies = if max.is_none() { min.saturating_sub(1) } else { min };
        (0..plain_copies).try_for_each(|_| self.node(inner))?;
        let mut skips = Vec::new();
        match max {
            Some(max) => {
                for _ in min..max {
                    skips.push(self.reserve());
                    self.node(inner)?;
                }
            }
            None if min == 0 && !inner.can_be_empty() => {
                let head = self.reserve();
                skips.push(head);
                self.node(inner)?;
                self.push(Action::Jump(head));
            }
            None => {
                skips.extend((min == 0).then(|| self.reserve()));
                let body = self.here();
                self.node(inner)?;
                let tail = self.reserve();
                self.split(tail, body, tail + 1, lazy);
            }
        }
        skips.into_iter().for_each(|skip| self.split(skip, skip + 1, self.here(), lazy));
        Ok(())
    }

    /// One pass from the end. Where a loop leads back, the instruction there still allows everything.
    fn find_starts(&mut self) {
        for at in (0..self.here()).rev() {
            let starts_at = |at: u32| self.instructions.get(at as usize).map_or(Ascii::ALL, |next| next.starts);
            let starts = match self.instructions.get(at as usize).map(|instruction| instruction.action) {
                Some(Action::Text { start, any_case, .. }) => {
                    let first = self.texts.as_bytes().get(start as usize).copied().map_or(Ascii::ALL, Ascii::of);
                    if any_case { first.in_any_case() } else { first }
                }
                Some(Action::Run(Run { set, min, .. })) => {
                    let own = self.sets.get(set as usize).map_or(Ascii::ALL, |set| set.ascii);
                    if min == 0 { own.or(starts_at(at + 1)) } else { own }
                }
                Some(Action::Split { first, second, .. }) => starts_at(first).or(starts_at(second)),
                Some(Action::Jump(target)) => starts_at(target),
                Some(Action::Look(Look::End)) => Ascii::default(),
                Some(Action::Save(_) | Action::Look(_)) => starts_at(at + 1),
                Some(Action::Match) | None => Ascii::ALL,
            };
            if let Some(instruction) = self.instructions.get_mut(at as usize) {
                instruction.starts = starts;
            }
        }
    }
}

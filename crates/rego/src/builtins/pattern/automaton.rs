//! The matcher for long searches: a lazy DFA, which takes linear time and little memory on any text.
//!
//! One is built for a single call of a builtin, and so counts against that evaluation's memory. The backtracker has
//! by then spent as long as building takes. It is stepped here, byte by byte, so that the limits can stop it.

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::pikevm::{self, PikeVM};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::start;
use regex_automata::{Anchored, Input, MatchKind};
use regex_syntax::hir::{self, Hir};

use super::backtrack::UNSET;
use super::char_set::CharSet;
use super::error::{MAX_COMPILED_BYTES, PatternError};
use super::tree::{Look, Node, Repeat};
use crate::builtins::{BuiltinError, Context};

const BYTES_IN_TICK: usize = 32;

pub struct Automaton {
    pattern: Hir,
    forward: Scanner,
    backward: Option<Scanner>,
    groups: Option<(PikeVM, pikevm::Cache)>,
}

fn too_large<E>(_: E) -> PatternError {
    PatternError::TooLarge
}

impl Automaton {
    /// For ASCII text, the classes leave out all else, which makes them many times smaller.
    pub fn new(root: &Node, ascii_only: bool) -> Result<Self, PatternError> {
        let pattern = to_hir(root, ascii_only);
        // An unanchored search of the library's own would also start inside a character.
        let any = Node::Set(CharSet::default().negated());
        let skip = to_hir(&Node::Repeat(Repeat { min: 0, max: None, lazy: true }, any.into()), ascii_only);
        let search = if root.is_anchored() { pattern.clone() } else { Hir::concat(vec![skip, pattern.clone()]) };
        Ok(Self { forward: Scanner::new(&search, false)?, pattern, backward: None, groups: None })
    }

    /// Finds the first match that starts at `from` or later, and fills as many of its slots as there are.
    pub fn search(
        &mut self,
        context: &Context,
        text: &str,
        from: usize,
        slots: &mut [usize],
    ) -> Result<bool, BuiltinError> {
        let bytes = text.as_bytes();
        let before = from.checked_sub(1).and_then(|before| bytes.get(before)).copied();
        let rest = bytes.get(from..).unwrap_or_default();
        let Some(length) = self.forward.scan(context, before, rest.iter(), None, slots.is_empty())? else {
            return Ok(false);
        };
        let Some((whole, groups)) = slots.split_first_chunk_mut() else { return Ok(true) };
        let end = from + length;
        let backward = match &mut self.backward {
            Some(backward) => backward,
            unbuilt => unbuilt.insert(Scanner::new(&self.pattern, true)?),
        };
        let reversed = rest.iter().take(length).rev();
        let start = end - backward.scan(context, bytes.get(end).copied(), reversed, before, false)?.unwrap_or(0);
        *whole = [start, end];
        if !groups.is_empty() {
            self.find_groups(&Input::new(text).range(start..end).anchored(Anchored::Yes), groups)?;
        }
        Ok(true)
    }

    fn find_groups(&mut self, whole: &Input, slots: &mut [usize]) -> Result<(), PatternError> {
        let (machine, cache) = match &mut self.groups {
            Some(built) => built,
            unbuilt => {
                let machine = PikeVM::new_from_nfa(nfa(&self.pattern, NFA::config())?).map_err(too_large)?;
                let cache = machine.create_cache();
                unbuilt.insert((machine, cache))
            }
        };
        let mut found = vec![None; 2 + slots.len()];
        machine.search_slots(cache, whole, &mut found);
        for (slot, position) in slots.iter_mut().zip(found.into_iter().skip(2)) {
            *slot = position.map_or(UNSET, |position| position.get());
        }
        Ok(())
    }
}

fn nfa(pattern: &Hir, config: thompson::Config) -> Result<NFA, PatternError> {
    let config = config.utf8(false).nfa_size_limit(Some(MAX_COMPILED_BYTES));
    NFA::compiler().configure(config).build_from_hir(pattern).map_err(too_large)
}

struct Scanner {
    dfa: DFA,
    states: Cache,
}

impl Scanner {
    fn new(pattern: &Hir, backward: bool) -> Result<Self, PatternError> {
        let nfa = nfa(pattern, NFA::config().reverse(backward).which_captures(WhichCaptures::None))?;
        // Going back from a match's end, the furthest start is the match's own.
        let kind = if backward { MatchKind::All } else { MatchKind::LeftmostFirst };
        let config = DFA::config().match_kind(kind).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).map_err(too_large)?;
        Ok(Self { states: dfa.create_cache(), dfa })
    }

    /// How many of the bytes the match takes. `before` and `after` are their neighbours, which assertions look at.
    fn scan<'a>(
        &mut self,
        context: &Context,
        before: Option<u8>,
        bytes: impl ExactSizeIterator<Item = &'a u8>,
        after: Option<u8>,
        any_will_do: bool,
    ) -> Result<Option<usize>, BuiltinError> {
        let Self { dfa, states } = self;
        let start = start::Config::new().anchored(Anchored::Yes).look_behind(before);
        let mut state = dfa.start_state(states, &start).map_err(too_large)?;
        let length = bytes.len();
        let mut found = None;
        for (taken, byte) in bytes.enumerate() {
            if taken.is_multiple_of(BYTES_IN_TICK) {
                context.tick()?;
            }
            // A state tells of a match one byte late.
            state = dfa.next_state(states, state, *byte).map_err(too_large)?;
            if state.is_tagged() {
                found = if state.is_match() { Some(taken) } else { found };
                if state.is_dead() || any_will_do && found.is_some() {
                    return Ok(found);
                }
            }
        }
        let last = match after {
            Some(byte) => dfa.next_state(states, state, byte),
            None => dfa.next_eoi_state(states, state),
        };
        Ok(if last.map_err(too_large)?.is_match() { Some(length) } else { found })
    }
}

fn to_hir(node: &Node, ascii_only: bool) -> Hir {
    let class = |set: &CharSet| Hir::class(hir::Class::Unicode(set.to_class(ascii_only)));
    let each = |nodes: &[Node]| nodes.iter().map(|node| to_hir(node, ascii_only)).collect();
    match node {
        Node::Text { text, any_case: false } => Hir::literal(text.as_bytes()),
        Node::Text { text, any_case: true } => {
            let letters = text.bytes().map(|byte| class(&CharSet::of([(byte.into(), byte.into())]).in_any_case()));
            Hir::concat(letters.collect())
        }
        Node::Set(set) => class(set),
        Node::Look(look) => Hir::look(match look {
            Look::Start => hir::Look::Start,
            Look::End => hir::Look::End,
            Look::LineStart => hir::Look::StartLF,
            Look::LineEnd => hir::Look::EndLF,
            Look::WordEdge => hir::Look::WordAscii,
            Look::NoWordEdge => hir::Look::WordAsciiNegate,
        }),
        Node::Sequence(parts) => Hir::concat(each(parts)),
        Node::Choice(choices) => Hir::alternation(each(choices)),
        Node::Repeat(Repeat { min, max, lazy }, inner) => {
            let sub = to_hir(inner, ascii_only).into();
            Hir::repetition(hir::Repetition { min: *min, max: *max, greedy: !lazy, sub })
        }
        Node::Group(index, inner) => {
            Hir::capture(hir::Capture { index: *index, name: None, sub: to_hir(inner, ascii_only).into() })
        }
    }
}

//! The usual matcher. It tries a pattern's choices in order, and never the same choice twice at one position.
//!
//! It needs nothing built for a pattern but its program, and one scratch space serves all patterns on a thread. Its
//! work and memory are bounded: past them it gives up, and an automaton takes the search over.

use std::cell::RefCell;

use super::char_set::{Ascii, CharSet, FOLDED_INTO_ASCII};
use super::program::{Action, Program, Run, UNBOUNDED};
use super::tree::Look;

/// A slot of a group that took no part in the match.
pub const UNSET: usize = usize::MAX;

/// A search may take about as long as building an automaton would.
const BASE_STEPS: usize = 30_000;
const STEPS_FOR_INSTRUCTION: usize = 32;
/// Passing over this many bytes counts as one step.
const BYTES_IN_STEP: usize = 4;
const MAX_TRIED_WORDS: usize = 32 << 10;
const MAX_RETRIES: usize = 8 << 10;

pub struct GaveUp;

/// Finds the first match that starts at `from` or later, and fills as many of its slots as there are.
/// Also gives the steps that it took.
pub fn search(program: &Program, text: &str, from: usize, slots: &mut [usize]) -> Result<(bool, usize), GaveUp> {
    thread_local! {
        static SCRATCH: RefCell<Scratch> = const { RefCell::new(Scratch { tried: Vec::new(), retries: Vec::new() }) };
    }
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.tried.clear();
        scratch.retries.clear();
        // Filling an empty slice calls memset on an unmapped address, which some CPUs take 100 ns over.
        if !slots.is_empty() {
            slots.fill(UNSET);
        }
        let max_steps = BASE_STEPS + STEPS_FOR_INSTRUCTION * program.instructions.len();
        let mut search = Search { program, text, slots, scratch, base: from, covered: 0, steps: 0, max_steps };
        Ok((search.find(from)?, search.steps))
    })
}

struct Scratch {
    /// For each 64 positions from the search's base, a word for each row of the program.
    tried: Vec<u64>,
    retries: Vec<Retry>,
}

/// What to do when the current way fails.
enum Retry {
    Branch {
        next: u32,
        at: usize,
    },
    /// Ends a greedy run somewhere from `longest` down to `shortest`.
    Shorter {
        next: u32,
        shortest: usize,
        longest: usize,
    },
    /// Takes one more character into a lazy run, which may have `left` more.
    Longer {
        run: u32,
        at: usize,
        left: u16,
    },
    Restore {
        slot: u32,
        position: usize,
    },
}

/// An instruction and a position to go on from. `None` if this way has failed.
type Next = Option<(u32, usize)>;

struct Search<'a> {
    program: &'a Program,
    text: &'a str,
    slots: &'a mut [usize],
    scratch: &'a mut Scratch,
    base: usize,
    /// How many positions from the base have their words in the table.
    covered: usize,
    steps: usize,
    max_steps: usize,
}

impl Search<'_> {
    fn find(&mut self, mut from: usize) -> Result<bool, GaveUp> {
        if self.program.anchored {
            return Ok(from == 0 && self.attempt(0)?);
        }
        let leading_run = self.program.leading_run();
        while let Some(start) = self.next_start(from) {
            if start >= self.base + self.covered {
                self.scratch.tried.clear();
                self.base = start;
                self.covered = 0;
            }
            if self.attempt(start)? {
                return Ok(true);
            }
            // A match from further along a leading run would also have been one from here.
            let along = |at: &usize| self.after_letter(leading_run?, *at);
            from = std::iter::successors(Some(start), along).last().unwrap_or(start) + 1;
        }
        Ok(false)
    }

    fn next_start(&mut self, from: usize) -> Option<usize> {
        /// Up to this many bytes are looked through sooner than a search for a text is set up.
        const NEAR: usize = 32;
        let rest = self.text.as_bytes().get(from..)?;
        let starts = self.starts(0);
        let is_start = |byte: &u8| may_start(starts, *byte);
        let prefix = self.program.text(self.program.prefix.clone());
        let skipped = if prefix.is_empty() {
            rest.iter().position(is_start).unwrap_or(rest.len())
        } else {
            rest.iter().take(NEAR).position(is_start).or_else(|| memchr::memmem::find(rest, prefix))?
        };
        Some(from + skipped)
    }

    fn attempt(&mut self, start: usize) -> Result<bool, GaveUp> {
        let mut next = Some((0, start));
        loop {
            self.steps += 1;
            let Some((current, at)) = next else {
                if self.steps > self.max_steps {
                    return Err(GaveUp);
                }
                let Some(retry) = self.scratch.retries.pop() else { return Ok(false) };
                next = self.resume(retry)?;
                continue;
            };
            let Some(instruction) = self.program.instructions.get(current as usize) else { return Err(GaveUp) };
            next = match instruction.action {
                Action::Text { start, end, any_case } => {
                    self.after_text(self.program.text(start..end), any_case, at).map(|end| (current + 1, end))
                }
                Action::Run(run) => self.run(current, run, at)?,
                Action::Split { first, second, .. } if second > current && !self.admits(first, at) => {
                    Some((second, at))
                }
                Action::Split { row, .. } if !self.is_first_try(row, at)? => None,
                Action::Split { first, second, .. } => {
                    if self.admits(second, at) {
                        self.later(Retry::Branch { next: second, at })?;
                    }
                    Some((first, at))
                }
                Action::Jump(target) => Some((target, at)),
                Action::Save(slot) => {
                    if let Some(saved) = self.slots.get_mut(slot as usize) {
                        let position = std::mem::replace(saved, at);
                        self.later(Retry::Restore { slot, position })?;
                    }
                    Some((current + 1, at))
                }
                Action::Look(look) => self.holds(look, at).then_some((current + 1, at)),
                Action::Match => {
                    if let Some(whole) = self.slots.first_chunk_mut() {
                        *whole = [start, at];
                    }
                    return Ok(true);
                }
            };
        }
    }

    fn later(&mut self, retry: Retry) -> Result<(), GaveUp> {
        if self.scratch.retries.len() == MAX_RETRIES {
            return Err(GaveUp);
        }
        self.scratch.retries.push(retry);
        Ok(())
    }

    fn resume(&mut self, retry: Retry) -> Result<Next, GaveUp> {
        match retry {
            Retry::Branch { next, at } => Ok(Some((next, at))),
            Retry::Shorter { next, shortest, longest } => self.end_greedy_run(next, shortest, longest),
            Retry::Longer { run, at, left } => self.extend_lazy_run(run, at, left, true),
            Retry::Restore { slot, position } => {
                self.slots.get_mut(slot as usize).into_iter().for_each(|saved| *saved = position);
                Ok(None)
            }
        }
    }

    #[inline]
    fn run(&mut self, current: u32, run: Run, mut at: usize) -> Result<Next, GaveUp> {
        let set = self.program.sets.get(run.set as usize).ok_or(GaveUp)?;
        self.steps += usize::from(run.min) / BYTES_IN_STEP;
        for _ in 0..run.min {
            let Some(after) = self.after_letter(set, at) else { return Ok(None) };
            at = after;
        }
        let left = if run.max == UNBOUNDED { UNBOUNDED } else { run.max - run.min };
        if left == 0 {
            return Ok(Some((current + 1, at)));
        }
        if !self.is_first_try(run.row, at)? {
            return Ok(None);
        }
        if run.lazy {
            return self.extend_lazy_run(current, at, left, false);
        }
        let longest = if left == UNBOUNDED {
            self.claim_run(set, run.row, at)?
        } else {
            (0..left).try_fold(at, |end, _| self.after_letter(set, end).ok_or(end)).unwrap_or_else(|end| end)
        };
        self.steps += (longest - at) / BYTES_IN_STEP;
        self.end_greedy_run(current + 1, at, longest)
    }

    /// Goes through a run without a bound, up to where it was entered before, and gives the last new position.
    fn claim_run(&mut self, set: &CharSet, row: u32, from: usize) -> Result<usize, GaveUp> {
        let Some(mut at) = self.after_letter(set, from) else { return Ok(from) };
        loop {
            let (word, bit) = self.tried_word(row, at)?;
            let untried = (*word >> bit).trailing_zeros().min(64 - bit) as usize;
            if untried == 0 {
                return Ok(at - 1);
            }
            let mut end = at;
            while end < at + untried
                && let Some(after) = self.after_letter(set, end)
            {
                end = after;
            }
            let reached = (end - at + 1).min(untried);
            *self.tried_word(row, at)?.0 |= u64::MAX >> (64 - reached) << bit;
            if end < at + untried {
                return Ok(end);
            }
            at = end;
        }
    }

    fn end_greedy_run(&mut self, next: u32, shortest: usize, longest: usize) -> Result<Next, GaveUp> {
        let end = if self.admits(next, longest) {
            longest
        } else {
            let starts = self.starts(next);
            let run = self.text.as_bytes().get(shortest..longest).unwrap_or_default();
            let Some(kept) = run.iter().rposition(|byte| may_start(starts, *byte)) else { return Ok(None) };
            shortest + kept
        };
        if end > shortest {
            self.later(Retry::Shorter { next, shortest, longest: end - 1 })?;
        }
        Ok(Some((next, end)))
    }

    fn extend_lazy_run(&mut self, current: u32, mut at: usize, mut left: u16, failed: bool) -> Result<Next, GaveUp> {
        let action = self.program.instructions.get(current as usize).map(|instruction| instruction.action);
        let Some(Action::Run(run)) = action else { return Err(GaveUp) };
        let set = self.program.sets.get(run.set as usize).ok_or(GaveUp)?;
        let mut may_end = !failed;
        while !(may_end && self.admits(current + 1, at)) {
            self.steps += 1;
            let Some(after) = self.after_letter(set, at).filter(|_| left > 0) else { return Ok(None) };
            if left != UNBOUNDED {
                left -= 1;
            } else if !self.is_first_try(run.row, after)? {
                return Ok(None);
            }
            at = after;
            may_end = true;
        }
        self.later(Retry::Longer { run: current, at, left })?;
        Ok(Some((current + 1, at)))
    }

    #[inline]
    fn is_first_try(&mut self, row: u32, at: usize) -> Result<bool, GaveUp> {
        let (word, bit) = self.tried_word(row, at)?;
        let is_first = *word >> bit & 1 == 0;
        *word |= 1 << bit;
        Ok(is_first)
    }

    #[inline]
    fn tried_word(&mut self, row: u32, at: usize) -> Result<(&mut u64, u32), GaveUp> {
        let offset = at - self.base;
        if offset >= self.covered {
            self.cover(offset)?;
        }
        let word = self.scratch.tried.get_mut(offset / 64 * self.program.rows + row as usize).ok_or(GaveUp)?;
        Ok((word, (offset % 64) as u32))
    }

    /// Any long way through the text passes here, so this also ends one that never fails.
    fn cover(&mut self, offset: usize) -> Result<(), GaveUp> {
        let blocks = offset / 64 + 1;
        let words = blocks * self.program.rows;
        if words > MAX_TRIED_WORDS.max(2 * self.program.rows) || self.steps > self.max_steps {
            return Err(GaveUp);
        }
        self.steps += (words - self.scratch.tried.len()) / 32;
        self.scratch.tried.resize(words, 0);
        self.covered = blocks * 64;
        Ok(())
    }

    #[inline]
    fn starts(&self, instruction: u32) -> Ascii {
        self.program.instructions.get(instruction as usize).map_or(Ascii::ALL, |instruction| instruction.starts)
    }

    /// False only if no match goes on from there.
    #[inline]
    fn admits(&self, instruction: u32, at: usize) -> bool {
        self.text.as_bytes().get(at).is_none_or(|byte| may_start(self.starts(instruction), *byte))
    }

    #[inline]
    fn after_letter(&self, set: &CharSet, at: usize) -> Option<usize> {
        match *self.text.as_bytes().get(at)? {
            byte if byte.is_ascii() => set.ascii.has(byte).then_some(at + 1),
            _ => self.after_other_letter(set, at),
        }
    }

    #[cold]
    fn after_other_letter(&self, set: &CharSet, at: usize) -> Option<usize> {
        let letter = self.text.get(at..)?.chars().next()?;
        set.has_other(letter).then(|| at + letter.len_utf8())
    }

    #[inline]
    fn after_text(&mut self, wanted: &[u8], any_case: bool, mut at: usize) -> Option<usize> {
        let bytes = self.text.as_bytes();
        self.steps += wanted.len() / 64;
        if !any_case {
            let rest = bytes.get(at..)?;
            return (rest.first() == wanted.first() && (wanted.len() == 1 || rest.starts_with(wanted)))
                .then_some(at + wanted.len());
        }
        for letter in wanted {
            at += match bytes.get(at)?.to_ascii_lowercase() {
                byte if byte == *letter => 1,
                byte if byte.is_ascii() => return None,
                _ => {
                    let found = self.text.get(at..)?.chars().next()?;
                    FOLDED_INTO_ASCII.contains(&(*letter, found)).then(|| found.len_utf8())?
                }
            };
        }
        Some(at)
    }

    fn holds(&self, look: Look, at: usize) -> bool {
        let before = || self.text.as_bytes().get(at.checked_sub(1)?);
        let after = || self.text.as_bytes().get(at);
        let is_word = |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        match look {
            Look::Start => at == 0,
            Look::End => at == self.text.len(),
            Look::LineStart => before().is_none_or(|byte| *byte == b'\n'),
            Look::LineEnd => after().is_none_or(|byte| *byte == b'\n'),
            Look::WordEdge => is_word(before()) != is_word(after()),
            Look::NoWordEdge => is_word(before()) == is_word(after()),
        }
    }
}

/// Past ASCII, the first byte of any character may.
#[inline]
fn may_start(starts: Ascii, byte: u8) -> bool {
    starts.has(byte) || byte >= 0xC0
}

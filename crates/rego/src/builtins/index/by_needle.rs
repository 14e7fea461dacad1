//! Patterns by a text that each of their matches has. One pass over a subject finds all those texts.

use std::cmp::Reverse;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::{HashMap, HashSet};

use crate::builtins::cache::hash_of;
use crate::builtins::pattern::needles::{Needles, folded, shortest};

/// A needle shorter than this is in too many subjects, however few patterns have it.
const TELLING_BYTES: usize = 3;

pub struct ByNeedle {
    /// `None` if there are too many needles for one, and so every pattern is a candidate.
    searcher: Option<AhoCorasick>,
    /// A needle's number, and a position. They are sorted.
    entries: Box<[(u32, u32)]>,
}

impl ByNeedle {
    /// A pattern is given by its conditions. The position of one that has none goes to `left_out`.
    pub fn new(patterns: impl Iterator<Item = (Vec<Needles>, u32)>, left_out: &mut Vec<u32>) -> Self {
        let patterns: Vec<_> = patterns.collect();
        let mut uses = HashMap::<u64, usize>::default();
        for needle in patterns.iter().flat_map(|(conditions, _)| conditions).flatten() {
            *uses.entry(hash_of(needle)).or_default() += 1;
        }
        // Routes share long parts, such as `/api/v1/organizations/`, so the rarest text is better than the longest.
        let rank = |needles: &Needles| {
            let sharers = needles.iter().filter_map(|needle| uses.get(&hash_of(needle))).max().copied();
            (Reverse(shortest(needles).min(TELLING_BYTES)), sharers, Reverse(shortest(needles)))
        };
        let mut chosen = Vec::new();
        for (conditions, position) in patterns {
            match conditions.into_iter().min_by_key(rank) {
                Some(needles) => chosen.extend(needles.into_iter().map(|needle| (needle, position))),
                None => left_out.push(position),
            }
        }
        chosen.sort_unstable();
        let by_needle = || chosen.chunk_by(|left, right| left.0 == right.0);
        let entries = by_needle().zip(0..).flat_map(|(same, number)| same.iter().map(move |(_, at)| (number, *at)));
        let needles = by_needle().filter_map(<[_]>::first).map(|(needle, _)| needle);
        let searcher = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(needles).ok();
        Self { searcher, entries: entries.collect() }
    }

    /// Without a subject, finds every pattern.
    pub fn find(&self, subject: Option<&str>, found: &mut Vec<u32>) {
        let mut positions = Vec::new();
        if let Some((searcher, subject)) = self.searcher.as_ref().zip(subject) {
            let subject = folded(subject);
            let met: HashSet<u32> =
                searcher.find_overlapping_iter(&subject).map(|met| met.pattern().as_u32()).collect();
            for wanted in met {
                let (_, rest) = self.entries.split_at(self.entries.partition_point(|(number, _)| *number < wanted));
                positions.extend(rest.iter().take_while(|(number, _)| *number == wanted).map(|(_, at)| *at));
            }
        } else {
            positions.extend(self.entries.iter().map(|(_, at)| *at));
        }
        positions.sort_unstable();
        positions.dedup();
        found.append(&mut positions);
    }
}

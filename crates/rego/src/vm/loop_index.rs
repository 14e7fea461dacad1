//! From a probe to the positions of the items of one collection that can pass a loop's test.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::fingerprint::fingerprint;
use crate::builtins::PatternIndex;
use crate::ir::table::LoopIndexId;
use crate::value::{Data, Value};

/// An item costs about this many ticks to index. An evaluation builds an index once it has spent as much without one.
const TICKS_PER_ITEM: usize = 4;
/// So that a policy which makes a new collection for each loop does not fill its memory with counts.
const MAX_SCANS: usize = 1 << 14;

/// A collection whose items can be had by their position.
#[derive(Clone)]
pub enum Members {
    Placed(Data),
    Listed(Arc<[(Value, Data)]>),
}

impl Members {
    pub fn of(collection: &Data) -> Self {
        match collection.as_value() {
            Some(Value::Object(_) | Value::Set(_)) => Self::Listed(collection.entries().collect()),
            _ => Self::Placed(collection.clone()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Placed(collection) => collection.len(),
            Self::Listed(entries) => entries.len(),
        }
    }

    pub fn entry(&self, position: u32) -> Option<(Value, Data)> {
        match self {
            Self::Placed(collection) => collection.entry(position as usize),
            Self::Listed(entries) => entries.get(position as usize).cloned(),
        }
    }
}

pub enum KeyTable {
    /// The fingerprint of each key with its item's position, in order.
    Fingerprints(Vec<(u32, u32)>),
    Patterns(Box<PatternIndex>),
}

pub struct LoopIndex {
    pub members: Members,
    pub table: KeyTable,
    /// The items whose keys could not be worked out.
    pub always: Vec<u32>,
}

impl LoopIndex {
    /// With a table of fingerprints this takes little time, however many items match.
    pub fn search<'a>(self: Arc<Self>, probes: impl Iterator<Item = &'a Value>) -> Matches {
        let mut listed = self.always.clone();
        let mut ranges = Vec::new();
        // Probes that are alike would add the same items again and again.
        match &self.table {
            KeyTable::Patterns(patterns) => {
                for probe in probes {
                    patterns.candidates(probe, &mut listed);
                    if listed.len() > 2 * self.members.len() {
                        listed.sort_unstable();
                        listed.dedup();
                    }
                }
            }
            KeyTable::Fingerprints(keys) => {
                let mut wanted: Vec<u32> = probes.map(fingerprint).collect();
                wanted.sort_unstable();
                wanted.dedup();
                let range = |wanted| {
                    keys.partition_point(|(own, _)| *own < wanted)..keys.partition_point(|(own, _)| *own <= wanted)
                };
                ranges.extend(wanted.into_iter().map(range));
            }
        }
        Matches { index: self, listed, ranges }
    }
}

/// What an index found: some positions, and some stretches of its table.
pub struct Matches {
    pub index: Arc<LoopIndex>,
    listed: Vec<u32>,
    ranges: Vec<Range<usize>>,
}

impl Matches {
    /// An item may be counted more than once.
    pub fn count(&self) -> usize {
        self.listed.len() + self.ranges.iter().map(Range::len).sum::<usize>()
    }

    /// In order, and each once.
    pub fn positions(&self) -> Vec<u32> {
        let mut found = self.listed.clone();
        if let KeyTable::Fingerprints(keys) = &self.index.table {
            let entries = self.ranges.iter().filter_map(|range| keys.get(range.clone())).flatten();
            found.extend(entries.map(|(_, position)| position));
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

/// The collections that one evaluation's loops have gone over, by their address.
#[derive(Default)]
pub struct Scans(HashMap<(LoopIndexId, usize), Scan>);

struct Scan {
    /// Keeps another collection from taking the address.
    _address: Option<Weak<dyn Any + Send + Sync>>,
    first_tick: u32,
    index: Option<Arc<LoopIndex>>,
}

pub enum ScanAdvice {
    Scan,
    Build,
    Use(Arc<LoopIndex>),
}

impl Scans {
    pub fn advise(&mut self, index: LoopIndexId, collection: &Data, ticks: u32) -> ScanAdvice {
        let (address, guard) = identity(collection);
        let Some(scan) = self.0.get(&(index, address)) else {
            if self.0.len() >= MAX_SCANS {
                self.0.retain(|_, scan| scan.index.is_some());
                self.0.shrink_to_fit();
            }
            if self.0.len() < MAX_SCANS {
                self.0.insert((index, address), Scan { _address: guard, first_tick: ticks, index: None });
            }
            return ScanAdvice::Scan;
        };
        let spent = ticks.wrapping_sub(scan.first_tick) as usize;
        match &scan.index {
            Some(built) => ScanAdvice::Use(built.clone()),
            None if spent >= TICKS_PER_ITEM * collection.len() => ScanAdvice::Build,
            None => ScanAdvice::Scan,
        }
    }

    pub fn keep(&mut self, index: LoopIndexId, collection: &Data, built: Arc<LoopIndex>) {
        let (address, _) = identity(collection);
        self.0.entry((index, address)).and_modify(|scan| scan.index = Some(built));
    }
}

/// A packed node lives as long as its policy, and needs no guard.
fn identity(collection: &Data) -> (usize, Option<Weak<dyn Any + Send + Sync>>) {
    fn of<T: Any + Send + Sync>(shared: &Arc<T>) -> (usize, Option<Weak<dyn Any + Send + Sync>>) {
        let guard: Weak<T> = Arc::downgrade(shared);
        (Arc::as_ptr(shared).addr(), Some(guard))
    }
    match collection.as_value() {
        Some(Value::Array(items)) => of(items),
        Some(Value::Set(items)) => of(items),
        Some(Value::Object(members)) => of(members),
        _ => (collection.id(), None),
    }
}

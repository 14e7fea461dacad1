//! The rule index: from a few lookups to the definitions that can hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::guards::{Guard, guards};
use super::{Facts, Subject};
use crate::ir::core::Definition;
use crate::value::{self, Value};

/// How many lookups can follow from each other, and how many can stand side by side.
const MAX_DEPTH: usize = 4;
const MAX_SWITCHES: usize = 16;
/// How many places in the index one definition may have.
const MAX_COPIES: usize = 64;
const MAX_ITEMS_PER_CASE: usize = 16;

/// Definitions are named by their position.
#[derive(Default)]
pub struct Index {
    always: Vec<usize>,
    switches: Vec<Switch>,
}

struct Switch {
    subject: Subject,
    /// The lengths of the strings, if they are prefixes.
    prefixes: Option<BTreeSet<usize>>,
    strings: HashMap<Arc<str>, Index>,
    others: BTreeMap<Value, Index>,
}

#[derive(Clone)]
struct Candidate<'a> {
    position: usize,
    guards: Vec<&'a Guard>,
    copies: usize,
}

impl Index {
    /// `None` if no lookup would rule anything out.
    pub fn new(facts: &Facts, definitions: &[&Definition]) -> Option<Self> {
        let guards: Vec<Vec<Guard>> = definitions.iter().map(|definition| guards(facts, definition).0).collect();
        let candidates = guards.iter().enumerate();
        let candidates =
            candidates.map(|(position, guards)| Candidate { position, guards: guards.iter().collect(), copies: 1 });
        Some(Self::build(candidates.collect(), 0)).filter(|index| !index.switches.is_empty())
    }

    fn build(mut candidates: Vec<Candidate>, depth: usize) -> Self {
        let mut switches = Vec::new();
        while depth < MAX_DEPTH
            && switches.len() < MAX_SWITCHES
            && let Some((subject, prefix)) = best_subject(&candidates)
        {
            let mut cases: BTreeMap<&Value, Vec<Candidate>> = BTreeMap::new();
            candidates.retain_mut(|candidate| {
                let usable =
                    |guard: &&Guard| guard.subject == *subject && guard.prefix == prefix && candidate.fits(guard);
                let Some(position) = candidate.guards.iter().position(usable) else { return true };
                let guard = candidate.guards.swap_remove(position);
                candidate.copies *= guard.values.len();
                guard.values.iter().for_each(|value| cases.entry(value).or_default().push(candidate.clone()));
                false
            });
            let mut strings = HashMap::default();
            let mut others = BTreeMap::new();
            for (value, candidates) in cases {
                let case = Self::build(candidates, depth + 1);
                match value {
                    Value::String(text) => strings.insert(text.clone(), case),
                    other => others.insert(other.clone(), case),
                };
            }
            let prefixes = prefix.then(|| strings.keys().map(|text| text.len()).collect());
            switches.push(Switch { subject: subject.clone(), prefixes, strings, others });
        }
        Self { always: candidates.iter().map(|candidate| candidate.position).collect(), switches }
    }

    /// The definitions that can hold, in order.
    pub fn candidates<E>(&self, look_up: &impl Fn(&Subject) -> Result<Value, E>) -> Result<Vec<usize>, E> {
        let mut found = Vec::new();
        self.search(look_up, &mut found)?;
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    fn search<E>(&self, look_up: &impl Fn(&Subject) -> Result<Value, E>, found: &mut Vec<usize>) -> Result<(), E> {
        found.extend(&self.always);
        for Switch { subject, prefixes, strings, others } in &self.switches {
            let mut enter = |case: Option<&Index>| case.map_or(Ok(()), |case| case.search(look_up, found));
            match (look_up(subject)?, prefixes) {
                (Value::String(text), None) => enter(strings.get(&text))?,
                (Value::String(text), Some(lengths)) => {
                    let mut starts = lengths.range(..=text.len()).filter_map(|length| text.get(..*length));
                    starts.try_for_each(|start| enter(strings.get(start)))?;
                }
                (_, Some(_)) => {}
                // Going through a large collection could take longer than running the definitions does.
                (large, None) if value::len(&large) > MAX_ITEMS_PER_CASE * (strings.len() + others.len()) => {
                    let may_have = |item: &Value| !matches!(&large, Value::Set(items) if !items.contains(item));
                    let texts = strings.iter().filter(|(text, _)| may_have(&Value::String(Arc::clone(text))));
                    let rest = others.iter().filter(|(item, _)| may_have(item) || **item == large);
                    texts.map(|(_, case)| case).chain(rest.map(|(_, case)| case)).map(Some).try_for_each(enter)?;
                }
                (other, None) => {
                    let case = |value: &Value| match value {
                        Value::String(text) => strings.get(text),
                        other => others.get(other),
                    };
                    let mut cases: Vec<&Index> = value::items(&other).filter_map(|(_, item)| case(item)).collect();
                    // A collection can hold an item many times, and its case is entered once.
                    cases.sort_unstable_by_key(|case| std::ptr::from_ref(*case));
                    cases.dedup_by_key(|case| std::ptr::from_ref(*case));
                    cases.into_iter().map(Some).chain([case(&other)]).try_for_each(enter)?;
                }
            }
        }
        Ok(())
    }

    /// The definitions that are tried whatever the lookups find.
    pub fn unindexed(&self) -> &[usize] {
        &self.always
    }

    pub fn subjects<'a>(&'a self, found: &mut BTreeSet<&'a Subject>) {
        for switch in &self.switches {
            found.insert(&switch.subject);
            switch.strings.values().chain(switch.others.values()).for_each(|case| case.subjects(found));
        }
    }
}

impl Candidate<'_> {
    fn fits(&self, guard: &Guard) -> bool {
        self.copies * guard.values.len() <= MAX_COPIES
    }
}

/// The subject that rules out the most on average. One that a single definition tests saves nothing.
fn best_subject<'a>(candidates: &[Candidate<'a>]) -> Option<(&'a Subject, bool)> {
    let mut uses = BTreeMap::<_, (BTreeSet<usize>, BTreeSet<&Value>)>::new();
    for candidate in candidates {
        for guard in candidate.guards.iter().filter(|guard| candidate.fits(guard)) {
            let (tested, values) = uses.entry((&guard.subject, guard.prefix)).or_default();
            tested.insert(candidate.position);
            values.extend(&guard.values);
        }
    }
    let worthwhile = uses.into_iter().filter(|(_, (tested, _))| tested.len() > 1);
    // Of n definitions that test v values, a lookup leaves about n / (v + 1).
    // The score is those ruled out, in thousandths.
    worthwhile
        .max_by_key(|(_, (tested, values))| tested.len() * 1000 - tested.len() * 1000 / (values.len() + 1))
        .map(|(key, _)| key)
}

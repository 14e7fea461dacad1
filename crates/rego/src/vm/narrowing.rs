//! Building a loop's indexes, and asking them which items the loop has to go over.

use std::sync::Arc;

use super::fingerprint::fingerprint;
use super::loop_index::{KeyTable, LoopIndex, Matches, Members, ScanAdvice};
use super::needs::Need;
use super::run::{Run, packed};
use crate::builtins::{BuiltinError, PatternIndex};
use crate::diagnostics::error::EvalError;
use crate::ir::stored::stored_at;
use crate::ir::table::{HelperId, LoopIndexId};
use crate::plan::operations::{ConstantCollection, LoopPlan, LoopTest, MIN_INDEXED, Matching};
use crate::value::{self, Data, Value};

/// With this few candidates left, running the loop is quicker than asking another index.
const FEW: usize = 2;
/// Where more than one item in this many matches, the loop goes over all.
const DENSE: usize = 4;
/// About how many positions can be listed in the time of one turn of a loop.
const POSITIONS_PER_TURN: usize = 16;

/// Some items of a collection, by their positions in order.
pub struct Candidates {
    pub members: Members,
    pub positions: Vec<u32>,
}

impl Run {
    /// `None` if the loop has to go over all of `collection`. `captured` are the arguments of the probes.
    pub fn candidates(
        &self,
        plan: &LoopPlan,
        collection: &Data,
        captured: &[Value],
    ) -> Result<Option<Candidates>, BuiltinError> {
        if collection.len() < MIN_INDEXED || self.has_replacement_function() {
            return Ok(None);
        }
        let mut all = Vec::new();
        for test in &plan.tests {
            let Some(index) = self.index_for(test.index, collection, plan.repeats)? else { continue };
            all.extend(self.probe(test, index, captured)?);
            if all.last().is_some_and(|matches| matches.count() <= FEW) {
                break;
            }
        }
        all.sort_by_key(Matches::count);
        // A loop often ends at its first solution, which is near where many items match.
        let Some((fewest, others)) = all.split_first().filter(|(fewest, _)| fewest.count() <= collection.len() / DENSE)
        else {
            return Ok(None);
        };
        let mut positions = fewest.positions();
        for other in others {
            if other.count() <= positions.len() * POSITIONS_PER_TURN {
                let others = other.positions();
                positions.retain(|position| others.binary_search(position).is_ok());
            }
        }
        Ok(Some(Candidates { members: fewest.index.members.clone(), positions }))
    }

    fn probe(
        &self,
        test: &LoopTest,
        index: Arc<LoopIndex>,
        captured: &[Value],
    ) -> Result<Option<Matches>, BuiltinError> {
        let Some(Value::Array(probes)) = self.ahead_of_loop(test.probes, &packed(captured))? else { return Ok(None) };
        if !test.is_spread {
            return Ok(Some(index.search(probes.iter())));
        }
        let count: usize = probes.iter().map(value::len).sum();
        let items = probes.iter().flat_map(value::items).map(|(_, item)| item);
        Ok((count < index.members.len()).then(|| index.search(items)))
    }

    /// `None` after an error that belongs to the loop's own steps, which meet it if they get that far.
    fn ahead_of_loop(&self, helper: HelperId, args: &Value) -> Result<Option<Value>, BuiltinError> {
        match self.unit(self.linked.helpers[helper].unit, args) {
            Err(BuiltinError::Halt(error))
                if matches!(
                    *error,
                    EvalError::Conflict { .. } | EvalError::Withheld { .. } | EvalError::Unsupported(_)
                ) =>
            {
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn index_for(
        &self,
        id: LoopIndexId,
        collection: &Data,
        repeats: bool,
    ) -> Result<Option<Arc<LoopIndex>>, BuiltinError> {
        if let Some(fixed) = self.linked.indexes[id].fixed.value.get()
            && self.is_as_loaded(&Need::Index(id))
        {
            return Ok(Some(fixed.clone()));
        }
        if !repeats {
            return Ok(None);
        }
        let advice = self.workspace.borrow_mut().memo.scans.advise(id, collection, self.context.ticks());
        Ok(match advice {
            ScanAdvice::Scan => None,
            ScanAdvice::Use(built) => Some(built),
            ScanAdvice::Build => {
                let built = self.build_index(id, collection)?;
                self.workspace.borrow_mut().memo.scans.keep(id, collection, built.clone());
                Some(built)
            }
        })
    }

    /// Builds the index of a constant collection, and keeps it for every later evaluation.
    pub fn fix_index(&self, id: LoopIndexId) -> Result<(), BuiltinError> {
        let index = &self.linked.indexes[id];
        let collection = match &index.plan.constant {
            Some(ConstantCollection::Stored(path)) => stored_at(&self.linked.data, path).map(|node| self.settled(node)),
            Some(ConstantCollection::Computed(helper)) => {
                self.ahead_of_loop(*helper, &Value::Undefined)?.map(Data::from)
            }
            None => None,
        };
        if let Some(collection) = collection.filter(|collection| collection.len() >= MIN_INDEXED) {
            let built = self.build_index(id, &collection)?;
            index.fixed.value.get_or_init(|| built);
        }
        Ok(())
    }

    fn build_index(&self, id: LoopIndexId, collection: &Data) -> Result<Arc<LoopIndex>, BuiltinError> {
        let plan = &self.linked.indexes[id].plan;
        let mut fingerprints = Vec::new();
        let mut patterns = Vec::new();
        let mut always = Vec::new();
        for (position, (key, item)) in (0_u32..).zip(collection.entries()) {
            let item = self.value_of(&item)?;
            let args = if plan.takes_key { vec![item, key].into() } else { item };
            let Some(Value::Array(keys)) = self.ahead_of_loop(plan.keys, &args)? else {
                always.push(position);
                continue;
            };
            let mut add = |key: &Value| {
                fingerprints.push((fingerprint(key), position));
                self.context.tick()
            };
            match plan.matching {
                Matching::Equal => keys.iter().try_for_each(add)?,
                Matching::Among => keys.iter().flat_map(value::items).try_for_each(|(_, key)| add(key))?,
                Matching::Pattern(_) => patterns.extend(keys.iter().map(|key| (key.clone(), position))),
            }
        }
        fingerprints.sort_unstable();
        fingerprints.dedup();
        fingerprints.shrink_to_fit();
        let table = match plan.matching {
            Matching::Pattern(kind) => KeyTable::Patterns(PatternIndex::new(kind, patterns.into_iter()).into()),
            _ => KeyTable::Fingerprints(fingerprints),
        };
        Ok(Arc::new(LoopIndex { members: Members::of(collection), table, always }))
    }
}

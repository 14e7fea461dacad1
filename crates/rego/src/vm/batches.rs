//! Loops that get their items a batch at a time: over packed data, over what an index found, and over a `walk`.
//!
//! The VM's loops have a fixed length. So opening one gives an array with an item for each batch: the batch itself if
//! it is at hand, or else null, for the next one of a cursor.

use foldhash::HashMap;

use super::loop_index::Members;
use super::narrowing::Candidates;
use super::run::{Run, internal};
use crate::builtins::{BuiltinError, BuiltinResult};
use crate::ir::table::OperationId;
use crate::plan::operations::{LoopPlan, LoopSource, Operation};
use crate::value::{self, Data, Object, Value, loose};

/// The first is small, since many loops end at their first solution.
const FIRST_BATCH: usize = 16;
const LATER_BATCHES: usize = 256;

/// By the loop and the depth of the unit that runs it. A loop that ends early leaves its cursor to be replaced.
pub type Cursors = HashMap<(OperationId, usize), Cursor>;

pub struct Cursor {
    has_started: bool,
    rest: Rest,
}

enum Rest {
    Items { members: Members, positions: Box<dyn Iterator<Item = u32>> },
    Walk(Walk),
}

struct Walk {
    /// A stack of the nodes that are yet to come, each with its depth and its key.
    pending: Vec<(usize, Value, Value)>,
    /// The path of the latest node, if paths are wanted.
    path: Option<Vec<Value>>,
}

impl Run {
    pub fn open(&self, id: OperationId, plan: &LoopPlan, args: &[Value]) -> BuiltinResult {
        let (collection, captured) = match (&plan.source, args) {
            (LoopSource::Stored(path), _) => {
                let computed = path.keys.iter().filter(|key| key.is_none()).count();
                let Some(node) = self.node(path, args, false)? else { return Ok(Value::Undefined) };
                (self.settled(node), args.get(computed..).unwrap_or_default())
            }
            (_, [collection, captured @ ..]) => (Data::from(collection.clone()), captured),
            _ => return Err(internal("a loop has no collection")),
        };
        let candidates = self.candidates(plan, &collection, captured)?;
        let (count, rest) = match (&plan.source, candidates, collection.as_value()) {
            (LoopSource::Walk { paths }, candidates, Some(root)) => self.start_walk(root, candidates, *paths)?,
            (_, Some(Candidates { members, positions }), _) => {
                (positions.len(), Rest::Items { members, positions: Box::new(positions.into_iter()) })
            }
            (_, None, Some(whole)) if value::is_collection(whole) => return Ok(vec![whole.clone()].into()),
            (_, None, _) => {
                let positions = Box::new((0_u32..).take(collection.len()));
                (collection.len(), Rest::Items { members: Members::of(&collection), positions })
            }
        };
        let mut cursor = Cursor { has_started: false, rest };
        if count <= FIRST_BATCH {
            return Ok(vec![self.advance(plan, &mut cursor)?].into());
        }
        self.cursors.borrow_mut().insert((id, self.nesting.get()), cursor);
        Ok(vec![Value::Null; 1 + (count - FIRST_BATCH).div_ceil(LATER_BATCHES)].into())
    }

    #[inline]
    pub fn batch(&self, id: OperationId, turn: &Value) -> BuiltinResult {
        if !matches!(turn, Value::Null) {
            return Ok(turn.clone());
        }
        let Operation::Open(plan) = &self.linked.operations[id] else { return Err(internal("a batch has no loop")) };
        let slot = (id, self.nesting.get());
        let mut cursor = self.cursors.borrow_mut().remove(&slot).ok_or_else(|| internal("a loop has no cursor"))?;
        let batch = self.advance(plan, &mut cursor);
        self.cursors.borrow_mut().insert(slot, cursor);
        batch
    }

    fn advance(&self, plan: &LoopPlan, cursor: &mut Cursor) -> BuiltinResult {
        let size = if std::mem::replace(&mut cursor.has_started, true) { LATER_BATCHES } else { FIRST_BATCH };
        match &mut cursor.rest {
            Rest::Walk(walk) => Ok(walk.take(size).collect::<Vec<_>>().into()),
            Rest::Items { members, positions } => {
                let unpack = |item: &Data| self.unpack_members(item, plan.members.as_deref());
                let entries = positions.take(size).filter_map(|position| members.entry(position));
                if plan.needs_keys {
                    let unpacked = entries.map(|(key, item)| unpack(&item).map(|item| (key, item)));
                    unpacked.collect::<Result<Object, _>>().map(loose)
                } else {
                    entries.map(|(_, item)| unpack(&item)).collect::<Result<Vec<_>, _>>().map(Value::from)
                }
            }
        }
    }

    /// Gives how many nodes the walk will find. With `candidates`, it goes into only those of the root's members.
    fn start_walk(
        &self,
        root: &Value,
        candidates: Option<Candidates>,
        paths: bool,
    ) -> Result<(usize, Rest), BuiltinError> {
        let mut pending = Vec::new();
        match candidates {
            None => pending.extend(value::items(root).map(|(key, member)| (1, key, member.clone()))),
            Some(Candidates { members, positions }) => {
                for (key, member) in positions.into_iter().filter_map(|position| members.entry(position)) {
                    pending.push((1, key, self.value_of(&member)?));
                }
            }
        }
        let mut count = 1;
        let mut uncounted: Vec<&Value> = pending.iter().map(|(_, _, member)| member).collect();
        while let Some(node) = uncounted.pop() {
            self.context.tick()?;
            count += 1;
            match node {
                Value::Array(items) => uncounted.extend(items.iter()),
                Value::Set(items) => uncounted.extend(items.iter()),
                Value::Object(members) => uncounted.extend(members.values()),
                _ => {}
            }
        }
        pending.reverse();
        pending.push((0, Value::Null, root.clone()));
        Ok((count, Rest::Walk(Walk { pending, path: paths.then(Vec::new) })))
    }
}

impl Iterator for Walk {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let (depth, key, node) = self.pending.pop()?;
        // The root's members are on the stack from the start.
        if depth > 0 && value::is_collection(&node) {
            let first = self.pending.len();
            self.pending.extend(value::items(&node).map(|(key, member)| (depth + 1, key, member.clone())));
            self.pending.get_mut(first..).unwrap_or_default().reverse();
        }
        let Some(path) = &mut self.path else { return Some(node) };
        if let Some(above) = depth.checked_sub(1) {
            path.truncate(above);
            path.push(key);
        }
        Some(vec![path.clone().into(), node].into())
    }
}

//! `graph.*`. A graph is an object from each vertex to its neighbours; what is not a key is not a vertex.

use foldhash::{HashMap, HashSet};

use super::args::{Args, items};
use super::lookup::Hashed;
use super::size::reserve_values;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::{self, Object, Value, compare};

pub(super) const TABLE: BuiltinTable = &[("graph.reachable", reachable), ("graph.reachable_paths", paths)];

/// Searching an object for one key costs about as much as hashing this many.
const SEARCH_COST: usize = 16;

fn neighbours(edges: &Value) -> impl Iterator<Item = &Value> {
    items(edges).into_iter().flatten()
}

/// Searches the object until that has cost as much as a hash table of it would, and then builds one.
struct Graph<'a> {
    context: &'a Context,
    members: &'a Object,
    searches_left: usize,
    table: HashMap<Hashed<'a>, &'a Value>,
}

impl<'a> Graph<'a> {
    fn new(context: &'a Context, members: &'a Object) -> Self {
        Self { context, members, searches_left: 4 + members.len() / SEARCH_COST, table: HashMap::default() }
    }

    /// The result is the object's own value, so its address stands for the vertex.
    #[inline]
    fn edges(&mut self, vertex: &'a Value) -> Result<Option<&'a Value>, BuiltinError> {
        self.context.tick()?;
        if self.searches_left > 0 {
            self.searches_left -= 1;
            return Ok(self.members.get(vertex));
        }
        if self.table.is_empty() {
            reserve_values(self.context, self.members.len())?;
            self.table.reserve(self.members.len());
            self.table.extend(self.members.iter().map(|(vertex, edges)| (Hashed(vertex), edges)));
        }
        Ok(self.table.get(&Hashed(vertex)).copied())
    }
}

fn address(edges: &Value) -> usize {
    std::ptr::from_ref(edges).addr()
}

fn reachable(context: &Context, args: &[Value]) -> BuiltinResult {
    let mut graph = Graph::new(context, args.object(0)?);
    let mut pending = args.items(1)?.collect::<Vec<_>>();
    let mut seen = HashSet::default();
    let mut reached = Vec::new();
    while let Some(vertex) = pending.pop() {
        if let Some(edges) = graph.edges(vertex)?
            && seen.insert(address(edges))
        {
            reached.push((address(edges), vertex));
            pending.extend(neighbours(edges));
        }
    }
    // A compact object has its members in one sorted array, so this spares the set nearly all of its sorting.
    reached.sort_unstable_by_key(|(address, _)| *address);
    if !reached.is_sorted_by(|(_, left), (_, right)| compare(left, right).is_lt()) {
        reached.sort_by(|(_, left), (_, right)| compare(left, right));
    }
    Ok(value::set(reached.into_iter().map(|(_, vertex)| vertex.clone())))
}

/// A path ends where an edge leads nowhere or back into it. As in OPA, a first edge may lead back to the start.
fn paths(context: &Context, args: &[Value]) -> BuiltinResult {
    let mut graph = Graph::new(context, args.object(0)?);
    let mut found = Vec::new();
    let mut distinct = 0;
    for start in args.items(1)? {
        let Some(origin) = graph.edges(start)?.map(address) else { continue };
        let mut path: Vec<(usize, &Value)> = Vec::new();
        let mut on_path = HashSet::default();
        let mut pending = vec![(0, start)];
        while let Some((length, vertex)) = pending.pop() {
            path.drain(length..).for_each(|(left, _)| _ = on_path.remove(&left));
            let closes_a_cycle = |at: usize| length > 1 && (at == origin || on_path.contains(&at));
            let pending_before = pending.len();
            if let Some(edges) = graph.edges(vertex)?.filter(|edges| !closes_a_cycle(address(edges))) {
                path.push((address(edges), vertex));
                on_path.insert(address(edges));
                pending.extend(neighbours(edges).map(|next| (length + 1, next)));
            }
            if pending.len() == pending_before {
                found.push(Value::from(path.iter().map(|(_, vertex)| (*vertex).clone()).collect::<Vec<_>>()));
                // Many edges can end one path, and its copies must not pile up.
                if found.len() > 4096 + 4 * distinct {
                    sort_distinct(&mut found);
                    distinct = found.len();
                }
            }
        }
    }
    sort_distinct(&mut found);
    Ok(value::set(found))
}

fn sort_distinct(values: &mut Vec<Value>) {
    values.sort_by(compare);
    values.dedup_by(|next, last| compare(next, last).is_eq());
}

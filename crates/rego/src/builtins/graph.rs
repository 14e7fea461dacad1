//! `graph.*`. A graph is an object from each vertex to its neighbours; what is not a key is not a vertex.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::args::{Args, items, unsupported};
use super::lookup::Hashed;
use super::size::reserve_values;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::{self, Object, Value};

pub(super) const TABLE: BuiltinTable = &[("graph.reachable", reachable), ("graph.reachable_paths", paths)];

/// A walk may search the object once for this many of its keys, which costs a fraction of what hashing them all does.
const KEYS_FOR_SEARCH: usize = 64;

fn neighbours(edges: &Value) -> impl Iterator<Item = &Value> {
    items(edges).into_iter().flatten()
}

/// Finds a vertex's number and its edges. `None` for what is not a vertex.
trait Graph<'a> {
    fn vertex(&mut self, name: &'a Value) -> Result<Option<(usize, &'a Value)>, Stop>;
}

enum Stop {
    /// Searching has cost as much as a table would.
    NeedsTable,
    Failed(BuiltinError),
}

/// For a walk through a small part of the graph. Vertices are numbered as they are met.
struct Searched<'a> {
    members: &'a Object,
    numbers: HashMap<Hashed<'a>, usize>,
    searches_left: usize,
}

impl<'a> Graph<'a> for Searched<'a> {
    fn vertex(&mut self, name: &'a Value) -> Result<Option<(usize, &'a Value)>, Stop> {
        self.searches_left = self.searches_left.checked_sub(1).ok_or(Stop::NeedsTable)?;
        let next = self.numbers.len();
        Ok(self.members.get(name).map(|edges| (*self.numbers.entry(Hashed(name)).or_insert(next), edges)))
    }
}

/// Vertices are numbered in the order in which a set holds them.
struct Table<'a>(HashMap<Hashed<'a>, (usize, &'a Value)>);

impl<'a> Graph<'a> for Table<'a> {
    fn vertex(&mut self, name: &'a Value) -> Result<Option<(usize, &'a Value)>, Stop> {
        Ok(self.0.get(&Hashed(name)).copied())
    }
}

/// Walks by searching the object and, if that goes far, again with a hash table of it.
fn walk<'a>(
    context: &Context,
    members: &'a Object,
    walk: impl Fn(&mut dyn Graph<'a>) -> Result<Value, Stop>,
) -> BuiltinResult {
    let searches_left = 8 + members.len() / KEYS_FOR_SEARCH;
    let mut outcome = walk(&mut Searched { members, numbers: HashMap::default(), searches_left });
    if matches!(outcome, Err(Stop::NeedsTable)) {
        reserve_values(context, 2 * members.len())?;
        let mut table = HashMap::with_capacity_and_hasher(members.len(), Default::default());
        table.extend(members.iter().enumerate().map(|(number, (name, edges))| (Hashed(name), (number, edges))));
        outcome = walk(&mut Table(table));
    }
    outcome.map_err(|stop| match stop {
        Stop::Failed(error) => error,
        Stop::NeedsTable => unsupported("a graph's table was not built"),
    })
}

/// The item with this number, which the list grows to hold.
fn slot<T: Default + Clone>(list: &mut Vec<T>, number: usize) -> Option<&mut T> {
    if number >= list.len() {
        list.resize(number + 1, T::default());
    }
    list.get_mut(number)
}

fn reachable(context: &Context, args: &[Value]) -> BuiltinResult {
    let members = args.object(0)?;
    let starts: Vec<_> = args.items(1)?.collect();
    walk(context, members, |graph| {
        let mut pending = starts.clone();
        let mut reached = Vec::new();
        while let Some(name) = pending.pop() {
            context.tick().map_err(Stop::Failed)?;
            if let Some((number, edges)) = graph.vertex(name)?
                && let Some(unreached @ None) = slot(&mut reached, number)
            {
                *unreached = Some(name);
                pending.extend(neighbours(edges));
            }
        }
        Ok(value::set(reached.into_iter().flatten().cloned()))
    })
}

/// A path ends where an edge leads nowhere or back into it. As in OPA, a first edge may lead back to the start.
fn paths(context: &Context, args: &[Value]) -> BuiltinResult {
    let members = args.object(0)?;
    let starts: Vec<_> = args.items(1)?.collect();
    walk(context, members, |graph| {
        let mut found = Paths::default();
        let mut is_on_path = Vec::new();
        let mut path: Vec<(usize, &Value)> = Vec::new();
        for start in &starts {
            let Some((origin, _)) = graph.vertex(start)? else { continue };
            let mut pending = vec![(0, *start)];
            while let Some((length, name)) = pending.pop() {
                context.tick().map_err(Stop::Failed)?;
                for (left, _) in path.drain(length..) {
                    slot(&mut is_on_path, left).into_iter().for_each(|is_on| *is_on = false);
                }
                let pending_before = pending.len();
                if let Some((number, edges)) = graph.vertex(name)?
                    && let Some(is_on) = slot(&mut is_on_path, number)
                    && (length <= 1 || number != origin && !*is_on)
                {
                    *is_on = true;
                    path.push((number, name));
                    pending.extend(neighbours(edges).map(|next| (length + 1, next)));
                }
                if pending.len() == pending_before {
                    found.add(&path);
                }
            }
        }
        Ok(found.into_set())
    })
}

/// Paths by the numbers of their vertices, which sort them far sooner than the values would.
#[derive(Default)]
struct Paths(BTreeMap<Vec<usize>, Value>);

impl Paths {
    fn add(&mut self, path: &[(usize, &Value)]) {
        let names = || path.iter().map(|(_, name)| Value::clone(name)).collect::<Vec<_>>().into();
        self.0.entry(path.iter().map(|(number, _)| *number).collect()).or_insert_with(names);
    }

    fn into_set(self) -> Value {
        value::set(self.0.into_values())
    }
}

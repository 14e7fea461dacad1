//! `graph.*`. A graph is an object from each vertex to its neighbours; what is not a key is not a vertex.

use super::args::{Args, items};
use super::{BuiltinResult, BuiltinTable, Context};
use crate::value::{Set, Value};

pub(super) const TABLE: BuiltinTable = &[("graph.reachable", reachable), ("graph.reachable_paths", paths)];

fn neighbours(edges: &Value) -> impl Iterator<Item = &Value> {
    items(edges).into_iter().flatten()
}

fn reachable(context: &Context, args: &[Value]) -> BuiltinResult {
    let graph = args.object(0)?;
    let mut pending = args.items(1)?.collect::<Vec<_>>();
    let mut reached = Set::new();
    while let Some(vertex) = pending.pop() {
        context.tick()?;
        if let Some(edges) = graph.get(vertex)
            && reached.insert(vertex.clone())
        {
            pending.extend(neighbours(edges));
        }
    }
    Ok(reached.into_value())
}

/// A path ends where an edge leads nowhere or back into it. As in OPA, a first edge may lead back to the start.
fn paths(context: &Context, args: &[Value]) -> BuiltinResult {
    let graph = args.object(0)?;
    let mut found = Set::new();
    for start in args.items(1)?.filter(|start| graph.contains_key(start)) {
        let mut path = Vec::new();
        let mut on_path = Set::new();
        let mut pending = vec![(0, start)];
        while let Some((length, vertex)) = pending.pop() {
            context.tick()?;
            path.drain(length..).for_each(|left| _ = on_path.remove(&left));
            let closes_a_cycle = length > 1 && (vertex == start || on_path.contains(vertex));
            let pending_before = pending.len();
            if let Some(edges) = graph.get(vertex).filter(|_| !closes_a_cycle) {
                path.push(vertex.clone());
                on_path.insert(vertex.clone());
                pending.extend(neighbours(edges).map(|next| (length + 1, next)));
            }
            if pending.len() == pending_before {
                found.insert(path.clone().into());
            }
        }
    }
    Ok(found.into_value())
}

//! Base data, as the engine reads it.
//!
//! OPA reads base data by a path of strings. So in a reference that starts with `data`, the number 2 finds
//! the member "2" and the string "0" finds an array's first item. Through a variable they find nothing.

use std::sync::{PoisonError, RwLock};

use foldhash::HashMap;

use crate::value::{Data, Value, number_text};

/// A node of no more packed bytes is unpacked each time that it is read. A larger one is unpacked at load, or read in
/// place. The tests' data is small, and must meet both.
pub const SMALL_NODE: usize = if cfg!(test) { 64 } else { 1 << 10 };
/// How many bytes of values one packed byte usually makes, at the most.
const UNPACKED_RATIO: usize = 16;

/// A path under `data`. A key that is computed is `None`.
pub type PathPattern = Vec<Option<Value>>;

/// Whether the pattern can lead to `path`, or to something above or under it. `None` stands for any key.
pub fn overlaps<'a>(pattern: impl Iterator<Item = Option<&'a Value>>, path: &[Value]) -> bool {
    pattern.zip(path).all(|(key, own)| key.is_none_or(|key| key == own))
}

/// Whether the key finds the same in base data as anywhere else.
pub fn is_plain(key: &Value) -> bool {
    matches!(key, Value::String(text) if text.parse::<i64>().is_err())
}

/// What `key` finds in a reference that starts with `data`.
#[inline]
pub fn stored_child(node: &Data, key: &Value) -> Option<Data> {
    match key {
        Value::Number(_) if node.is_object() => node.get(&number_text(key).into()),
        Value::String(text) if node.is_array() => node.get(&text.parse::<i64>().ok()?.into()),
        _ => node.get(key),
    }
}

pub fn stored_at(root: &Data, path: &[Value]) -> Option<Data> {
    path.iter().try_fold(root.clone(), |node, key| stored_child(&node, key))
}

/// About how much memory unpacking the node takes.
pub fn unpacked_size(node: &Data) -> usize {
    node.packed_size().saturating_mul(UNPACKED_RATIO)
}

/// The packed nodes at `pattern` that are not small.
pub fn large_nodes(node: &Data, pattern: &[Option<Value>]) -> Vec<Data> {
    match pattern.split_first() {
        _ if node.packed_size() <= SMALL_NODE => Vec::new(),
        None => vec![node.clone()],
        Some((Some(key), rest)) => stored_child(node, key).map(|child| large_nodes(&child, rest)).unwrap_or_default(),
        Some((None, rest)) => node.entries().flat_map(|(_, child)| large_nodes(&child, rest)).collect(),
    }
}

/// The nodes of one base document that were unpacked at load. Requests add none, so they cannot make it grow.
#[derive(Default)]
pub struct Unpacked(RwLock<HashMap<usize, Value>>);

impl Unpacked {
    pub fn get(&self, node: &Data) -> Option<Value> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(&node.id()).cloned()
    }

    pub fn keep(&self, node: &Data) -> Value {
        node.as_value().cloned().or_else(|| self.get(node)).unwrap_or_else(|| {
            let value = node.to_value();
            self.0.write().unwrap_or_else(PoisonError::into_inner).insert(node.id(), value.clone());
            value
        })
    }
}

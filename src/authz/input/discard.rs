//! Freeing an input.

use std::sync::Arc;

use regogate_rego::Value;

/// regorus frees a value without recursion, at several times the cost. An input's depth is bounded, so this recurses.
pub fn discard(value: Value) {
    match value {
        Value::Array(items) => {
            if let Some(items) = Arc::into_inner(items) {
                items.into_iter().for_each(discard);
            }
        }
        Value::Object(members) => {
            if let Some(members) = Arc::into_inner(members) {
                members.into_iter().for_each(|(_, member)| discard(member));
            }
        }
        _ => {}
    }
}

//! Data that an edit moved or reshaped together with the Rego that reads it.
//!
//! While that Rego is held back, the old Rego would find nothing in the new layout, and a list of blocked users would
//! block nobody. So it keeps those parts as they were. What was only removed or changed is never kept.

use std::collections::BTreeSet;
use std::mem::discriminant;

use regogate_rego::value::{Value, at};

type DataPaths = BTreeSet<Vec<Value>>;

pub fn keep_restructured(old: &Value, read_by_old: &DataPaths, new: &mut Value, read_by_new: &DataPaths) {
    let is_destination = |path: &Vec<Value>| is_missing(old, path) && !is_missing(new, path);
    let has_destination = read_by_new.difference(read_by_old).any(is_destination);
    for path in read_by_old.iter().filter(|path| !is_missing(old, path)) {
        let is_moved = has_destination && is_missing(new, path) && !read_by_new.contains(path);
        if is_moved {
            edit(new, path, |place| place.clone_from(at(old, path)));
        } else if !is_missing(new, path) {
            edit(new, path, |place| keep_reshaped(at(old, path), place));
        }
    }
}

fn is_missing(data: &Value, path: &[Value]) -> bool {
    *at(data, path) == Value::Undefined
}

fn keep_reshaped(old: &Value, new: &mut Value) {
    if is_reshaped(old, new) {
        new.clone_from(old);
    } else if let (Value::Object(were), Ok(members)) = (old, new.as_object_mut()) {
        for (key, was) in were.iter() {
            members.get_mut(key).into_iter().for_each(|member| keep_reshaped(was, member));
        }
    }
}

/// The type differs, or a list's items have another type or renamed fields. `null` and `false` take a right away.
fn is_reshaped(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Null | Value::Bool(false), _) | (_, Value::Null | Value::Bool(false)) => false,
        (Value::Array(were), Value::Array(are)) => {
            let was_kind = |item: &Value| were.iter().any(|was| discriminant(was) == discriminant(item));
            let has_other_items = !were.is_empty() && are.iter().next().is_some_and(|item| !was_kind(item));
            let old_fields = fields(were.as_slice());
            let new_fields = fields(are.as_slice());
            has_other_items || !old_fields.is_subset(&new_fields) && !new_fields.is_subset(&old_fields)
        }
        _ => discriminant(old) != discriminant(new),
    }
}

fn fields(items: &[Value]) -> BTreeSet<&Value> {
    let records = items.iter().filter_map(|item| item.as_object().ok());
    records.flat_map(|record| record.iter().map(|(key, _)| key)).collect()
}

/// Makes the objects on the way. Where the data has something else on the way, it stands.
fn edit(data: &mut Value, path: &[Value], change: impl FnOnce(&mut Value)) {
    let Some((key, rest)) = path.split_first() else { return change(data) };
    let Ok(members) = data.as_object_mut() else { return };
    let mut inner = members.remove(key).unwrap_or_else(Value::new_object);
    edit(&mut inner, rest, change);
    members.insert(key.clone(), inner);
}

//! Data that an edit moved or reshaped together with the Rego that reads it.
//!
//! While that Rego is held back, the old Rego would find nothing in the new layout, and a list of blocked users would
//! block nobody. So it keeps those parts as they were. What was only removed or changed is never kept.

use std::collections::BTreeSet;

use regogate_rego::value::{Data, Value, type_name};

use crate::watch::{Allowance, DoesNotFitError};

type DataPaths = BTreeSet<Vec<Value>>;

/// What it takes to replace a member of a packed object, and for each of that object's members.
const REPLACED_BYTES: usize = 256;
const MEMBER_BYTES: usize = 16;

pub fn keep_restructured(
    old: &Data,
    read_by_old: &DataPaths,
    new: &mut Data,
    read_by_new: &DataPaths,
) -> Result<(), DoesNotFitError> {
    let is_destination = |path: &Vec<Value>| old.at(path).is_none() && new.at(path).is_some();
    let has_destination = read_by_new.difference(read_by_old).any(is_destination);
    let mut allowance = Allowance::default();
    for path in read_by_old {
        let Some(was) = old.at(path) else { continue };
        let kept = match new.at(path) {
            Some(is) => with_old_shapes(&was, &is, &mut allowance)?,
            None => (has_destination && !read_by_new.contains(path)).then_some(was),
        };
        if let Some(kept) = kept {
            put(new, path, kept);
        }
    }
    Ok(())
}

/// `new`, with what `old` has wherever it is reshaped. `None` if it is reshaped nowhere.
fn with_old_shapes(old: &Data, new: &Data, allowance: &mut Allowance) -> Result<Option<Data>, DoesNotFitError> {
    if old.as_value().is_none() && old.id() == new.id() {
        return Ok(None);
    } else if is_reshaped(old, new) {
        return Ok(Some(old.clone()));
    } else if !old.is_object() {
        return Ok(None);
    }
    let mut changed: Option<Data> = None;
    for (key, was) in old.entries() {
        let Some(is) = new.get(&key) else { continue };
        if let Some(kept) = with_old_shapes(&was, &is, allowance)? {
            let table = if changed.is_none() { new.len() * MEMBER_BYTES } else { 0 };
            allowance.take(table + REPLACED_BYTES, new.packed_size())?;
            changed.get_or_insert_with(|| new.clone()).insert(key, kept);
        }
    }
    Ok(changed)
}

/// The type differs, or a list's items have another type or renamed fields. `null` and `false` take a right away.
fn is_reshaped(old: &Data, new: &Data) -> bool {
    let takes_away = |data: &Data| matches!(data.as_value(), Some(Value::Null | Value::Bool(false)));
    if takes_away(old) || takes_away(new) {
        return false;
    } else if !old.is_array() || !new.is_array() {
        return type_of(old) != type_of(new);
    }
    let was_kind = |item: &Data| old.entries().any(|(_, was)| type_of(&was) == type_of(item));
    let has_other_items = !old.is_empty() && new.entry(0).is_some_and(|(_, item)| !was_kind(&item));
    let old_fields = fields(old);
    let new_fields = fields(new);
    has_other_items || !old_fields.is_subset(&new_fields) && !new_fields.is_subset(&old_fields)
}

fn type_of(data: &Data) -> &'static str {
    match data.as_value() {
        Some(value) => type_name(value),
        None if data.is_array() => "array",
        None => "object",
    }
}

fn fields(list: &Data) -> BTreeSet<Value> {
    let mut fields = BTreeSet::new();
    for (_, record) in list.entries().filter(|(_, item)| item.is_object()) {
        fields.extend(record.entries().map(|(key, _)| key));
    }
    fields
}

/// Makes the objects on the way. Where the data has something else on the way, it stands.
fn put(data: &mut Data, path: &[Value], node: Data) {
    let Some((key, rest)) = path.split_first() else { return *data = node };
    if data.is_object() {
        let mut inner = data.get(key).unwrap_or_default();
        put(&mut inner, rest, node);
        data.insert(key.clone(), inner);
    }
}

#[cfg(test)]
mod tests {
    use regogate_rego::value::json;

    use super::*;

    #[test]
    fn packed_data_keeps_what_was_moved_or_reshaped_and_stays_packed() {
        let pack = |text: &str| Data::pack_json(text.as_bytes(), usize::MAX).unwrap();
        let paths = |names: [&str; 2]| names.map(|name| vec![Value::from(name)]).into();
        let old = pack(r#"{"blocked": ["b"], "users": {"a": {"roles": ["x"]}, "b": {"roles": ["x"]}, "c": {}}}"#);
        let mut new = pack(r#"{"banned": ["b"], "users": {"a": {"roles": {"x": 1}}, "b": {"roles": ["y"]}}}"#);
        keep_restructured(&old, &paths(["blocked", "users"]), &mut new, &paths(["banned", "users"])).unwrap();
        let expected = r#"{"banned":["b"],"blocked":["b"],"users":{"a":{"roles":["x"]},"b":{"roles":["y"]}}}"#;
        assert_eq!(json::to_string(&new.to_value()), expected);
        assert_eq!(new.at(&["users".into(), "b".into()]).unwrap().as_value(), None);
    }
}

//! What was written to one version of the files, carried over to the next.
//!
//! Each function takes the `old` files, what writes made of them, and the `new` files. A document or a module that
//! both have changed is the new files', since that change is the later one.

use std::collections::BTreeMap;

use regogate_rego::Source;
use regogate_rego::value::bytes::to_text;
use regogate_rego::value::{Data, as_str};

use super::module_id;
use crate::policy::patch::{self, Action, Operation, PatchError};
use crate::watch::Allowance;

/// As deep as a write's own path can go.
const MAX_DEPTH: usize = 128;

pub fn modules(old: &[Source], written: &[Source], new: &[Source]) -> Vec<Source> {
    let [old, written, new] =
        [old, written, new].map(|sources| sources.iter().map(|source| (module_id(source), source)).collect());
    let [old, written, new]: [BTreeMap<&str, &Source>; 3] = [old, written, new];
    let is_unedited = |id: &str| old.get(id) == new.get(id);
    let kept = written.iter().filter(|(id, _)| is_unedited(id));
    let edited = new.iter().filter(|(id, _)| !is_unedited(id));
    kept.chain(edited).map(|(_, source)| Source::clone(source)).collect()
}

pub fn data(old: &Data, written: &Data, new: &Data) -> Result<Data, PatchError> {
    let mut operations = Vec::new();
    let [old_root, written_root, new_root] = [old, written, new].map(|root| Some(root.clone()));
    find_writes(&Versions { old: old_root, written: written_root, new: new_root }, &mut Vec::new(), &mut operations);
    patch::apply(new, operations, &mut Allowance::default())
}

/// What each has at one path.
struct Versions {
    old: Option<Data>,
    written: Option<Data>,
    new: Option<Data>,
}

/// Adds the operations that do to `new` what writes did to `old`, where the files have not changed.
fn find_writes(versions: &Versions, path: &mut Vec<String>, operations: &mut Vec<Operation>) {
    let Versions { old, written, new } = versions;
    if written == old {
        return;
    }
    if new == old {
        let action = written.clone().map_or(Action::Remove, Action::Upsert);
        return operations.push(Operation { path: path.clone(), action });
    }
    if path.len() == MAX_DEPTH || ![old, written, new].into_iter().flatten().all(Data::is_object) {
        return;
    }
    let kept_or_added = written.iter().flat_map(Data::entries).map(|(key, _)| key);
    let is_removed = |key: &_| written.as_ref().is_none_or(|written| written.get(key).is_none());
    let removed = old.iter().flat_map(Data::entries).map(|(key, _)| key).filter(is_removed);
    for key in kept_or_added.chain(removed) {
        let Some(name) = as_str(&key) else { continue };
        let member = |node: &Option<Data>| node.as_ref()?.get(&key);
        path.push(to_text(name).into());
        find_writes(&Versions { old: member(old), written: member(written), new: member(new) }, path, operations);
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use regogate_rego::value::json;

    use super::*;

    #[test]
    fn the_later_change_to_a_document_wins_and_the_rest_of_both_is_kept() {
        for [old, written, new, expected] in [
            ["{}", r#"{"a":1}"#, "{}", r#"{"a":1}"#],
            ["{}", r#"{"a":{"b":1}}"#, r#"{"a":{"c":2}}"#, r#"{"a":{"b":1,"c":2}}"#],
            [r#"{"a":1}"#, r#"{"a":2}"#, r#"{"a":3}"#, r#"{"a":3}"#],
            [r#"{"a":1}"#, r#"{"a":2}"#, "{}", "{}"],
            [r#"{"a":1,"b":1}"#, r#"{"b":1}"#, r#"{"a":1,"b":2}"#, r#"{"b":2}"#],
            [r#"{"a":{"b":1,"c":1}}"#, "{}", r#"{"a":{"b":1,"c":2}}"#, r#"{"a":{"c":2}}"#],
            [r#"{"a":{"b":1}}"#, r#"{"a":{"b":1,"c":2}}"#, "{}", r#"{"a":{"c":2}}"#],
            [r#"{"a":[1]}"#, r#"{"a":[1,2]}"#, r#"{"a":[]}"#, r#"{"a":[]}"#],
            [r#"{"a":{"b":1}}"#, r#"{"a":{"b":1,"c":2}}"#, r#"{"a":3}"#, r#"{"a":3}"#],
        ] {
            let plain = |text: &str| Data::from(json::parse(text.as_bytes()).unwrap());
            let packed = |text: &str| Data::pack_json(text.as_bytes(), &mut Allowance::default()).unwrap();
            for read in [&plain as &dyn Fn(&str) -> Data, &packed] {
                let rebased = data(&read(old), &read(written), &read(new)).unwrap();
                assert_eq!(json::to_string(&rebased.to_value()), expected, "{old} {written} {new}");
            }
        }
    }

    #[test]
    fn a_module_that_was_written_stays_so_until_its_file_changes() {
        let read = |listed: &str| -> Vec<Source> {
            listed
                .split(' ')
                .filter_map(|one| one.split_once('='))
                .map(|(name, text)| Source::new(name, text))
                .collect()
        };
        let rebased = modules(&read("/a=1 /b=1 /c=1 /d=1"), &read("a=2 b=2 e=2"), &read("/a=1 /b=3 /c=1 /d=3"));
        assert_eq!(rebased, read("a=2 e=2 /b=3 /d=3"));
    }
}

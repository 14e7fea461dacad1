//! Changes to the base document, with the meaning that OPA's store gives them: for delta bundles and the Data API.
//!
//! Only the objects and arrays on a changed path are copied, each once for a whole list of operations, and the rest is
//! shared with the version before. A packed object stays packed. A large packed array is packed again.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use regogate_rego::Value;
use regogate_rego::value::bytes::from_text;
use regogate_rego::value::json::Json;
use regogate_rego::value::{Data, PackError};
use serde::{Serialize, Serializer};

use crate::watch::Allowance;

/// The most keys in a path.
const MAX_PATH: usize = 128;
/// A node of up to so many packed bytes becomes a plain value, so that it does not keep its whole document alive.
const MAX_UNPACKED: usize = 16 << 10;
/// How many bytes a packed byte usually comes to as a value, and as JSON.
const UNPACKED_BYTES: usize = 16;
const JSON_BYTES: usize = 4;
/// What an entry takes in the copy of its object or array.
const ENTRY_BYTES: usize = size_of::<Draft>();

/// One change.
#[derive(Debug, Clone)]
pub struct Operation {
    /// The keys and array positions from the root of `data`.
    pub path: Vec<String>,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    /// JSON Patch's `add`: sets a member, inserts before an item, or appends at `-`. The parent must exist.
    Add(Data),
    /// A delta bundle's `upsert`: `Add`, after making the objects that lead to it.
    Upsert(Data),
    /// HTTP's `PUT`: as `Upsert`, but it cannot append to an array.
    Put(Data),
    /// What is there must exist.
    Replace(Data),
    /// What is there must exist.
    Remove,
}

/// Each variant but the last is one of OPA's storage errors, and has the operation's path.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PatchError {
    #[error("{0:.200}: document does not exist")]
    NotFound(String),
    #[error("{0:.200}: the path leads through a value that is not an object")]
    Conflict(String),
    #[error("{0:.200}: {1}")]
    Invalid(String, &'static str),
    #[error("the patched data cannot be held: {0}")]
    TooLarge(String),
}

/// The keys of a JSON Pointer. As in OPA, slashes at its ends do not count, and it is percent-decoded first.
pub fn parse_pointer(pointer: &str) -> Option<Vec<String>> {
    let key = |written: &str| {
        let is_escape = |rest: &str| rest.get(..2).is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
        let is_well_formed = written.split('%').skip(1).all(is_escape);
        let decoded = percent_decode_str(written).decode_utf8().ok().filter(|_| is_well_formed)?;
        Some(decoded.replace("~1", "/").replace("~0", "~"))
    };
    pointer.trim_matches('/').split_terminator('/').map(key).collect()
}

/// `data` after all of `operations` in turn, or the first one's failure.
pub fn apply(data: &Data, operations: Vec<Operation>, allowance: &mut Allowance) -> Result<Data, PatchError> {
    let mut root = Draft::Whole(data.clone());
    for operation in operations {
        root.apply(operation, allowance)?;
    }
    root.finish(allowance)
}

/// A node while it is being changed.
enum Draft {
    Whole(Data),
    Object(Box<ObjectDraft>),
    Array(Vec<Draft>),
}

struct ObjectDraft {
    base: Data,
    /// The members that operations have reached. `None` is one that is not there.
    reached: BTreeMap<String, Option<Draft>>,
}

impl ObjectDraft {
    fn member(&mut self, key: &str) -> &mut Option<Draft> {
        self.reached.entry(key.into()).or_insert_with(|| self.base.get(&from_text(key)).map(Draft::Whole))
    }

    fn finish(self, allowance: &mut Allowance) -> Result<Data, PatchError> {
        let mut object = self.base;
        // New members go in together, so that the others move once.
        let mut added = Data::default();
        for (key, member) in self.reached {
            let key = from_text(&key);
            match member {
                None => _ = object.remove(&key),
                Some(member) if object.get(&key).is_some() => object.insert(key, member.finish(allowance)?),
                Some(member) => added.insert(key, member.finish(allowance)?),
            }
        }
        object.merge(&added, &mut *allowance).map_err(|_| too_large(allowance.refusal(object.packed_size())))?;
        Ok(object)
    }
}

impl Draft {
    fn apply(&mut self, Operation { path, action }: Operation, allowance: &mut Allowance) -> Result<(), PatchError> {
        let shown = || format!("/{}", path.join("/"));
        let not_found = || PatchError::NotFound(shown());
        if path.len() > MAX_PATH {
            return Err(PatchError::Invalid(shown(), "the path has more than 128 keys"));
        }
        let makes_parents = matches!(action, Action::Upsert(_) | Action::Put(_));
        let is_put = matches!(action, Action::Put(_));
        let must_exist = matches!(action, Action::Replace(_) | Action::Remove);
        let value = match action {
            Action::Add(value) | Action::Upsert(value) | Action::Put(value) | Action::Replace(value) => {
                Some(unpacked_if_small(value, allowance)?)
            }
            Action::Remove => None,
        };
        let Some((last, parents)) = path.split_last() else {
            let root = value.filter(Data::is_object);
            *self = Self::Whole(root.ok_or_else(|| PatchError::Invalid(shown(), "the root must stay an object"))?);
            return Ok(());
        };

        let mut parent = self.open(allowance)?;
        for key in parents {
            let missing = || if makes_parents { PatchError::Conflict(shown()) } else { not_found() };
            parent = parent.child(key, makes_parents).ok_or_else(missing)?.open(allowance)?;
        }
        let value = value.map(Self::Whole);
        match parent {
            Self::Object(object) => {
                let member = object.member(last);
                if must_exist && member.is_none() {
                    return Err(not_found());
                }
                *member = value;
            }
            Self::Array(items) => {
                let position = if last == "-" { Some(items.len()) } else { last.parse().ok() };
                let is_at_end = position == Some(items.len());
                match (position.filter(|position| *position < items.len()), value) {
                    (Some(position), value) if must_exist => _ = items.splice(position..=position, value),
                    (Some(position), Some(value)) => items.insert(position, value),
                    _ if is_put => return Err(PatchError::Conflict(shown())),
                    (_, Some(value)) if is_at_end && !must_exist => items.push(value),
                    _ if is_at_end => return Err(PatchError::Invalid(shown(), "only an addition can be past the end")),
                    _ => return Err(not_found()),
                }
            }
            Self::Whole(_) if is_put => return Err(PatchError::Conflict(shown())),
            Self::Whole(_) => return Err(not_found()),
        }
        Ok(())
    }

    /// Makes an object or an array ready to be changed.
    fn open(&mut self, allowance: &mut Allowance) -> Result<&mut Self, PatchError> {
        if let Self::Whole(data) = self {
            allowance.take(data.len() * ENTRY_BYTES, data.len()).map_err(too_large)?;
            if data.is_object() {
                *self = Self::Object(Box::new(ObjectDraft { base: data.clone(), reached: BTreeMap::new() }));
            } else if data.is_array() {
                *self = Self::Array(data.entries().map(|(_, item)| Self::Whole(item)).collect());
            }
        }
        Ok(self)
    }

    fn child(&mut self, key: &str, makes_missing: bool) -> Option<&mut Self> {
        match self {
            Self::Object(object) => {
                let member = object.member(key);
                if makes_missing && member.is_none() {
                    *member = Some(Self::Whole(Data::default()));
                }
                member.as_mut()
            }
            Self::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
            Self::Whole(_) => None,
        }
    }

    fn finish(self, allowance: &mut Allowance) -> Result<Data, PatchError> {
        match self {
            Self::Whole(data) => Ok(data),
            Self::Object(object) => object.finish(allowance),
            Self::Array(items) => {
                let items = items.into_iter().map(|item| item.finish(allowance)).collect::<Result<Vec<_>, _>>()?;
                array_of(items, allowance)
            }
        }
    }
}

fn unpacked_if_small(data: Data, allowance: &mut Allowance) -> Result<Data, PatchError> {
    let size = data.packed_size();
    if size > MAX_UNPACKED {
        return Ok(data);
    }
    allowance.take(size * UNPACKED_BYTES, size).map_err(too_large)?;
    Ok(data.to_value().into())
}

fn array_of(items: Vec<Data>, allowance: &mut Allowance) -> Result<Data, PatchError> {
    // A scalar is plain even in a packed array, so the count tells too whether the array is large.
    let size = items.len() + items.iter().map(Data::packed_size).sum::<usize>();
    if size <= MAX_UNPACKED {
        allowance.take(size * UNPACKED_BYTES, size).map_err(too_large)?;
        return Ok(Value::from(items.iter().map(Data::to_value).collect::<Vec<_>>()).into());
    }
    allowance.take(size * JSON_BYTES, size).map_err(too_large)?;
    let mut text = Vec::new();
    serde_json::Serializer::new(&mut text).collect_seq(items.into_iter().map(AsJson)).map_err(too_large)?;
    Data::pack_json(&text, &mut *allowance).map_err(|error| match error {
        PackError::Invalid(cause) => too_large(cause),
        PackError::TooLarge => too_large(allowance.refusal(text.len())),
    })
}

fn too_large(cause: impl ToString) -> PatchError {
    PatchError::TooLarge(cause.to_string())
}

/// Serializes a node without unpacking it.
struct AsJson(Data);

impl Serialize for AsJson {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let entries = self.0.entries();
        match self.0.as_value() {
            Some(value) => Json(value).serialize(out),
            None if self.0.is_object() => {
                out.collect_map(entries.map(|(key, member)| (Self(key.into()), Self(member))))
            }
            None => out.collect_seq(entries.map(|(_, item)| Self(item))),
        }
    }
}

#[cfg(test)]
mod tests {
    use regogate_rego::value::json;

    use super::*;

    fn packed(text: &str) -> Data {
        Data::pack_json(text.as_bytes(), usize::MAX).unwrap()
    }

    fn patched(data: &Data, operations: &[(&str, Action)]) -> Result<Data, PatchError> {
        let operation =
            |(path, action): &(&str, Action)| Operation { path: parse_pointer(path).unwrap(), action: action.clone() };
        apply(data, operations.iter().map(operation).collect(), &mut Allowance::default())
    }

    #[test]
    fn operations_mean_the_same_on_packed_and_on_plain_data() {
        let nine = || packed("9");
        let conflict = "the path leads through a value that is not an object";
        for (path, action, outcome) in [
            ("/a/0", Action::Add(nine()), Ok(r#"{"a":[9,1,{"b":2}],"n":1}"#)),
            ("/a/-", Action::Upsert(nine()), Ok(r#"{"a":[1,{"b":2},9],"n":1}"#)),
            ("/a/2", Action::Add(nine()), Ok(r#"{"a":[1,{"b":2},9],"n":1}"#)),
            ("/a/0", Action::Replace(nine()), Ok(r#"{"a":[9,{"b":2}],"n":1}"#)),
            ("/a/0", Action::Remove, Ok(r#"{"a":[{"b":2}],"n":1}"#)),
            ("/a/1/b", Action::Remove, Ok(r#"{"a":[1,{}],"n":1}"#)),
            ("x~1y/%20~01/", Action::Put(nine()), Ok(r#"{"a":[1,{"b":2}],"n":1,"x/y":{" ~1":9}}"#)),
            ("/", Action::Replace(packed("{}")), Ok("{}")),
            ("/", Action::Replace(nine()), Err("the root must stay an object")),
            ("/", Action::Remove, Err("the root must stay an object")),
            ("/x/y", Action::Add(nine()), Err("does not exist")),
            ("/x", Action::Replace(nine()), Err("does not exist")),
            ("/a/3", Action::Add(nine()), Err("does not exist")),
            ("/a/2", Action::Remove, Err("past the end")),
            ("/a/-", Action::Put(nine()), Err(conflict)),
            ("/n/x/y", Action::Upsert(nine()), Err(conflict)),
            ("/n/x", Action::Upsert(nine()), Err("does not exist")),
        ] {
            let before = packed(r#"{"a": [1, {"b": 2}], "n": 1}"#);
            for before in [before.to_value().into(), before] {
                match (patched(&before, &[(path, action.clone())]), outcome) {
                    (Ok(after), Ok(wanted)) => assert_eq!(json::to_string(&after.to_value()), wanted),
                    (Err(error), Err(wanted)) => assert!(error.to_string().contains(wanted), "{path}: {error}"),
                    (other, _) => panic!("{path} {action:?}: {other:?}"),
                }
            }
        }
    }

    #[test]
    fn what_no_operation_reaches_is_shared_and_a_large_array_stays_packed() {
        let records: Vec<_> =
            (0..5000).map(|n| format!(r#"{{"n":{n},"x":1.5,"big":12345678901234567890123}}"#)).collect();
        let before = packed(&format!(r#"{{"changed": [{0}], "kept": [{0}]}}"#, records.join(",")));
        let after = patched(&before, &[("/changed/0/n", Action::Replace(packed("7"))), ("/changed/1", Action::Remove)]);
        let part = |data: &Data, key: &str| data.get(&key.into()).unwrap();
        let after = after.unwrap();
        assert_eq!(part(&after, "kept").id(), part(&before, "kept").id());
        let wanted = format!("[{},{}]", records[0].replace(":0", ":7"), records[2..].join(","));
        assert_eq!(part(&after, "changed"), packed(&wanted));
        assert!(part(&after, "changed").as_value().is_none());
    }

    #[test]
    fn a_pointer_with_a_bad_escape_is_refused() {
        assert_eq!(["/a%2", "/a%zz", "/%ff"].map(parse_pointer), [None, None, None]);
    }
}

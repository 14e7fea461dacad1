//! `json.filter`, `json.remove` and `json.pointer_escape`, and the paths that they share with `json.patch`.

use std::collections::BTreeMap;

use super::args::{Args, undefined};
use super::lookup::sorted_object;
use super::size::{MAX_DEPTH, too_deep};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::{self, Value};

pub(super) const TABLE: BuiltinTable = &[
    ("json.filter", |context, args| select(context, args, true)),
    ("json.pointer_escape", |_, args| Ok(args.string(0)?.replace('~', "~0").replace('/', "~1").into())),
    ("json.remove", |context, args| select(context, args, false)),
];

/// The keys of a JSON pointer, whose leading slashes are optional, or of an array.
pub fn steps(path: &Value) -> Result<Vec<Value>, BuiltinError> {
    let steps: Vec<Value> = match path {
        Value::String(text) if text.is_empty() => Vec::new(),
        Value::String(text) => {
            let parts = text.trim_start_matches('/').split('/').take(MAX_DEPTH + 1);
            let unescaped = |part: &str| part.replace("~1", "/").replace("~0", "~").into();
            parts.map(|part| if part.contains('~') { unescaped(part) } else { part.into() }).collect()
        }
        Value::Array(steps) => steps.to_vec(),
        _ => return Err(undefined("a path must be a string or an array")),
    };
    if steps.len() > MAX_DEPTH { Err(too_deep()) } else { Ok(steps) }
}

#[derive(Default)]
struct Paths {
    ends_here: bool,
    onward: BTreeMap<Value, Paths>,
}

fn select(context: &Context, args: &[Value], keep: bool) -> BuiltinResult {
    args.object(0)?;
    let mut paths = Paths::default();
    for path in args.items(1)? {
        context.tick()?;
        let last = steps(path)?.into_iter().fold(&mut paths, |paths, step| paths.onward.entry(step).or_default());
        last.ends_here = true;
    }
    Ok(paths.prune(args.value(0), keep))
}

impl Paths {
    /// `whole` with only what the paths lead to, or with all but that.
    fn prune(&self, whole: &Value, keep: bool) -> Value {
        let kept = |key: &Value, item: &Value| match self.onward.get(key) {
            None => (!keep).then(|| item.clone()),
            Some(paths) if paths.ends_here => keep.then(|| item.clone()),
            Some(paths) => Some(paths.prune(item, keep)),
        };
        match whole {
            Value::Object(members) if keep => {
                sorted_object(self.onward.keys().filter_map(|key| Some((key.clone(), kept(key, members.get(key)?)?))))
            }
            Value::Object(members) => {
                sorted_object(members.iter().filter_map(|(key, item)| Some((key.clone(), kept(key, item)?))))
            }
            Value::Set(items) => value::set(items.iter().filter_map(|item| kept(item, item))),
            // Only a string names a position: `["a", "0"]` does, and `["a", 0]` does not.
            Value::Array(items) => {
                let items = items.iter().enumerate().filter_map(|(at, item)| kept(&at.to_string().into(), item));
                items.collect::<Vec<_>>().into()
            }
            scalar => scalar.clone(),
        }
    }
}

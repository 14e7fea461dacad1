//! `json.patch`: RFC 6902, and sets, in which an item is its own key.

use std::sync::Arc;

use super::args::{Args, integer, string, undefined};
use super::pointers::steps;
use super::size::check_tree;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::{Array, Value, defined};

pub(super) const TABLE: BuiltinTable = &[("json.patch", patch)];

fn patch(context: &Context, args: &[Value]) -> BuiltinResult {
    let mut document = args.value(0).clone();
    let operations = args.array(1)?;
    for position in 0..operations.len() {
        context.tick()?;
        let operation = operations.object(position)?;
        let field = |name: &str| operation.get(&name.into()).ok_or_else(|| undefined("an attribute is missing"));
        let path = steps(field("path")?)?;
        let added = match string(field("op")?)? {
            "add" => field("value")?.clone(),
            "copy" => find(&document, &steps(field("from")?)?).ok_or_else(does_not_apply)?.clone(),
            "move" => take(&mut document, &steps(field("from")?)?).ok_or_else(does_not_apply)?,
            "replace" => {
                take(&mut document, &path).ok_or_else(does_not_apply)?;
                field("value")?.clone()
            }
            "remove" if take(&mut document, &path).is_some() => continue,
            "test" if find(&document, &path) == Some(field("value")?) => continue,
            _ => return Err(does_not_apply()),
        };
        // A few copies of the document into itself would make it vast, or too deep to drop.
        check_tree(context, &added, path.len(), 0)?;
        put(&mut document, &path, added).ok_or_else(does_not_apply)?;
    }
    defined(document).ok_or_else(does_not_apply)
}

fn does_not_apply() -> BuiltinError {
    undefined("the patch does not apply")
}

fn position(step: &Value, length: usize) -> Option<usize> {
    let number = match step {
        Value::String(text) if &**text == "-" => return Some(length),
        Value::String(text) => text.parse().ok().filter(|_| &**text == "0" || !text.starts_with('0')),
        _ => integer(step),
    };
    usize::try_from(number?).ok()
}

fn find<'a>(document: &'a Value, path: &[Value]) -> Option<&'a Value> {
    let found = path.iter().try_fold(document, |value, step| match value {
        Value::Object(members) => members.get(step),
        Value::Array(items) => items.get(position(step, items.len())?),
        Value::Set(items) => items.get(step),
        _ => None,
    });
    found.filter(|value| !matches!(value, Value::Undefined))
}

/// Changes the value at `path`, copying only the collections on the way that others share.
fn edit<T>(value: &mut Value, path: &[Value], change: impl FnOnce(&mut Value) -> Option<T>) -> Option<T> {
    let Some((step, rest)) = path.split_first() else { return change(value) };
    match value {
        Value::Object(members) => edit(Arc::make_mut(members).get_mut(step)?, rest, change),
        Value::Array(items) => {
            let at = position(step, items.len())?;
            edit(Arc::make_mut(items).get_mut(at)?, rest, change)
        }
        Value::Set(items) => {
            let items = Arc::make_mut(items);
            let mut item = step.clone();
            let result = items.remove(step).then(|| edit(&mut item, rest, change))?;
            items.insert(item);
            result
        }
        _ => None,
    }
}

fn take(document: &mut Value, path: &[Value]) -> Option<Value> {
    let Some((last, path)) = path.split_last() else { return defined(std::mem::replace(document, Value::Undefined)) };
    edit(document, path, |parent| match parent {
        Value::Object(members) => Arc::make_mut(members).remove(last),
        Value::Set(items) => Arc::make_mut(items).remove(last).then(|| last.clone()),
        Value::Array(items) => {
            let at = position(last, items.len()).filter(|at| *at < items.len())?;
            Some(as_vector(Arc::make_mut(items), |items| items.remove(at)))
        }
        _ => None,
    })
}

fn put(document: &mut Value, path: &[Value], value: Value) -> Option<()> {
    let Some((last, path)) = path.split_last() else {
        *document = value;
        return Some(());
    };
    edit(document, path, |parent| {
        match parent {
            Value::Object(members) => _ = Arc::make_mut(members).insert(last.clone(), value),
            Value::Set(items) if *last == value => _ = Arc::make_mut(items).insert(value),
            Value::Array(items) => {
                let at = position(last, items.len()).filter(|at| *at <= items.len())?;
                as_vector(Arc::make_mut(items), |items| items.insert(at, value));
            }
            _ => return None,
        }
        Some(())
    })
}

fn as_vector<T>(array: &mut Array, change: impl FnOnce(&mut Vec<Value>) -> T) -> T {
    let mut items = std::mem::take(array).into_vec();
    let result = change(&mut items);
    *array = items.into();
    result
}

//! `urlquery.*`.

use std::collections::BTreeMap;

use super::args::{Args, string, undefined};
use super::json::by_name;
use super::size::check_tree;
use super::uri::{QUERY, escape, unescape};
use super::{BuiltinResult, BuiltinTable, Context};
use crate::value::{Value, object};

pub(super) const TABLE: BuiltinTable = &[
    ("urlquery.decode", |_, args| decode(args.string(0)?)),
    ("urlquery.decode_object", decode_object),
    ("urlquery.encode", |_, args| Ok(encode(args.string(0)?).into())),
    ("urlquery.encode_object", encode_object),
];

/// Go's limit.
const MAX_PARAMETERS: usize = 10_000;

pub(super) fn encode(text: &str) -> String {
    escape(text, QUERY).replace(' ', "+")
}

fn decode(text: &str) -> BuiltinResult {
    unescape(&text.replace('+', " ")).ok_or_else(|| undefined("invalid URL escape"))
}

fn encode_object(context: &Context, args: &[Value]) -> BuiltinResult {
    check_tree(context, args.value(0), 0, 0)?;
    let mut pairs = Vec::new();
    for (name, values) in by_name(context, args.object(0)?)? {
        let name = encode(&name);
        let values = std::slice::from_ref(values);
        let values = match values.string(0) {
            Ok(only) => vec![only],
            Err(_) => values.items(0)?.map(string).collect::<Result<_, _>>()?,
        };
        for value in values {
            context.tick()?;
            pairs.push(format!("{name}={}", encode(value)));
        }
    }
    Ok(pairs.join("&").into())
}

fn decode_object(_: &Context, args: &[Value]) -> BuiltinResult {
    let query = args.string(0)?;
    if query.contains(';') || query.split('&').count() > MAX_PARAMETERS {
        return Err(undefined("a query has a semicolon, or too many parameters"));
    }
    let mut values = BTreeMap::<Value, Vec<Value>>::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        values.entry(decode(name)?).or_default().push(decode(value)?);
    }
    Ok(object(values.into_iter().map(|(name, values)| (name, values.into()))))
}

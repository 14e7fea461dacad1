//! `google.protobuf.Struct` to and from Rego values.

use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{self, ListValue, Struct};
use regogate_rego::Value;
use regogate_rego::value::bytes::{from_bytes, to_text};
use regogate_rego::value::{Object, json, object, parse_number};

use super::CheckError;

/// Envoy cannot decode messages nested more than 100 deep, and treats such a response as a gRPC error.
const MAX_MESSAGE_DEPTH: usize = 96;

pub fn from_struct(message: &Struct) -> Value {
    object(message.fields.iter().map(|(key, value)| (from_bytes(key.as_bytes()), from_value(value))))
}

fn from_value(value: &protobuf::Value) -> Value {
    match &value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(truth)) => Value::Bool(*truth),
        Some(Kind::NumberValue(number)) if number.is_nan() => "NaN".into(),
        Some(Kind::NumberValue(f64::INFINITY)) => "Infinity".into(),
        Some(Kind::NumberValue(f64::NEG_INFINITY)) => "-Infinity".into(),
        Some(Kind::NumberValue(number)) => parse_number(&number.to_string()).unwrap_or(Value::Null),
        Some(Kind::StringValue(text)) => from_bytes(text.as_bytes()),
        Some(Kind::StructValue(message)) => from_struct(message),
        Some(Kind::ListValue(list)) => list.values.iter().map(from_value).collect::<Vec<_>>().into(),
    }
}

/// `depth` is how many messages enclose the result.
pub fn to_struct(members: &Object, depth: usize) -> Result<Struct, CheckError> {
    let fields = members.iter().map(|(key, value)| Ok((key_text(key), to_value(value, depth + 2)?)));
    Ok(Struct { fields: fields.collect::<Result<_, CheckError>>()? })
}

/// A key as it stands in JSON.
pub fn key_text(key: &Value) -> String {
    match key {
        Value::String(text) => to_text(text).into_owned(),
        other => json::to_string(other),
    }
}

fn to_value(value: &Value, depth: usize) -> Result<protobuf::Value, CheckError> {
    if depth > MAX_MESSAGE_DEPTH {
        return Err(CheckError::decision("dynamic_metadata is nested too deeply for Envoy to decode"));
    }
    let list = |items: &mut dyn Iterator<Item = &Value>| -> Result<Kind, CheckError> {
        let values = items.map(|item| to_value(item, depth + 2)).collect::<Result<_, _>>()?;
        Ok(Kind::ListValue(ListValue { values }))
    };
    let kind = match value {
        Value::Null | Value::Undefined => Kind::NullValue(0),
        Value::Bool(truth) => Kind::BoolValue(*truth),
        Value::Number(_) => match json::to_string(value).parse::<f64>() {
            Ok(number) if number.is_finite() => Kind::NumberValue(number),
            _ => return Err(CheckError::decision("dynamic_metadata holds a number too large for a double")),
        },
        Value::String(text) => Kind::StringValue(to_text(text).into_owned()),
        Value::Array(items) => list(&mut items.iter())?,
        Value::Set(items) => list(&mut items.iter())?,
        Value::Object(members) => Kind::StructValue(to_struct(members, depth + 1)?),
    };
    Ok(protobuf::Value { kind: Some(kind) })
}

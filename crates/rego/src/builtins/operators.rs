//! The builtins behind Rego's syntax: operators, membership, interpolation and `walk`.

use std::cmp::Ordering;

use num_bigint::BigInt;

use super::args::{Args, integer, undefined};
use super::lookup::same;
use super::numbers::{out_of_range, wide, within_limit};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context, sets};
use crate::value::bytes::joined;
use crate::value::wide::Small;
use crate::value::{self, Value, compare, to_integer, to_rego};

pub(super) const TABLE: BuiltinTable = &[
    ("equal", |_, args| Ok(same(args.value(0), args.value(1)).into())),
    ("neq", |_, args| Ok((!same(args.value(0), args.value(1))).into())),
    ("lt", |_, args| Ok(order(args).is_lt().into())),
    ("lte", |_, args| Ok(order(args).is_le().into())),
    ("gt", |_, args| Ok(order(args).is_gt().into())),
    ("gte", |_, args| Ok(order(args).is_ge().into())),
    ("plus", |_, args| arithmetic(Operator::Plus, args)),
    ("minus", minus),
    ("mul", |_, args| arithmetic(Operator::Times, args)),
    ("div", |_, args| arithmetic(Operator::Over, args)),
    ("rem", |_, args| arithmetic(Operator::Remainder, args)),
    ("internal.member_2", member),
    ("internal.member_3", member_with_key),
    ("internal.template_string", |_, args| Ok(joined(&join_optional(args.array(0)?, "")))),
    ("walk", walk),
];

fn order(args: &[Value]) -> Ordering {
    compare(args.value(0), args.value(1))
}

fn minus(context: &Context, args: &[Value]) -> BuiltinResult {
    match args {
        [Value::Set(_), Value::Set(_)] => sets::difference(context, args),
        _ => arithmetic(Operator::Minus, args),
    }
}

#[derive(Clone, Copy)]
enum Operator {
    Plus,
    Minus,
    Times,
    Over,
    Remainder,
}

impl Operator {
    /// The usual case. `None` if the result is not an integer of 64 bits.
    fn on_small(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Self::Plus => left.checked_add(right),
            Self::Minus => left.checked_sub(right),
            Self::Times => left.checked_mul(right),
            Self::Over => left.checked_div(right).filter(|quotient| quotient * right == left),
            Self::Remainder => left.checked_rem(right),
        }
    }

    /// `None` unless the operands and the result are of everyday size.
    fn on_fractions(self, left: &Value, right: &Value) -> Option<Value> {
        let is_fraction = |value| value::is_float(value) && integer(value).is_none() || value::is_packed(value);
        if !matches!(self, Self::Over) && !is_fraction(left) && !is_fraction(right) {
            return None;
        }
        let left = Small::of(left)?;
        let right = Small::of(right)?;
        match self {
            Self::Plus => left.plus(right),
            Self::Minus => left.minus(right),
            Self::Times => Some(left.times(right)),
            Self::Over => left.over(right),
            Self::Remainder => None,
        }?
        .to_value()
    }

    /// `None` for a quotient, which OPA rounds even if it is whole, and for a remainder by zero.
    fn on_integers(self, left: BigInt, right: BigInt) -> Option<BigInt> {
        match self {
            Self::Plus => Some(left + right),
            Self::Minus => Some(left - right),
            Self::Times => Some(left * right),
            Self::Over => None,
            Self::Remainder => (right != BigInt::ZERO).then(|| left % right),
        }
    }
}

fn arithmetic(operator: Operator, args: &[Value]) -> BuiltinResult {
    if let Some(left) = integer(args.value(0))
        && let Some(right) = integer(args.value(1))
        && let Some(result) = operator.on_small(left, right)
    {
        return Ok(value::from_i64(result));
    }
    if let Some(result) = operator.on_fractions(args.value(0), args.value(1)) {
        return Ok(result);
    }
    if let Some(left) = to_integer(args.value(0))
        && let Some(right) = to_integer(args.value(1))
        && let Some(result) = operator.on_integers(left, right)
    {
        return within_limit(result);
    }
    let left = wide(args.value(0))?;
    let right = wide(args.value(1))?;
    let result = match operator {
        Operator::Plus => left.plus(&right),
        Operator::Minus => left.minus(&right),
        Operator::Times => left.times(&right),
        Operator::Over => left.over(&right).ok_or_else(|| undefined("division by zero"))?,
        Operator::Remainder => return Err(undefined("remainder by zero, or of a fraction")),
    };
    result.to_value().ok_or_else(out_of_range)
}

fn member(_: &Context, args: &[Value]) -> BuiltinResult {
    let wanted = args.value(0);
    Ok(Value::Bool(match args.value(1) {
        Value::Set(items) => sets::contains(items, wanted),
        Value::Array(items) => items.iter().any(|item| same(item, wanted)),
        Value::Object(members) => members.values().any(|item| same(item, wanted)),
        _ => false,
    }))
}

fn member_with_key(_: &Context, args: &[Value]) -> BuiltinResult {
    let key = args.value(0);
    let found = match args.value(2) {
        Value::Set(items) => items.get(key),
        Value::Array(items) => integer(key).and_then(|position| items.get(usize::try_from(position).ok()?)),
        Value::Object(members) => members.get(key),
        _ => None,
    };
    Ok(found.is_some_and(|item| same(item, args.value(1))).into())
}

/// Each part is an array that holds one value, or none where the value is undefined.
pub fn join_optional(parts: &[Value], separator: &str) -> String {
    let mut joined = String::new();
    for (position, part) in parts.iter().enumerate() {
        joined.push_str(if position > 0 { separator } else { "" });
        match &part[0_usize] {
            Value::String(text) => joined.push_str(text),
            other => joined.push_str(&to_rego(other)),
        }
    }
    joined
}

fn walk(context: &Context, args: &[Value]) -> BuiltinResult {
    let mut pairs = Vec::new();
    let mut pending = vec![(Vec::new(), args.value(0).clone())];
    while let Some((path, node)) = pending.pop() {
        let first = pending.len();
        for (key, item) in value::items(&node) {
            context.tick()?;
            pending.push(([path.as_slice(), &[key]].concat(), item.clone()));
        }
        // `pending` is a stack, and the first child is to come off it first.
        pending.get_mut(first..).unwrap_or_default().reverse();
        pairs.push(Value::from(vec![path.into(), node]));
    }
    Ok::<_, BuiltinError>(pairs.into())
}

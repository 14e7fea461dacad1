//! The builtins behind Rego's syntax: operators, membership, interpolation and `walk`.

use std::cmp::Ordering;

use num_bigint::BigInt;

use super::args::{Args, undefined};
use super::numbers::{number, out_of_range};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::wide::Wide;
use crate::value::{self, Value, compare, is_float, parse_number, to_rego};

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
    ("and", |_, args| Ok(args.set(0)?.intersection(args.set(1)?).into())),
    ("or", |_, args| Ok(args.set(0)?.union(args.set(1)?).into())),
    ("internal.member_2", member),
    ("internal.member_3", member_with_key),
    ("internal.template_string", |_, args| Ok(join_optional(args.array(0)?, "").into())),
    ("walk", walk),
];

#[inline]
fn same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::String(left), Value::String(right)) => left == right,
        _ => left == right,
    }
}

fn order(args: &[Value]) -> Ordering {
    match args {
        [Value::Number(left), Value::Number(right)] => left.cmp(right),
        _ => compare(args.value(0), args.value(1)),
    }
}

fn minus(_: &Context, args: &[Value]) -> BuiltinResult {
    match args {
        [Value::Set(left), Value::Set(right)] => Ok(left.difference(right).into()),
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
    /// The usual case, which cannot overflow.
    fn on_small(self, left: i32, right: i32) -> Option<i64> {
        let left = i64::from(left);
        let right = i64::from(right);
        match self {
            Self::Plus => Some(left + right),
            Self::Minus => Some(left - right),
            Self::Times => Some(left * right),
            Self::Over | Self::Remainder => None,
        }
    }
}

fn arithmetic(operator: Operator, args: &[Value]) -> BuiltinResult {
    let [Value::Number(left), Value::Number(right)] = args else { return Err(undefined("operands must be numbers")) };
    let small = |number: &Value| number.as_number().ok().filter(|_| !is_float(number))?.as_i64()?.try_into().ok();
    if let (Some(left), Some(right)) = (small(args.value(0)), small(args.value(1)))
        && let Some(result) = operator.on_small(left, right)
    {
        return Ok(value::from_i64(result));
    }
    let whole = left.is_integer() && right.is_integer();
    let divides = matches!(operator, Operator::Over | Operator::Remainder);
    let divides_by_zero = divides && right.as_i64() == Some(0);
    let is_remainder_of_fraction = !whole && matches!(operator, Operator::Remainder);
    if divides_by_zero || is_remainder_of_fraction {
        return Err(undefined("division by zero, or remainder of a fraction"));
    }
    let plain = || match operator {
        Operator::Plus => left.add(right),
        Operator::Minus => left.sub(right),
        Operator::Times => left.mul(right),
        Operator::Over => left.clone().divide(right),
        Operator::Remainder => left.clone().modulo(right),
    };
    let decimal = if whole { None } else { in_decimal(operator, &left.format_decimal(), &right.format_decimal()) };
    match decimal.or_else(|| plain().ok().map(Value::Number)) {
        Some(result) if args.iter().chain([&result]).all(|value| is_exact(value, whole)) => Ok(result),
        _ => in_64_bits(operator, args),
    }
}

/// Whether a number is an integer of 64 bits among integers, or small enough for a double to hold its whole part.
fn is_exact(value: &Value, among_integers: bool) -> bool {
    let Value::Number(number) = value else { return false };
    let is_small_integer = among_integers && !is_float(value) && number.as_i64().is_some();
    is_small_integer || number.as_f64().is_some_and(|float| float.abs() < 9e15)
}

/// OPA keeps the leading 64 bits of a large number.
fn in_64_bits(operator: Operator, args: &[Value]) -> BuiltinResult {
    let wide = |position| Wide::of(args.value(position)).ok_or_else(out_of_range);
    let left = wide(0)?;
    let right = wide(1)?;
    let result = match operator {
        Operator::Plus => left.plus(&right),
        Operator::Minus => left.minus(&right),
        Operator::Times => left.times(&right),
        Operator::Over => left.over(&right).ok_or_else(|| undefined("division by zero"))?,
        // OPA looks for zero in the last 64 bits alone.
        Operator::Remainder => {
            let divisor = right.truncated();
            if divisor.trailing_zeros().is_none_or(|zeros| zeros >= 64) {
                return Err(undefined("modulo by zero"));
            }
            return Ok(number(left.truncated() % divisor));
        }
    };
    result.to_value().ok_or_else(out_of_range)
}

/// OPA computes with more bits than a double has, so there `0.1 + 0.2 == 0.3`. Computing exactly on short
/// decimals and rounding once gives the same. `None` for an operand that was already rounded, such as 1/3.
fn in_decimal(operator: Operator, left: &str, right: &str) -> Option<Value> {
    const EXACT_DIGITS: usize = 15;
    const QUOTIENT_DIGITS: u32 = 40;
    let read = |text: &str| {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = format!("{whole}{fraction}");
        let exact = digits.trim_matches(['-', '0']).len() <= EXACT_DIGITS;
        Some((digits.parse::<BigInt>().ok().filter(|_| exact)?, fraction.len() as u32))
    };
    let (left, left_places) = read(left)?;
    let (right, right_places) = read(right)?;
    let shifted = |digits: BigInt, places: u32| digits * BigInt::from(10).pow(places);
    let places = left_places + right_places;
    let (digits, places) = match operator {
        Operator::Plus => (shifted(left, right_places) + shifted(right, left_places), places),
        Operator::Minus => (shifted(left, right_places) - shifted(right, left_places), places),
        Operator::Times => (left * right, places),
        Operator::Over => {
            let extra = QUOTIENT_DIGITS + right.bits() as u32;
            (shifted(left, right_places + extra) / right, left_places + extra)
        }
        Operator::Remainder => return None,
    };
    parse_number(&format!("{digits}e-{places}"))
}

fn member(_: &Context, args: &[Value]) -> BuiltinResult {
    let wanted = args.value(0);
    Ok(Value::Bool(match args.value(1) {
        Value::Set(items) => items.contains(wanted),
        Value::Array(items) => items.iter().any(|item| same(item, wanted)),
        Value::Object(members) => members.values().any(|item| same(item, wanted)),
        _ => false,
    }))
}

fn member_with_key(_: &Context, args: &[Value]) -> BuiltinResult {
    let collection = args.value(2);
    Ok(Value::Bool(!matches!(collection, Value::Set(_)) && same(&collection[args.value(0)], args.value(1))))
}

/// Each part is an array that holds one value, or none where the value is undefined.
pub fn join_optional(parts: &[Value], separator: &str) -> String {
    let text = |part: &Value| match &part[0_usize] {
        Value::String(text) => text.to_string(),
        other => to_rego(other),
    };
    parts.iter().map(text).collect::<Vec<_>>().join(separator)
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

//! Rounding, ranges, bits and conversions.

use num_bigint::{BigInt, Sign};

use super::args::{Args, integer, undefined, unsupported};
use super::size::reserve_values;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context, Reply};
use crate::value::decimal::Decimal;
use crate::value::wide::Wide;
use crate::value::{
    MAX_DIGITS, Value, from_i64, from_integer, has_few_enough_bits, is_float, parse_number, to_f64, to_integer,
};

pub(super) const TABLE: BuiltinTable = &[
    ("abs", abs),
    ("bits.and", |_, args| Ok(from_integer(whole(args, 0)? & whole(args, 1)?))),
    ("bits.lsh", shift_left),
    ("bits.negate", |_, args| Ok(from_integer(!whole(args, 0)?))),
    ("bits.or", |_, args| Ok(from_integer(whole(args, 0)? | whole(args, 1)?))),
    ("bits.rsh", |_, args| Ok(from_integer(whole(args, 0)? >> shift(args)?))),
    ("bits.xor", |_, args| Ok(from_integer(whole(args, 0)? ^ whole(args, 1)?))),
    ("ceil", |_, args| rounded(args, f64::ceil, Wide::ceil)),
    ("floor", |_, args| rounded(args, f64::floor, Wide::floor)),
    ("format_int", format_int),
    ("numbers.range", |context, args| range(context, args, 1.into())),
    ("numbers.range_step", |context, args| range(context, args, whole(args, 2)?)),
    ("rand.intn", random),
    ("round", |_, args| rounded(args, f64::round, Wide::round)),
    ("to_number", to_number),
];

pub fn out_of_range() -> BuiltinError {
    unsupported(format!("a number has more than {MAX_DIGITS} digits"))
}

/// Stops the evaluation if the integer has too many digits.
pub fn within_limit(integer: BigInt) -> BuiltinResult {
    if has_few_enough_bits(integer.bits()) { Ok(from_integer(integer)) } else { Err(out_of_range()) }
}

/// A number as OPA computes with it when it is not sure to be whole.
pub fn wide(value: &Value) -> Result<Wide, BuiltinError> {
    Wide::of(value).ok_or_else(|| undefined("operand must be a number"))
}

fn whole(args: &[Value], position: usize) -> Result<BigInt, BuiltinError> {
    to_integer(args.value(position)).ok_or_else(|| undefined("operand must be an integer"))
}

fn abs(_: &Context, args: &[Value]) -> BuiltinResult {
    match integer(args.value(0)) {
        Some(small) => Ok(small.unsigned_abs().into()),
        None if let Some(double) = small_fraction(args.value(0)) => Ok(double.abs().into()),
        None => wide(args.value(0))?.abs().to_value().ok_or_else(out_of_range),
    }
}

/// A double stands for its shortest text, and no whole number or half lies between the two.
fn small_fraction(value: &Value) -> Option<f64> {
    is_float(value).then(|| to_f64(value))?.filter(|double| double.abs() < 1e15)
}

fn rounded(args: &[Value], round_double: fn(f64) -> f64, round: fn(&Wide) -> BigInt) -> BuiltinResult {
    match integer(args.value(0)) {
        Some(small) => Ok(from_i64(small)),
        None if let Some(double) = small_fraction(args.value(0)) => Ok(from_i64(round_double(double) as i64)),
        None => Ok(from_integer(round(&wide(args.value(0))?))),
    }
}

fn shift(args: &[Value]) -> Result<u64, BuiltinError> {
    let by = whole(args, 1)?;
    if by.sign() == Sign::Minus {
        Err(undefined("the shift must not be negative"))
    } else {
        Ok(by.iter_u64_digits().next().unwrap_or(0))
    }
}

fn shift_left(_: &Context, args: &[Value]) -> BuiltinResult {
    let bits = whole(args, 0)?;
    let by = shift(args)?;
    match bits.bits() {
        0 => Ok(0.into()),
        length if !has_few_enough_bits(length.saturating_add(by)) => Err(out_of_range()),
        _ => Ok(from_integer(bits << by)),
    }
}

fn format_int(_: &Context, args: &[Value]) -> BuiltinResult {
    let number = args.value(0);
    let whole = to_integer(number).map_or_else(|| wide(number).map(|fraction| fraction.truncated()), Ok)?;
    match args.integer(1)? {
        base @ (2 | 8 | 10 | 16) if !is_float(args.value(1)) => Ok(whole.to_str_radix(base as u32).into()),
        _ => Err(undefined("the base must be 2, 8, 10 or 16")),
    }
}

fn range(context: &Context, args: &[Value], step: BigInt) -> BuiltinResult {
    let first = whole(args, 0)?;
    let last = whole(args, 1)?;
    if step.sign() != Sign::Plus {
        return Err(undefined("the step must be positive"));
    }
    let step = if first > last { -step } else { step };
    let length = usize::try_from((&last - &first) / &step + 1).unwrap_or(usize::MAX);
    reserve_values(context, length)?;
    let mut items = Vec::with_capacity(length);
    if let [Ok(first), Ok(step), Ok(_)] = [&first, &step, &last].map(i64::try_from) {
        // No item is past the last, so what wraps on the way comes out right.
        items.extend((0..length).map(|steps| from_i64(first.wrapping_add(step.wrapping_mul(steps as i64)))));
        return Ok(items.into());
    }
    for steps in 0..length {
        context.tick()?;
        items.push(from_integer(&first + &step * steps));
    }
    Ok(items.into())
}

fn random(context: &Context, args: &[Value]) -> BuiltinResult {
    let name = args.string(0)?;
    let bound = args.integer(1)?.unsigned_abs();
    let key = vec!["rand.intn".into(), name.into(), Value::from(bound)];
    context.once(key.into(), || Reply::Now(Ok(fastrand::u64(..bound.max(1)).into())))
}

fn to_number(_: &Context, args: &[Value]) -> BuiltinResult {
    match args.value(0) {
        Value::Null => Ok(0.into()),
        Value::Bool(truth) => Ok(u64::from(*truth).into()),
        number @ Value::Number(_) => Ok(number.clone()),
        _ => read_number(args.string(0)?),
    }
}

/// What Go's `ParseFloat` takes, but for infinities and NaN.
fn read_number(text: &str) -> BuiltinResult {
    if let Ok(small) = text.parse() {
        return Ok(from_i64(small));
    }
    let invalid = || undefined("not a number");
    let lower = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let hex = lower.strip_prefix("0x");
    let is_digit = |letter: char| letter.is_digit(if hex.is_some() { 16 } else { 10 });
    // An underscore may stand only between digits, or after `0x`.
    let separated = text.match_indices('_').all(|(at, _)| {
        let (before, after) = text.split_at(at);
        before.ends_with(|letter| is_digit(letter) || "xX".contains(letter))
            && after.chars().nth(1).is_some_and(is_digit)
    });
    if !separated {
        return Err(invalid());
    }
    let Some(hex) = hex else {
        let plain = text.replace('_', "");
        plain.parse::<f64>().ok().filter(|float| float.is_finite()).ok_or_else(invalid)?;
        return parse_number(&plain).ok_or_else(|| {
            if Decimal::parse(&plain).is_none_or(|tiny| tiny.is_past_opas_range()) { invalid() } else { out_of_range() }
        });
    };
    let hex = hex.replace('_', "");
    let (mantissa, exponent) = hex.split_once('p').ok_or_else(invalid)?;
    let (above, below) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [above, below].concat();
    if digits.is_empty() || !digits.chars().all(is_digit) {
        return Err(invalid());
    }
    let exponent = f64::from(exponent.parse::<i32>().map_err(|_| invalid())?) - 4.0 * below.len() as f64;
    let size = u64::from_str_radix(&digits, 16).map_err(|_| out_of_range())? as f64 * exponent.exp2();
    parse_number(&format!("{:e}", if text.starts_with('-') { -size } else { size })).ok_or_else(invalid)
}

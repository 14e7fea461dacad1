//! Rounding, ranges, bits and conversions.

use num_bigint::{BigInt, Sign};

use super::args::{Args, undefined, unsupported};
use super::size::reserve_values;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context, Reply};
use crate::value::wide::Wide;
use crate::value::{MAX_DIGITS, Value, is_float, parse_number, to_f64};

pub(super) const TABLE: BuiltinTable = &[
    ("abs", abs),
    ("bits.and", |_, args| Ok(number(whole(args, 0)? & whole(args, 1)?))),
    ("bits.lsh", shift_left),
    ("bits.negate", |_, args| Ok(number(!whole(args, 0)?))),
    ("bits.or", |_, args| Ok(number(whole(args, 0)? | whole(args, 1)?))),
    ("bits.rsh", |_, args| Ok(number(whole(args, 0)? >> shift(args)?))),
    ("bits.xor", |_, args| Ok(number(whole(args, 0)? ^ whole(args, 1)?))),
    // OPA takes a fraction between -1 and 0 for a positive one.
    ("ceil", |_, args| rounded(args, |float| if float > -1.0 { float.abs() } else { float }.ceil())),
    ("floor", |_, args| rounded(args, |float| if float > -1.0 { float.abs() } else { float }.floor())),
    ("format_int", format_int),
    ("numbers.range", |context, args| range(context, args, 1.into())),
    ("numbers.range_step", |context, args| range(context, args, whole(args, 2)?)),
    ("rand.intn", random),
    ("round", round),
    ("to_number", to_number),
];

pub fn out_of_range() -> BuiltinError {
    unsupported(format!("a number has more than {MAX_DIGITS} digits, or is a fraction too large for a double"))
}

pub fn number(whole: BigInt) -> Value {
    Value::Number(whole.into())
}

fn wide(args: &[Value], position: usize) -> Result<Wide, BuiltinError> {
    Wide::of(args.value(position)).ok_or_else(|| undefined("operand must be a number"))
}

/// A whole number of any size, of which OPA keeps the leading 64 bits.
fn whole(args: &[Value], position: usize) -> Result<BigInt, BuiltinError> {
    match args.value(position) {
        Value::Number(number) if let Some(small) = number.as_i64() => Ok(small.into()),
        Value::Number(number) if number.is_integer() => Ok(wide(args, position)?.truncated()),
        _ => Err(undefined("operand must be an integer")),
    }
}

fn abs(_: &Context, args: &[Value]) -> BuiltinResult {
    match args.value(0) {
        Value::Number(number) if !number.is_integer() => Ok(Value::Number(number.abs())),
        _ => Wide::whole(whole(args, 0)?.into_parts().1).to_value().ok_or_else(out_of_range),
    }
}

fn rounded(args: &[Value], round: fn(f64) -> f64) -> BuiltinResult {
    match args.value(0) {
        Value::Number(number) if let Some(small) = number.as_i64() => Ok(small.into()),
        value @ Value::Number(number) if !number.is_integer() => {
            Ok((round(to_f64(value).unwrap_or_default()) as i64).into())
        }
        _ => wide(args, 0)?.to_value().ok_or_else(out_of_range),
    }
}

fn round(_: &Context, args: &[Value]) -> BuiltinResult {
    match args.value(0) {
        // OPA adds a half, for which a number of 64 bits has no room, so an odd one goes to its even neighbour.
        Value::Number(number) if let Some(large @ 0x8000_0000_0000_0000..) = number.as_u64() => {
            Wide::whole(u128::from(large).next_multiple_of(2)).to_value().ok_or_else(out_of_range)
        }
        _ => rounded(args, f64::round),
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
    // A decimal digit takes 3.32 bits.
    match bits.bits() {
        0 => Ok(0.into()),
        length if length.saturating_add(by) > MAX_DIGITS as u64 * 332 / 100 => Err(out_of_range()),
        _ => Ok(number(bits << by)),
    }
}

fn format_int(_: &Context, args: &[Value]) -> BuiltinResult {
    match args.integer(1)? {
        base @ (2 | 8 | 10 | 16) => Ok(wide(args, 0)?.truncated().to_str_radix(base as u32).into()),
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
    if let (Ok(first), Ok(step)) = (i64::try_from(&first), i64::try_from(&step)) {
        items.extend((0..length).map(|steps| Value::from(i128::from(first) + steps as i128 * i128::from(step))));
        return Ok(items.into());
    }
    for steps in 0..length {
        context.tick()?;
        items.push(number(&first + &step * steps));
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
        let value = parse_number(&plain).ok_or_else(out_of_range)?;
        let is_zero_with_exponent = is_float(&value) && to_f64(&value) == Some(0.0) && lower.contains('e');
        return Ok(if is_zero_with_exponent { 0.into() } else { value });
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

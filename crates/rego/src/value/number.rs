//! Numbers from text: whole numbers exactly, fractions as IEEE doubles.

use std::mem::discriminant;

use super::Value;

/// The most digits that a number may have, written out in full.
pub const MAX_DIGITS: usize = 10_000;

/// An integer in the form that reading its text gives.
pub fn from_i64(integer: i64) -> Value {
    u64::try_from(integer).map_or_else(|_| Value::from(integer), Value::from)
}

/// Reads a number that is already known to be in JSON's syntax. `None` if it is out of range.
pub fn parse_number(text: &str) -> Option<Value> {
    if let Ok(small) = text.parse::<i64>() {
        return Some(from_i64(small));
    }
    // regorus expands the exponent, so `1e999999999` would take it hours.
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let size = digits.len().checked_add(exponent.parse::<isize>().ok()?.unsigned_abs())?;
    if size > MAX_DIGITS {
        return None;
    }
    Value::from_numeric_string(text).ok()
}

/// The fewest digits that read back as `float`, as Go's `%g` writes them: with an exponent of at least two digits
/// where that is below -4 or reaches `exponent_from`.
pub fn shortest_float(float: impl std::fmt::Display + std::fmt::LowerExp, exponent_from: i32) -> String {
    let scientific = format!("{float:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if exponent < -4 || exponent >= exponent_from => format!("{digits}e{exponent:+03}"),
        _ => float.to_string(),
    }
}

/// Whether the number is held as a double. Whole results of arithmetic are not, so for a whole number this means that
/// it was written like `1.0`, which OPA does not take where it wants an integer.
pub fn is_float(value: &Value) -> bool {
    matches!((value, &Value::from(0.5)), (Value::Number(a), Value::Number(b)) if discriminant(a) == discriminant(b))
}

/// The nearest double.
pub fn to_f64(value: &Value) -> Option<f64> {
    let Value::Number(number) = value else { return None };
    number.as_f64().or_else(|| number.format_decimal().parse().ok())
}

/// OPA keeps a number's text. This is the likeliest text for the number that we keep instead.
pub fn number_text(value: &Value) -> String {
    match (value, is_float(value).then(|| to_f64(value)).flatten()) {
        (_, Some(float)) if float != 0.0 && float.abs() < 1e-6 => format!("{float:e}"),
        (_, Some(float)) if float.fract() == 0.0 && float.abs() < 1e15 => format!("{float:.1}"),
        (Value::Number(number), _) => number.format_decimal(),
        _ => String::new(),
    }
}

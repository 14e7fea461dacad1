//! Numbers from text: whole numbers exactly, fractions as IEEE doubles.

use super::Value;

/// The most digits that a number may have, written out in full.
pub const MAX_DIGITS: usize = 10_000;

/// Reads a number that is already known to be in JSON's syntax. `None` if it is out of range.
pub fn parse_number(text: &str) -> Option<Value> {
    if let Ok(small) = text.parse::<i64>() {
        return Some(u64::try_from(small).map_or_else(|_| Value::from(small), Value::from));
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

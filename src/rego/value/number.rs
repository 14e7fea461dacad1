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

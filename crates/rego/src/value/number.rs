//! Exact numbers in regorus's values, which have only integers and doubles.
//!
//! | Number | Held as |
//! |---|---|
//! | Whole | An integer. One of up to 15 digits that was written like `1.0` or `1e3` is a double, as `sprintf` needs |
//! | A fraction that is the shortest text of some double, such as `0.1` | That double, which stands for that text |
//! | Any other fraction, such as `0.10000000000000001` | Packed: its text as the bytes of a large integer, above a mark |
//! | Whole with hundreds of zeros, such as `1e9999` | Packed too, so that a short text takes little time and memory |
//!
//! Equal numbers are thus equal to regorus, and no others are. Its sets, keys and `==` need no help. Its order and
//! its arithmetic are wrong for a packed number, so only this module may look inside a number that is not small.

use std::cmp::Ordering;
use std::mem::discriminant;

use num_bigint::{BigInt, Sign};

use super::Value;
use super::decimal::{Decimal, MAX_DIGITS, MAX_WRITTEN_ZEROS};

/// The lowest 128 bits of a packed number. An integer that happens to end in them is packed too.
const MARK: u128 = u128::from_le_bytes(*b"a packed number:");

/// Any decimal of this many digits is the shortest text of its double, unless that is subnormal.
const ALWAYS_SHORTEST: usize = 15;
/// The shortest text of a double never has more digits than this.
const LONGEST_SHORTEST: usize = 17;

/// An integer in the form that reading its text gives.
#[inline]
pub fn from_i64(integer: i64) -> Value {
    u64::try_from(integer).map_or_else(|_| Value::from(integer), Value::from)
}

/// An integer of any size.
pub fn from_integer(integer: BigInt) -> Value {
    // Each decimal zero at its end is a binary one too.
    if (has_mark(&integer) || integer.trailing_zeros() > Some(MAX_WRITTEN_ZEROS))
        && let Some(decimal) = Decimal::parse(&integer.to_string())
        && (has_mark(&integer) || decimal.has_many_zeros())
    {
        return packed(&decimal.to_string());
    }
    Value::Number(integer.into())
}

/// Reads a number that is already known to be in JSON's syntax. `None` past the limit of digits.
pub fn parse_number(text: &str) -> Option<Value> {
    if let Ok(small) = text.parse::<i64>() {
        return Some(from_i64(small));
    }
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    let has_exponent = text.contains(['e', 'E']);
    if (1..=ALWAYS_SHORTEST).contains(&digits) && !has_exponent {
        return text.parse::<f64>().ok().map(Value::from);
    }
    let decimal = Decimal::parse(text).filter(|decimal| !(has_exponent && decimal.is_past_opas_range()))?;
    if decimal.is_whole() && decimal.point() <= ALWAYS_SHORTEST as i64 && (has_exponent || text.contains('.')) {
        return text.parse::<f64>().ok().map(Value::from);
    }
    from_decimal(&decimal)
}

/// `None` past the limit of digits.
pub fn from_decimal(decimal: &Decimal) -> Option<Value> {
    if decimal.is_whole() && !decimal.has_many_zeros() {
        return decimal.ratio().map(|(integer, _)| from_integer(integer));
    }
    let text = decimal.is_within_limit().then(|| decimal.to_string())?;
    let is_shortest = |double: &f64| match decimal.significant_digits() {
        _ if decimal.is_whole() => false,
        ..=ALWAYS_SHORTEST if double.is_normal() => true,
        ..=LONGEST_SHORTEST => shortest_decimal(*double).as_ref() == Some(decimal),
        _ => false,
    };
    Some(text.parse().ok().filter(is_shortest).map_or_else(|| packed(&text), Value::from))
}

/// `None` for an infinity or NaN.
pub fn shortest_decimal(double: f64) -> Option<Decimal> {
    Decimal::parse(&format!("{double:e}"))
}

fn has_mark(integer: &BigInt) -> bool {
    integer.iter_u64_digits().take(2).eq([MARK as u64, (MARK >> 64) as u64])
}

fn packed(text: &str) -> Value {
    Value::Number(BigInt::from_bytes_le(Sign::Plus, &[&MARK.to_le_bytes(), text.as_bytes()].concat()).into())
}

/// Whether it is a number that regorus puts in the wrong place among the others.
#[inline]
pub fn is_packed(value: &Value) -> bool {
    let Value::Number(number) = value else { return false };
    !is_float(value) && number.as_i64().is_none() && number.as_big().is_some_and(|integer| has_mark(&integer))
}

/// The text of a packed number.
fn unpacked(value: &Value) -> Option<String> {
    let integer = value.as_number().ok().filter(|_| is_packed(value))?.as_big()?;
    let (_, mut bytes) = integer.to_bytes_le();
    String::from_utf8(bytes.split_off(size_of_val(&MARK))).ok()
}

/// Whether the number is held as a double. For a whole number this means that it was written like `1.0` or `1e3`.
#[inline]
pub fn is_float(value: &Value) -> bool {
    matches!((value, &Value::from(0.5)), (Value::Number(a), Value::Number(b)) if discriminant(a) == discriminant(b))
}

/// `None` if it is not a number.
pub fn to_decimal(value: &Value) -> Option<Decimal> {
    match value {
        Value::Number(number) if is_float(value) => shortest_decimal(number.as_f64()?),
        _ => Decimal::parse(&number_text(value)),
    }
}

/// `None` if it is not a whole number.
pub fn to_integer(value: &Value) -> Option<BigInt> {
    match value {
        _ if is_packed(value) => {
            let (integer, _) = to_decimal(value).filter(Decimal::is_whole)?.ratio()?;
            Some(integer)
        }
        Value::Number(number) if let Some(small) = number.as_i64() => Some(small.into()),
        Value::Number(number) => number.as_big().map(|integer| BigInt::clone(&integer)),
        _ => None,
    }
}

/// The nearest double. `None` if it is not a number.
pub fn to_f64(value: &Value) -> Option<f64> {
    match value {
        Value::Number(number) if is_float(value) => number.as_f64(),
        Value::Number(number) if let Some(small) = number.as_i64() => Some(small as f64),
        _ => number_text(value).parse().ok(),
    }
}

/// The order of two numbers.
#[inline]
pub fn compare_numbers(left: &Value, right: &Value) -> Ordering {
    match (left, right) {
        (Value::Number(first), Value::Number(second)) if !is_packed(left) && !is_packed(right) => first.cmp(second),
        _ => to_decimal(left).cmp(&to_decimal(right)),
    }
}

/// Whether an integer surely has at most [`MAX_DIGITS`] digits. One takes 3.32 bits.
pub fn has_few_enough_bits(bits: u64) -> bool {
    bits <= MAX_DIGITS as u64 * 332 / 100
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

/// OPA keeps a number's text. This is the likeliest text for the number that we keep instead.
pub fn number_text(value: &Value) -> String {
    let Value::Number(number) = value else { return String::new() };
    match is_float(value).then(|| number.as_f64()).flatten() {
        Some(float) if float != 0.0 && float.abs() < 1e-6 => format!("{float:e}"),
        Some(float) if float.fract() == 0.0 => format!("{float:.1}"),
        Some(float) => float.to_string(),
        None if let Some(small) = number.as_i64() => small.to_string(),
        None => unpacked(value).unwrap_or_else(|| number.format_decimal()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Near 0.1, 100, 2^53, 2^64 and the ends of the doubles, where rounding would make two numbers one.
    fn near_an_edge(random: &mut fastrand::Rng) -> String {
        let edges = ["0.1", "0.0", "99.9", "100.0", "9007199254740992.", "18446744073709551615.", "4.94065645841246"];
        let sign = random.choice(["", "-"]).unwrap();
        let filler = random.choice(["0", "9"]).unwrap().repeat(random.usize(..20));
        let exponent = random.choice(["", "", "", "e1", "e-1", "e17", "e-324", "e308", "e330"]).unwrap();
        format!("{sign}{}{filler}{}{exponent}", random.choice(edges).unwrap(), random.u8(..3))
    }

    /// The number times 10^400, by other means than [`Decimal`].
    fn scaled(text: &str) -> BigInt {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len()) as i32;
        let power = 400 + exponent.parse::<i32>().unwrap() - places;
        mantissa.replace('.', "").parse::<BigInt>().unwrap() * BigInt::from(10).pow(power as u32)
    }

    #[test]
    fn numbers_keep_every_digit_and_compare_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        let texts: Vec<String> = (0..300).map(|_| near_an_edge(&mut random)).collect();
        let numbers: Vec<_> = texts.iter().map(|text| (text, parse_number(text).unwrap(), scaled(text))).collect();
        for (text, value, exact) in &numbers {
            assert_eq!(&scaled(&number_text(value)), exact, "{text}");
            for (other_text, other, other_exact) in &numbers {
                assert_eq!(compare_numbers(value, other), exact.cmp(other_exact), "{text} and {other_text}");
                assert_eq!(value == other, exact == other_exact, "{text} and {other_text}");
            }
        }
    }

    #[test]
    fn an_integer_cannot_pass_for_a_packed_fraction() {
        let fraction = parse_number("0.10000000000000001").unwrap();
        let Value::Number(inside) = &fraction else { panic!() };
        for text in [inside.format_decimal(), format!("-{}", inside.format_decimal())] {
            let integer = parse_number(&text).unwrap();
            assert_ne!(integer, fraction);
            assert_eq!(to_integer(&integer), text.parse().ok());
        }
    }

    #[test]
    fn many_zeros_are_not_written_out_however_they_came() {
        let short = parse_number("1e30000").unwrap();
        assert!(short.as_number().unwrap().as_big().unwrap().bits() < 200);
        assert_eq!(short, from_integer(BigInt::from(10).pow(30_000)));
        assert_eq!(to_integer(&short), Some(BigInt::from(10).pow(30_000)));
    }

    #[test]
    fn a_number_past_the_limit_is_refused() {
        assert!(["1e30000", "1e-30000", "0e999999999"].iter().all(|text| parse_number(text).is_some()));
        assert!(
            ["1e30200", "1e-30200", "1e999999999999", &"1".repeat(MAX_DIGITS + 1)]
                .iter()
                .all(|text| parse_number(text).is_none())
        );
    }
}

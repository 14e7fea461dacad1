//! `units.*`: amounts such as `1.5Gi` and `250m`.

use num_bigint::{BigInt, Sign};

use super::args::{Args, undefined};
use super::numbers::{out_of_range, within_limit};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::decimal::Decimal;
use crate::value::wide::Wide;
use crate::value::{Value, from_decimal, unicode};

pub(super) const TABLE: BuiltinTable = &[("units.parse", parse), ("units.parse_bytes", parse_bytes)];

/// The decimal places that OPA keeps.
const PLACES: u32 = 10;
/// OPA's thousandth is the nearest double, which is this over 2^60.
const MILLI: u64 = 1_152_921_504_606_847;

fn amount_and_unit(text: &str) -> Result<(Decimal, String), BuiltinError> {
    let text = text.replace('"', "");
    let amount = text.trim_end_matches(|letter: char| letter.is_alphabetic());
    let exponent = amount.split_once(['e', 'E']).map_or("", |(_, exponent)| exponent.trim_start_matches(['+', '-']));
    let read = Decimal::parse(amount).filter(|read| exponent.len() <= 6 && !read.is_past_opas_range());
    let read = read.ok_or_else(|| undefined("invalid amount"))?;
    Ok((read, text.split_at(amount.len()).1.into()))
}

/// `unit` is in lower case.
fn multiple(unit: &str) -> Result<u64, BuiltinError> {
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000u64), |prefix| (prefix, 1024));
    let power = (1..).zip(["k", "m", "g", "t", "p", "e"]).find(|(_, known)| *known == prefix);
    power.map(|(power, _)| base.pow(power)).or(unit.is_empty().then_some(1)).ok_or_else(|| undefined("unknown unit"))
}

fn lower(text: &str) -> String {
    text.chars().map(unicode::lower).collect()
}

fn parse_bytes(_: &Context, args: &[Value]) -> BuiltinResult {
    let (amount, unit) = amount_and_unit(&lower(args.string(0)?))?;
    let multiple = multiple(unit.strip_suffix('b').filter(|prefix| !prefix.is_empty()).unwrap_or(&unit))?;
    let bytes = Wide::decimal(&amount).ok_or_else(out_of_range)?.times(&Wide::whole(multiple));
    within_limit(bytes.truncated())
}

fn parse(_: &Context, args: &[Value]) -> BuiltinResult {
    let (amount, unit) = amount_and_unit(args.string(0)?)?;
    let (times, over) = match unit.as_str() {
        "m" => (MILLI, 1u64 << 60),
        _ if unit.starts_with(|first: char| !first.is_ascii()) => return Err(undefined("unknown unit")),
        _ => (multiple(&lower(&unit))?, 1),
    };
    let (numerator, denominator) = amount.ratio().ok_or_else(out_of_range)?;
    let numerator = numerator * times;
    let denominator = denominator * over;
    let text = if (&numerator % &denominator).sign() == Sign::NoSign {
        (numerator / denominator).to_string()
    } else {
        // Rounds half away from zero, at the last place kept.
        let half = BigInt::from_biguint(numerator.sign(), denominator.magnitude().clone());
        format!("{}e-{PLACES}", (numerator * (2 * 10u64.pow(PLACES)) + half) / (denominator * 2u8))
    };
    Decimal::parse(&text).as_ref().and_then(from_decimal).ok_or_else(out_of_range)
}

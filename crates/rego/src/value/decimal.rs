//! A number as its decimal digits, which is how OPA compares numbers.

use std::cmp::Ordering;
use std::fmt;

use num_bigint::BigInt;

/// The most digits that a number may have, written out in full. Any exponent that OPA takes is within it.
pub const MAX_DIGITS: usize = 32_000;

/// A whole number that ends in more zeros than any double does is not written out, in text or in memory.
pub const MAX_WRITTEN_ZEROS: u64 = 308;

/// OPA refuses a number whose exponent moves the point further than this.
const OPA_MAX_PLACES: u64 = 30_103;

/// `digits` × 10^`exponent`. Equal numbers have equal fields.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Decimal {
    negative: bool,
    /// With no zero at either end, so empty for zero.
    digits: String,
    exponent: i64,
}

impl Decimal {
    /// Reads `-1.5e3`, `+.5` or `1.`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
        Some(Self::new(mantissa.starts_with('-'), digits, exponent))
    }

    /// `digits` are ASCII digits, and may have zeros at either end.
    pub fn new(negative: bool, mut digits: String, exponent: i64) -> Self {
        let trailing_zeros = digits.len() - digits.trim_end_matches('0').len();
        digits.truncate(digits.len() - trailing_zeros);
        digits.drain(..digits.len() - digits.trim_start_matches('0').len());
        if digits.is_empty() {
            return Self::default();
        }
        Self { negative, digits, exponent: exponent + trailing_zeros as i64 }
    }

    /// How many digits it has, from the first to the last that is not zero.
    pub fn significant_digits(&self) -> usize {
        self.digits.len()
    }

    /// How many digits stand before the point. Below zero, how many zeros follow it.
    pub fn point(&self) -> i64 {
        self.digits.len() as i64 + self.exponent
    }

    /// Whether it has at most [`MAX_DIGITS`] digits, written out in full.
    pub fn is_within_limit(&self) -> bool {
        (self.point().max(0) + (-self.exponent).max(0)) as u64 <= MAX_DIGITS as u64
    }

    /// Whether OPA too takes it for out of range, and so has no answer that we lack.
    pub fn is_past_opas_range(&self) -> bool {
        self.point().unsigned_abs() > OPA_MAX_PLACES
    }

    pub fn is_whole(&self) -> bool {
        self.exponent >= 0
    }

    /// Whether it is whole, and ends in more than [`MAX_WRITTEN_ZEROS`] zeros.
    pub fn has_many_zeros(&self) -> bool {
        self.exponent > MAX_WRITTEN_ZEROS as i64
    }

    /// Numerator and denominator, which is 1 for a whole number. `None` past the limit of digits.
    pub fn ratio(&self) -> Option<(BigInt, BigInt)> {
        if !self.is_within_limit() {
            return None;
        }
        let size: BigInt = self.digits.parse().unwrap_or_default();
        let signed = if self.negative { -size } else { size };
        let scale = BigInt::from(10).pow(self.exponent.unsigned_abs() as u32);
        Some(if self.is_whole() { (signed * scale, 1.into()) } else { (signed, scale) })
    }

    /// Whether it is negative, its digits, and how many of them follow the point. `None` if it is whole or long.
    pub fn small_fraction(&self) -> Option<(bool, u128, u32)> {
        let places = u32::try_from(-self.exponent).ok().filter(|places| *places > 0)?;
        Some((self.negative, self.digits.parse().ok()?, places))
    }

    /// -1, 0 or 1.
    fn sign(&self) -> i8 {
        if self.negative { -1 } else { i8::from(!self.digits.is_empty()) }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_size = self.point().cmp(&other.point()).then_with(|| self.digits.cmp(&other.digits));
        self.sign().cmp(&other.sign()).then(if self.negative { by_size.reverse() } else { by_size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// In JSON's syntax, with an exponent only below a millionth or for many zeros.
impl fmt::Display for Decimal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.negative { "-" } else { "" };
        let digits = self.digits.as_str();
        let zeros = |count: i64| "0".repeat(count.unsigned_abs() as usize);
        match self.point() {
            _ if digits.is_empty() => out.write_str("0"),
            _ if self.is_whole() && !self.has_many_zeros() => write!(out, "{sign}{digits}{}", zeros(self.exponent)),
            point @ 1.. if !self.is_whole() => {
                let (whole, fraction) = digits.split_at(point as usize);
                write!(out, "{sign}{whole}.{fraction}")
            }
            point @ -5..=0 => write!(out, "{sign}0.{}{digits}", zeros(point)),
            point => {
                let (first, rest) = digits.split_at(1);
                write!(out, "{sign}{first}{}{rest}e{}", if rest.is_empty() { "" } else { "." }, point - 1)
            }
        }
    }
}

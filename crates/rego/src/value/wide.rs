//! The arithmetic that OPA does on numbers that are not small integers: binary floating point with a 64-bit mantissa.
//! It makes `sum([0.1, 0.2])` 0.3, where doubles would not.

use num_bigint::{BigInt, BigUint, Sign};

use super::{MAX_DIGITS, Value, parse_number};

const PRECISION: u64 = 64;

/// A number in decimal notation: `digits` × 10^`exponent`.
pub struct Decimal {
    pub digits: BigInt,
    pub exponent: i64,
}

impl Decimal {
    /// Reads `-1.5e3`, `+.5` or `1.`. The caller bounds the length of `text`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        let size: BigInt = all.parse().ok().filter(|_| all.bytes().all(|byte| byte.is_ascii_digit()))?;
        let exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
        Some(Self { digits: if mantissa.starts_with('-') { -size } else { size }, exponent })
    }

    /// Numerator and denominator. `None` if either would have far more digits than a number may.
    pub fn ratio(&self) -> Option<(BigInt, BigInt)> {
        let power =
            u32::try_from(self.exponent.unsigned_abs()).ok().filter(|power| *power as usize <= 2 * MAX_DIGITS)?;
        let scale = BigInt::from(10).pow(power);
        Some(if self.exponent < 0 { (self.digits.clone(), scale) } else { (&self.digits * scale, 1.into()) })
    }
}

/// `mantissa` × 2^`exponent`.
#[derive(Clone)]
pub struct Wide {
    mantissa: BigInt,
    exponent: i64,
}

impl Wide {
    /// `None` if `value` is not a number.
    pub fn of(value: &Value) -> Option<Self> {
        let Value::Number(number) = value else { return None };
        match number.as_big() {
            Some(whole) => Some(Self::whole((*whole).clone())),
            None => Self::decimal(&Decimal::parse(&format!("{:e}", number.as_f64()?))?),
        }
    }

    pub fn whole(whole: impl Into<BigInt>) -> Self {
        Self::rounded(whole.into(), 0)
    }

    pub fn decimal(decimal: &Decimal) -> Option<Self> {
        decimal.ratio().map(|(above, below)| Self::quotient(&above, &below, 0))
    }

    pub fn plus(&self, other: &Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        let aligned = |wide: &Self| &wide.mantissa << (wide.exponent - exponent);
        Self::rounded(aligned(self) + aligned(other), exponent)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&Self { mantissa: -&other.mantissa, exponent: other.exponent })
    }

    pub fn times(&self, other: &Self) -> Self {
        Self::rounded(&self.mantissa * &other.mantissa, self.exponent + other.exponent)
    }

    /// `None` if `other` is zero.
    pub fn over(&self, other: &Self) -> Option<Self> {
        (other.mantissa.bits() > 0)
            .then(|| Self::quotient(&self.mantissa, &other.mantissa, self.exponent - other.exponent))
    }

    /// Whether it has no more digits than a number may.
    pub fn in_range(&self) -> bool {
        self.exponent.unsigned_abs() < 3 * MAX_DIGITS as u64
    }

    /// Rounded toward zero.
    pub fn truncated(&self) -> BigInt {
        let size = self.mantissa.magnitude();
        let shift = self.exponent.unsigned_abs();
        BigInt::from_biguint(self.mantissa.sign(), if self.exponent < 0 { size >> shift } else { size << shift })
    }

    /// What OPA prints, read back. `None` if it is out of range.
    pub fn to_value(&self) -> Option<Value> {
        if !self.in_range() {
            return None;
        }
        if self.exponent < 0 {
            let size = u64::try_from(self.mantissa.magnitude()).ok()? as f64;
            let float = size * 2f64.powi(self.exponent as i32 / 2) * 2f64.powi((self.exponent as i32 - 1) / 2);
            let whole = float.fract() == 0.0 && float < 9e18;
            let signed = if self.mantissa.sign() == Sign::Minus { -float } else { float };
            return Some(if whole { Value::from(signed as i64) } else { Value::from(signed) });
        }
        let whole = self.truncated();
        if whole.bits() <= PRECISION {
            return Some(Value::Number(whole.into()));
        }
        // The fewest leading digits that stand for this number, and zeros after them.
        let length = whole.magnitude().to_string().len() as u32;
        let candidates = (1..=length.min(21)).map(|kept| {
            let unit = BigUint::from(10u8).pow(length - kept);
            BigInt::from_biguint(whole.sign(), (whole.magnitude() + &unit / 2u8) / &unit * unit)
        });
        let half_step = BigUint::from(1u8) << (whole.bits() - PRECISION - 1);
        let is_even = self.mantissa.bits() < PRECISION;
        let mut near = candidates.filter(|candidate| {
            let (_, distance) = (candidate - &whole).into_parts();
            distance < half_step || is_even && distance == half_step
        });
        parse_number(&near.next()?.to_string())
    }

    fn quotient(above: &BigInt, below: &BigInt, exponent: i64) -> Self {
        let shift = (PRECISION + 2 + below.bits()).saturating_sub(above.bits());
        let scaled = above.magnitude() << shift;
        let inexact = (&scaled % below.magnitude()).bits() > 0;
        let size = ((scaled / below.magnitude()) << 1u8) + u8::from(inexact);
        Self::rounded(BigInt::from_biguint(above.sign() * below.sign(), size), exponent - shift as i64 - 1)
    }

    /// To the nearest, ties to even, with an odd mantissa.
    fn rounded(mantissa: BigInt, exponent: i64) -> Self {
        let (sign, mut size) = mantissa.into_parts();
        let dropped = size.bits().saturating_sub(PRECISION);
        if dropped > 0 {
            let up = size.bit(dropped - 1) && (size.bit(dropped) || size.trailing_zeros() < Some(dropped - 1));
            size = (size >> dropped) + u8::from(up);
        }
        match size.trailing_zeros() {
            Some(zeros) => Self {
                mantissa: BigInt::from_biguint(sign, size >> zeros),
                exponent: exponent + (dropped + zeros) as i64,
            },
            None => Self { mantissa: BigInt::ZERO, exponent: 0 },
        }
    }
}

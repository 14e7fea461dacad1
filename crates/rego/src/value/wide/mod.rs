//! The arithmetic that OPA does on fractions: binary floating point with a 64-bit mantissa, whose result is the
//! shortest decimal that stands for it. It makes `0.1 + 0.2` 0.3, where doubles would not.

mod small;

use std::cmp::Ordering;

use num_bigint::{BigInt, BigUint, Sign};
pub use small::Small;

use super::decimal::Decimal;
use super::number::from_decimal;
use super::{Value, from_integer, has_few_enough_bits, to_decimal, to_integer};

const PRECISION: u64 = 64;

/// `mantissa` × 2^`exponent`.
#[derive(Clone)]
pub struct Wide {
    mantissa: BigInt,
    exponent: i64,
    /// How many bits the mantissa may have. A result has as many as its left operand.
    precision: u64,
}

impl Wide {
    /// `None` if `value` is not a number.
    pub fn of(value: &Value) -> Option<Self> {
        to_integer(value).map(Self::whole).or_else(|| Self::decimal(&to_decimal(value)?))
    }

    pub fn whole(whole: impl Into<BigInt>) -> Self {
        Self::rounded(whole.into(), 0, PRECISION)
    }

    /// `None` past the limit of digits.
    pub fn decimal(decimal: &Decimal) -> Option<Self> {
        decimal.ratio().map(|(above, below)| Self::quotient(&above, &below, 0))
    }

    /// With only as many bits as a double has.
    pub fn narrowed(self) -> Self {
        Self::rounded(self.mantissa, self.exponent, f64::MANTISSA_DIGITS.into())
    }

    pub fn abs(self) -> Self {
        Self { mantissa: self.mantissa.into_parts().1.into(), ..self }
    }

    pub fn plus(&self, other: &Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        let aligned = |wide: &Self| &wide.mantissa << (wide.exponent - exponent);
        Self::rounded(aligned(self) + aligned(other), exponent, self.precision)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&Self { mantissa: -&other.mantissa, ..*other })
    }

    pub fn times(&self, other: &Self) -> Self {
        Self::rounded(&self.mantissa * &other.mantissa, self.exponent + other.exponent, self.precision)
    }

    /// `None` if `other` is zero.
    pub fn over(&self, other: &Self) -> Option<Self> {
        (other.mantissa.bits() > 0)
            .then(|| Self::quotient(&self.mantissa, &other.mantissa, self.exponent - other.exponent))
    }

    /// Rounded toward zero.
    pub fn truncated(&self) -> BigInt {
        let size = self.mantissa.magnitude();
        let shift = self.exponent.unsigned_abs();
        BigInt::from_biguint(self.mantissa.sign(), if self.exponent < 0 { size >> shift } else { size << shift })
    }

    /// Rounded down.
    pub fn floor(&self) -> BigInt {
        if self.exponent < 0 { &self.mantissa >> self.exponent.unsigned_abs() } else { self.truncated() }
    }

    /// Rounded up.
    pub fn ceil(&self) -> BigInt {
        // The mantissa is odd, so a negative exponent means a fraction.
        self.floor() + u8::from(self.exponent < 0)
    }

    /// Rounded to the nearest, by adding a half with its sign. That sum is itself rounded to the precision.
    pub fn round(&self) -> BigInt {
        let half = Self { mantissa: if self.is_negative() { -1 } else { 1 }.into(), exponent: -1, ..*self };
        self.plus(&half).truncated()
    }

    fn is_negative(&self) -> bool {
        self.mantissa.sign() == Sign::Minus
    }

    /// The number that OPA prints for it. `None` past the limit of digits.
    pub fn to_value(&self) -> Option<Value> {
        if !has_few_enough_bits(self.exponent.unsigned_abs()) {
            return None;
        }
        let is_exact_integer = self.exponent >= 0 && self.mantissa.bits() + self.exponent as u64 <= self.precision;
        if is_exact_integer { Some(from_integer(self.truncated())) } else { from_decimal(&self.shortest()) }
    }

    /// The decimal of the fewest digits that is within half a unit of the mantissa's last bit.
    fn shortest(&self) -> Decimal {
        // One bit more than the precision, so that 1 is that half.
        let padding = self.precision + 1 - self.mantissa.bits();
        let exponent = self.exponent - padding as i64;
        // All in units of 10^-places, in which a power of two is whole.
        let places = (-exponent).max(0);
        let half = BigUint::from(5u8).pow(places as u32) << exponent.max(0);
        let exact = (self.mantissa.magnitude() << padding) * &half;
        // A decimal on the very edge reads back as the neighbour with the even mantissa.
        let odd = u8::from(padding == 1);
        let lowest = &exact - &half + odd;
        let mut highest = &exact + &half - odd;

        // A unit that is wider than that range has at most one multiple in it. Narrower ones follow.
        let mut dropped = ((half.bits() + 1) as f64 * std::f64::consts::LOG10_2).ceil() as u32;
        let mut unit = BigUint::from(10u8).pow(dropped);
        loop {
            let mut kept = &exact / &unit;
            let below = &kept * &unit;
            let above = &below + &unit;
            let above_is_nearer = || match (&above - &exact).cmp(&(&exact - &below)) {
                Ordering::Equal => kept.bit(0),
                order => order.is_lt(),
            };
            let goes_up = above <= highest && (below < lowest || above_is_nearer());
            if goes_up || below >= lowest {
                kept += u8::from(goes_up);
                return Decimal::new(self.is_negative(), kept.to_string(), i64::from(dropped) - places);
            }
            // Having found that edge a digit too far, Go only rounds down.
            if above == &exact + &half {
                highest.clone_from(&exact);
            }
            dropped -= 1;
            unit /= 10u8;
        }
    }

    fn quotient(above: &BigInt, below: &BigInt, exponent: i64) -> Self {
        let shift = (PRECISION + 2 + below.bits()).saturating_sub(above.bits());
        let scaled = above.magnitude() << shift;
        let inexact = (&scaled % below.magnitude()).bits() > 0;
        let size = ((scaled / below.magnitude()) << 1u8) + u8::from(inexact);
        Self::rounded(BigInt::from_biguint(above.sign() * below.sign(), size), exponent - shift as i64 - 1, PRECISION)
    }

    /// To the nearest, ties to even, with an odd mantissa.
    fn rounded(mantissa: BigInt, exponent: i64, precision: u64) -> Self {
        let (sign, mut size) = mantissa.into_parts();
        let dropped = size.bits().saturating_sub(precision);
        if dropped > 0 {
            let up = size.bit(dropped - 1) && (size.bit(dropped) || size.trailing_zeros() < Some(dropped - 1));
            size = (size >> dropped) + u8::from(up);
        }
        match size.trailing_zeros() {
            Some(zeros) => Self {
                mantissa: BigInt::from_biguint(sign, size >> zeros),
                exponent: exponent + (dropped + zeros) as i64,
                precision,
            },
            None => Self { mantissa: BigInt::ZERO, exponent: 0, precision },
        }
    }
}

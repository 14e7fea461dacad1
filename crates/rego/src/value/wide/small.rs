//! The same arithmetic in machine integers, for numbers of everyday size. Each step gives `None` for any other.

use crate::value::decimal::Decimal;
use crate::value::{Value, from_decimal, is_float, to_decimal};

/// A decimal below this is the shortest text of the double nearest to it.
const EXACT_IN_DOUBLE: f64 = 1e15;
/// The highest power of ten that a double holds exactly.
const MAX_EXACT_PLACES: u32 = 22;

/// `mantissa` × 2^`exponent`. The mantissa's top bit is set, unless the number is zero.
#[derive(Clone, Copy, Default)]
pub struct Small {
    negative: bool,
    mantissa: u64,
    exponent: i32,
}

impl Small {
    pub fn of(value: &Value) -> Option<Self> {
        let Value::Number(number) = value else { return None };
        if let Some(whole) = number.as_i64() {
            return Some(Self::rounded(whole < 0, whole.unsigned_abs().into(), 0));
        }
        let short = number.as_f64().filter(|_| is_float(value)).and_then(short_decimal);
        let (negative, digits, places) = short.or_else(|| to_decimal(value)?.small_fraction())?;
        Self::quotient(negative, digits, 10u128.checked_pow(places)?, 0)
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        if self.mantissa == 0 || other.mantissa == 0 {
            return Some(if self.mantissa == 0 { other } else { self });
        }
        let exponent = self.exponent.min(other.exponent);
        let aligned = |small: Self| {
            let shift = Some(small.exponent - exponent).filter(|shift| *shift <= 62)?;
            let size = i128::from(small.mantissa) << shift;
            Some(if small.negative { -size } else { size })
        };
        let sum = aligned(self)? + aligned(other)?;
        Some(Self::rounded(sum < 0, sum.unsigned_abs(), exponent))
    }

    pub fn minus(self, other: Self) -> Option<Self> {
        self.plus(Self { negative: !other.negative, ..other })
    }

    pub fn times(self, other: Self) -> Self {
        let size = u128::from(self.mantissa) * u128::from(other.mantissa);
        Self::rounded(self.negative != other.negative, size, self.exponent + other.exponent)
    }

    pub fn over(self, other: Self) -> Option<Self> {
        let negative = self.negative != other.negative;
        Self::quotient(negative, self.mantissa.into(), other.mantissa.into(), self.exponent - other.exponent)
    }

    /// The number that OPA prints for it.
    pub fn to_value(self) -> Option<Value> {
        if self.mantissa == 0 {
            return Some(0u64.into());
        }
        let (digits, places) = self.shortest()?;
        if places == 0 {
            let size = i64::try_from(digits).ok()?;
            return Some(crate::value::from_i64(if self.negative { -size } else { size }));
        }
        if digits < EXACT_IN_DOUBLE as u128 && places <= MAX_EXACT_PLACES {
            let size = digits as u64 as f64 / 10u128.pow(places) as f64;
            return Some(if self.negative { -size } else { size }.into());
        }
        from_decimal(&Decimal::new(self.negative, digits.to_string(), -i64::from(places)))
    }

    /// The fewest digits within half a unit of the mantissa's last bit, and how many of them follow the point.
    fn shortest(self) -> Option<(u128, u32)> {
        // In fixed point with one bit more than the mantissa, so that 1 is that half.
        let point = u32::try_from(1 - self.exponent).ok().filter(|point| (2..=120).contains(point))?;
        let one = 1u128 << point;
        let mut rest = u128::from(self.mantissa) << 1;
        let mut half = 1;
        let mut digits = 0;
        let mut places = 0;
        loop {
            digits = digits * 10 + (rest >> point);
            let down = rest % one;
            let up = one - down;
            // Go has rules of its own for the very edge.
            if down == half || up == half {
                return None;
            }
            if up.min(down) < half {
                let goes_up = up < down || up == down && digits % 2 == 1;
                return Some((digits + u128::from(goes_up), places));
            }
            rest = down * 10;
            half *= 10;
            places += 1;
        }
    }

    fn quotient(negative: bool, above: u128, below: u128, mut exponent: i32) -> Option<Self> {
        /// The mantissa's bits, and two to round by.
        const BITS: u32 = 66;
        let room = Some(below.leading_zeros()).filter(|room| (8..128).contains(room) && above < 1 << 126)?;
        let mut size = above / below;
        let mut remainder = above % below;
        while remainder != 0 && size >> BITS == 0 {
            let step = room.min(size.leading_zeros() - 2);
            remainder <<= step;
            size = size << step | (remainder / below);
            remainder %= below;
            exponent -= step as i32;
        }
        Some(Self::rounded(negative, size << 1 | u128::from(remainder != 0), exponent - 1))
    }

    /// To the nearest, ties to even.
    fn rounded(negative: bool, size: u128, exponent: i32) -> Self {
        if size == 0 {
            return Self::default();
        }
        let aligned = size << size.leading_zeros();
        let exponent = exponent + 64 - size.leading_zeros() as i32;
        let kept = (aligned >> 64) as u64;
        let dropped = aligned as u64;
        let goes_up = dropped > 1 << 63 || dropped == 1 << 63 && kept % 2 == 1;
        match kept.checked_add(goes_up.into()) {
            Some(mantissa) => Self { negative, mantissa, exponent },
            None => Self { negative, mantissa: 1 << 63, exponent: exponent + 1 },
        }
    }
}

/// The sign, digits and decimal places of a double whose shortest text has few of them.
fn short_decimal(double: f64) -> Option<(bool, u128, u32)> {
    let size = double.abs();
    let mut scale = 1.0;
    (1..=8).find_map(|places| {
        scale *= 10.0;
        let digits = (size * scale + 0.5) as u64;
        let is_exact = (digits as f64) < EXACT_IN_DOUBLE && digits as f64 / scale == size;
        is_exact.then_some((double < 0.0, digits.into(), places))
    })
}

#[cfg(test)]
mod tests {
    use super::super::Wide;
    use super::*;
    use crate::value::{number_text, parse_number};

    fn random_number(random: &mut fastrand::Rng) -> Value {
        let sign = random.choice(["", "", "-"]).unwrap();
        let mut digits = |most: u32| {
            let count = random.u32(0..=most);
            random.u64(..10u64.pow(count))
        };
        let text = match digits(1) {
            1 | 2 => format!("{sign}{}", digits(19)),
            3 => format!("{sign}{}.{}", digits(12), digits(19)),
            4 => format!("{sign}{}e-{}", digits(5), digits(1) * 3),
            5 => format!("{sign}{}", 0.5f64.powi(digits(1) as i32 * 4) * digits(6) as f64),
            _ => format!("{sign}{}.{:02}", digits(4), digits(3)),
        };
        parse_number(&text).unwrap()
    }

    #[test]
    fn results_are_those_of_big_integers() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut compared = 0;
        for _ in 0..5000 {
            let operands = [random_number(&mut random), random_number(&mut random)];
            let [Some(left), Some(right)] = operands.each_ref().map(Small::of) else { continue };
            let [first, second] = operands.each_ref().map(|operand| Wide::of(operand).unwrap());
            for (small, wide) in [
                (left.plus(right), Some(first.plus(&second))),
                (left.minus(right), Some(first.minus(&second))),
                (Some(left.times(right)), Some(first.times(&second))),
                (left.over(right), first.over(&second)),
            ] {
                let Some(found) = small.and_then(Small::to_value) else { continue };
                let expected = wide.unwrap().to_value().unwrap();
                assert_eq!(number_text(&found), number_text(&expected), "{:?}", operands.each_ref().map(number_text));
                assert_eq!(found, expected);
                compared += 1;
            }
        }
        assert!(compared > 15_000, "{compared}");
    }
}

//! Durations such as `1h30m` and `-1.5s`, in nanoseconds.

const HOUR: u64 = 3_600_000_000_000;

/// As Go reads them, up to hours.
pub fn parse(text: &str) -> Option<i64> {
    total(text, |amount, unit| scaled(amount, size(unit)?))
}

/// With OPA's days, weeks and years of 365 days.
pub fn with_days(text: &str) -> Option<i64> {
    total(text, |amount, unit| {
        let hours = match unit {
            "d" => 24.0,
            "w" => 7.0 * 24.0,
            "y" => 365.0 * 24.0,
            _ => return scaled(amount, size(unit)?),
        };
        scaled(&(amount.parse::<f64>().ok()? * hours).to_string(), HOUR)
    })
}

fn total(text: &str, term: impl Fn(&str, &str) -> Option<u64>) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    match rest {
        "" => return None,
        // Zero alone needs no unit.
        "0" => return Some(0),
        _ => {}
    }
    let numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut sum = 0i128;
    while !rest.is_empty() {
        let (amount, after) = rest.split_at(rest.find(|letter| !numeric(letter))?);
        let (unit, after) = after.split_at(after.find(numeric).unwrap_or(after.len()));
        sum += i128::from(term(amount, unit)?);
        rest = after;
    }
    i64::try_from(if text.starts_with('-') { -sum } else { sum }).ok()
}

fn size(unit: &str) -> Option<u64> {
    Some(match unit {
        "ns" => 1,
        "us" | "\u{B5}s" | "\u{3BC}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => HOUR / 60,
        "h" => HOUR,
        _ => return None,
    })
}

fn scaled(amount: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    let has_no_digits = whole.is_empty() && fraction.is_empty();
    if has_no_digits || !fraction.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    // Go keeps the digits that fit 63 bits and scales them as doubles, which decides the last nanosecond.
    let mut kept = 0i64;
    let mut scale = 1f64;
    for digit in fraction.bytes() {
        let Some(more) = kept.checked_mul(10).and_then(|kept| kept.checked_add((digit - b'0').into())) else { break };
        kept = more;
        scale *= 10.0;
    }
    let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
    whole.checked_mul(unit)?.checked_add((kept as f64 * (unit as f64 / scale)) as u64)
}

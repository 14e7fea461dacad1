//! A cap on log lines that callers can provoke.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const LINES_PER_SECOND: u32 = 20;

/// Admits twenty lines a second.
#[derive(Default)]
pub struct Throttle(Mutex<Window>);

#[derive(Default)]
struct Window {
    began: Option<Instant>,
    admitted: u32,
    suppressed: u64,
}

impl Throttle {
    /// `Some` if this line may be written, with the number held back since the last one that was.
    pub fn admit(&self) -> Option<u64> {
        self.admit_at(Instant::now())
    }

    fn admit_at(&self, now: Instant) -> Option<u64> {
        let mut window = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if window.began.is_none_or(|began| now.duration_since(began) >= Duration::from_secs(1)) {
            window.began = Some(now);
            window.admitted = 0;
        }
        if window.admitted == LINES_PER_SECOND {
            window.suppressed += 1;
            return None;
        }
        window.admitted += 1;
        Some(std::mem::take(&mut window.suppressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_line_counts_those_held_back() {
        let throttle = Throttle::default();
        let now = Instant::now();
        assert_eq!((0..25).filter_map(|_| throttle.admit_at(now)).count(), 20);
        assert_eq!(throttle.admit_at(now + Duration::from_secs(1)), Some(5));
    }
}

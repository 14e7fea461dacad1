//! Waits that grow while a server keeps failing.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// The wait after one more failure: at most `max`, and spread so that a fleet does not retry in step.
    pub fn next(&mut self, max: Duration) -> Duration {
        let wait = FIRST.saturating_mul(2_u32.saturating_pow(self.failures)).min(max.max(FIRST));
        self.failures = self.failures.saturating_add(1);
        wait.mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_up_to_the_longest_wait() {
        let mut backoff = Backoff::default();
        let max = Duration::from_secs(60);
        let waits: Vec<_> = (0..100).map(|_| backoff.next(max)).collect();
        assert!(waits[..9].is_sorted() && waits[0] <= FIRST);
        assert!(waits[10..].iter().all(|wait| (max / 2..=max).contains(wait)));
    }
}

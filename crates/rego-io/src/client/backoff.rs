//! Waits that grow while a server keeps failing.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// The longest first wait for a service.
const FIRST: Duration = Duration::from_millis(100);

/// The waits between tries. They are spread at random, so that a fleet does not retry in step.
#[derive(Debug)]
pub struct Backoff {
    schedule: ExponentialBuilder,
    waits: ExponentialBackoff,
}

impl Backoff {
    /// For a service: waits that double from at most 100 ms to at most `longest`.
    pub fn up_to(longest: Duration) -> Self {
        Self::new(FIRST, 2.0, longest.max(FIRST))
    }

    /// For `http.send`, whose waits are on average OPA's: 160 ms, and then 1.6 times the one before. Policies choose
    /// their `max_retry_attempts` by how long that takes.
    pub(crate) fn like_opa() -> Self {
        Self::new(Duration::from_millis(213), 1.6, Duration::from_secs(80))
    }

    fn new(first: Duration, factor: f32, longest: Duration) -> Self {
        // The crate's jitter makes a wait up to twice as long, so it is given half of each bound.
        let schedule = ExponentialBuilder::new()
            .with_min_delay(first / 2)
            .with_factor(factor)
            .with_max_delay(longest / 2)
            .with_jitter()
            .without_max_times();
        Self { schedule, waits: schedule.build() }
    }

    /// The wait after one more failure.
    pub fn next_wait(&mut self) -> Duration {
        self.waits.next().unwrap_or(FIRST)
    }

    /// Starts again from the shortest wait, after a success.
    pub fn reset(&mut self) {
        self.waits = self.schedule.build();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_up_to_the_longest_wait() {
        let max = Duration::from_secs(60);
        let mut backoff = Backoff::up_to(max);
        let waits: Vec<_> = (0..100).map(|_| backoff.next_wait()).collect();
        assert!(waits[..9].is_sorted() && waits[0] <= FIRST);
        assert!(waits[10..].iter().all(|wait| (max / 2..=max).contains(wait)));
        backoff.reset();
        assert!(backoff.next_wait() <= FIRST);
    }
}

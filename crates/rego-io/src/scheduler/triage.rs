//! How long a new job's first slice is. That slice answers a cheap request at once, however long the queue. On a job
//! that is then shed it is wasted, so the faster they come, the shorter it is.

use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_micros(30);
const LONGEST: Duration = Duration::from_millis(1);
/// A first slice is one part in this many of the time between two arrivals.
const PARTS_OF_GAP: u32 = 12;
/// First slices that answer nothing may take one part in this many of the thread's time, after a burst's worth.
const PARTS_OF_TIME: u32 = 5;
const BURST: Duration = Duration::from_millis(400);

pub struct Triage {
    last_arrival: Instant,
    /// A moving average.
    gap: Duration,
    /// CPU time that first slices have wasted, less what the time since has made up for.
    debt: Duration,
}

impl Triage {
    pub fn new(now: Instant) -> Self {
        Self { last_arrival: now, gap: LONGEST * PARTS_OF_GAP, debt: Duration::ZERO }
    }

    pub fn note_arrival(&mut self, at: Instant) {
        let gap = at - self.last_arrival;
        self.last_arrival = self.last_arrival.max(at);
        self.gap = (self.gap * 3 + gap.min(LONGEST * PARTS_OF_GAP)) / 4;
        self.debt = self.debt.saturating_sub(gap / PARTS_OF_TIME);
    }

    /// `None` if jobs come so fast that to try each would leave no time to finish any.
    pub fn first_slice(&self) -> Option<Duration> {
        (self.debt < BURST).then(|| SHORTEST.max(self.gap / PARTS_OF_GAP))
    }

    pub fn note_waste(&mut self, cpu: Duration) {
        self.debt += cpu;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of ten seconds that goes on first slices, and whether every job got one.
    fn cost_at(per_second: u32) -> (f64, bool) {
        let start = Instant::now();
        let mut triage = Triage::new(start);
        let slices: Vec<_> = (1..=per_second * 10)
            .map(|n| {
                triage.note_arrival(start + Duration::from_secs(1) * n / per_second);
                triage.first_slice().inspect(|slice| triage.note_waste(*slice))
            })
            .collect();
        (slices.iter().flatten().sum::<Duration>().as_secs_f64() / 10.0, slices.iter().all(Option::is_some))
    }

    #[test]
    fn first_slices_leave_most_of_the_time_to_finish_jobs() {
        for per_second in [10, 600, 2000] {
            let (share, all_were_tried) = cost_at(per_second);
            assert!(share < 0.09 && all_were_tried, "{per_second}: {share}");
        }
        let (share, all_were_tried) = cost_at(30_000);
        assert!(share < 0.25 && !all_were_tried, "{share}");
    }
}

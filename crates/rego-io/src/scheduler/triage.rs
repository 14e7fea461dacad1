//! How long a new job's first slice is. That slice answers a cheap request at once, however long the queue. On a job
//! that is then shed it is wasted, so it shrinks as the waste grows. All times here are CPU time, so the shares hold
//! however little of a core the process gets.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_micros(50);
const LONGEST: Duration = Duration::from_millis(1);
/// The slice shrinks to keep the waste at one part in this many of the work on the queue.
const USUAL_PARTS: u32 = 16;
/// It is a tenth of a millisecond shorter for each millisecond of waste beyond that.
const SHRINKING: u32 = 10;
/// If even the shortest wastes more than one part in this many, after a burst's worth, jobs are queued untried.
const MOST_PARTS: u32 = 4;
const BURST: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Triage {
    above_usual: Duration,
    above_most: Duration,
}

impl Triage {
    /// `None` if jobs come so fast that to try each would leave no time to finish any.
    pub fn first_slice(&self) -> Option<Duration> {
        (self.above_most < BURST).then(|| SHORTEST.max(LONGEST.saturating_sub(self.above_usual / SHRINKING)))
    }

    pub fn note_waste(&mut self, cpu: Duration) {
        self.above_usual = (self.above_usual + cpu).min(LONGEST * SHRINKING * 2);
        self.above_most += cpu;
    }

    pub fn note_work(&mut self, cpu: Duration) {
        self.above_usual = self.above_usual.saturating_sub(cpu / USUAL_PARTS);
        self.above_most = self.above_most.saturating_sub(cpu / MOST_PARTS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When `overload` jobs come for each that is finished: the share of the time that is wasted, and whether every
    /// job was tried.
    fn waste(overload: u32, cost: Duration) -> (f64, bool) {
        let mut triage = Triage::default();
        let mut wasted = Duration::ZERO;
        let mut all_were_tried = true;
        let finished = 20_000;
        for _ in 0..finished {
            for _ in 0..overload {
                let slice = triage.first_slice();
                all_were_tried &= slice.is_some();
                wasted += slice.unwrap_or_default();
                triage.note_waste(slice.unwrap_or_default());
            }
            triage.note_work(cost);
        }
        (wasted.div_duration_f64(wasted + cost * finished), all_were_tried)
    }

    #[test]
    fn first_slices_leave_most_of_the_time_to_finish_jobs() {
        for (overload, milliseconds) in [(2, 5), (10, 5), (10, 100)] {
            let (share, all_were_tried) = waste(overload, Duration::from_millis(milliseconds));
            assert!(share < 0.1 && all_were_tried, "{overload}, {milliseconds}: {share}");
        }
        let (share, all_were_tried) = waste(10, Duration::from_micros(500));
        assert!(share < 0.25 && !all_were_tried, "{share}");
    }
}

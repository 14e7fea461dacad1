//! The order in which slow jobs are run to their end, and which of them have no hope.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Once the oldest job has waited this long, the queue is taken to be a standing one.
const STANDING: Duration = Duration::from_secs(1);
/// No job counts as unusually long before it has computed for this time.
const LONG: Duration = Duration::from_millis(20);

/// A job's place and its time.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    /// They rise in the order of submission.
    pub id: u64,
    pub submitted: Instant,
    pub deadline: Option<Instant>,
}

pub struct Queue<T> {
    pub jobs: BTreeMap<u64, (Ticket, T)>,
    /// The CPU time of the latest jobs, since the queue was last idle.
    costs: [Duration; 4],
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { jobs: BTreeMap::new(), costs: Default::default() }
    }
}

impl<T> Queue<T> {
    pub fn push(&mut self, ticket: Ticket, job: T) {
        self.jobs.insert(ticket.id, (ticket, job));
    }

    /// The oldest, or in a standing queue the newest. There the oldest is about to be given up by its caller, and
    /// to serve in order would be to finish every job just too late.
    pub fn pop(&mut self, now: Instant) -> Option<T> {
        let (_, (oldest, _)) = self.jobs.first_key_value()?;
        let half_its_time = oldest.deadline.map_or(STANDING, |deadline| (deadline - oldest.submitted) / 2);
        let is_standing = now - oldest.submitted > half_its_time.min(STANDING);
        let (_, (_, job)) = if is_standing { self.jobs.pop_last() } else { self.jobs.pop_first() }?;
        Some(job)
    }

    /// The newest job, if it could not finish in time after all the others.
    pub fn pop_hopeless(&mut self, now: Instant) -> Option<T> {
        let backlog = self.usual_cost().saturating_mul(self.jobs.len().try_into().unwrap_or(u32::MAX));
        let newest = self.jobs.last_entry()?;
        let is_hopeless = newest.get().0.deadline.is_some_and(|deadline| deadline - now <= backlog);
        is_hopeless.then(|| newest.remove().1)
    }

    /// Learns from a job that has finished.
    pub fn record(&mut self, cost: Duration) {
        self.costs.rotate_right(1);
        self.costs[0] = cost;
    }

    /// The next jobs may be of another kind, or for another policy.
    pub fn forget_costs(&mut self) {
        self.costs = Default::default();
    }

    /// Whether a job that has computed this long should stop holding up the others.
    pub fn is_unusually_long(&self, computed: Duration) -> bool {
        computed > LONG.max(self.usual_cost() * 4)
    }

    /// It errs low. A job that is wrongly kept is denied at its deadline, but one that is wrongly shed is lost.
    fn usual_cost(&self) -> Duration {
        self.costs.into_iter().min().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn queue(jobs: u64, now: Instant, timeout: Option<Duration>, costs: &[u32]) -> Queue<u64> {
        let mut queue = Queue::default();
        let deadline = timeout.map(|timeout| now + timeout);
        (0..jobs).for_each(|id| queue.push(Ticket { id, submitted: now, deadline }, id));
        costs.iter().for_each(|cost| queue.record(MS * *cost));
        queue
    }

    #[test]
    fn only_what_cannot_finish_in_time_is_shed() {
        let now = Instant::now();
        let shed = |timeout, costs: &[u32]| {
            let mut queue = queue(1000, now, timeout, costs);
            from_fn(|| queue.pop_hopeless(now)).count()
        };
        assert_eq!(shed(Some(MS * 2005), &[10; 4]), 800);
        assert_eq!(shed(Some(MS * 600_000), &[10; 4]), 0);
        assert_eq!(shed(None, &[1000; 4]), 0);
        assert_eq!(shed(Some(MS * 2005), &[1000]), 0, "one ruinous job says nothing of the rest");
        assert_eq!(shed(Some(MS * 2005), &[1, 1000, 1, 1000]), 0);
    }

    #[test]
    fn a_standing_queue_serves_its_newest() {
        let now = Instant::now();
        for (timeout, standing_after) in [(None, 1000), (Some(MS * 600_000), 1000), (Some(MS * 200), 100)] {
            let mut queue = queue(5, now, timeout, &[]);
            assert_eq!(queue.pop(now + MS * standing_after), Some(0));
            assert_eq!(queue.pop(now + MS * (standing_after + 1)), Some(4));
        }
    }
}

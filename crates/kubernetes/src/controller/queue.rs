//! What the controller has yet to look at. Lanes take turns, and so do the namespaces in a lane, so that neither a
//! baseline's way to thousands of pods nor one busy team holds up another team's edit.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(120);
/// Delayed jobs are looked through at most this often.
const DELAY_RESOLUTION: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Job {
    pub namespace: String,
    pub target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Target {
    BaselineCopy,
    Mode,
    Pod(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    ConfigMaps,
    /// Pods whose policy, configuration or mode was edited.
    Edits,
    /// Pods whose baseline was edited.
    Baseline,
    /// New pods, and those that may have missed something.
    CatchingUp,
}

/// First-in, first-out queues that take turns.
struct RoundRobin<K, V> {
    turns: VecDeque<K>,
    waiting: HashMap<K, V>,
}

impl<K, V> Default for RoundRobin<K, V> {
    fn default() -> Self {
        Self { turns: VecDeque::new(), waiting: HashMap::new() }
    }
}

impl<K: Clone + Eq + std::hash::Hash, V: Default> RoundRobin<K, V> {
    fn entry(&mut self, key: K) -> &mut V {
        self.waiting.entry(key).or_insert_with_key(|key| {
            self.turns.push_back(key.clone());
            V::default()
        })
    }

    /// Takes from the first queue that still has something, and sends that queue to the back.
    fn next<T>(&mut self, mut take: impl FnMut(&K, &mut V) -> Option<T>) -> Option<T> {
        loop {
            let key = self.turns.pop_front()?;
            match self.waiting.get_mut(&key).and_then(|queue| take(&key, queue)) {
                Some(item) => {
                    self.turns.push_back(key);
                    return Some(item);
                }
                None => self.waiting.remove(&key),
            };
        }
    }
}

#[derive(Default)]
pub struct Queue {
    ready: RoundRobin<Lane, RoundRobin<String, VecDeque<Target>>>,
    in_ready: HashSet<(Lane, Job)>,
    delayed: HashMap<(Lane, Job), Instant>,
    next_due: Option<Instant>,
    failures: HashMap<Job, u32>,
}

impl Queue {
    pub fn add(&mut self, lane: Lane, job: Job) {
        if self.in_ready.insert((lane, job.clone())) {
            self.ready.entry(lane).entry(job.namespace).push_back(job.target);
        }
    }

    /// A job that is already waiting keeps the earlier time, so a stream of edits cannot put it off for ever.
    pub fn add_at(&mut self, lane: Lane, job: Job, due: Instant) {
        self.delayed.entry((lane, job)).and_modify(|known| *known = due.min(*known)).or_insert(due);
        self.next_due = Some(self.next_due.map_or(due, |known| known.min(due)));
    }

    /// Twice as late after each failure.
    pub fn retry(&mut self, job: Job, now: Instant) {
        let failures = self.failures.entry(job.clone()).or_default();
        let delay = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(*failures)).min(LONGEST_RETRY);
        *failures += 1;
        self.add_at(Lane::CatchingUp, job, now + delay);
    }

    pub fn forget_failures(&mut self, job: &Job) {
        self.failures.remove(job);
    }

    pub fn next(&mut self, now: Instant) -> Option<Job> {
        if self.next_due.is_some_and(|due| due <= now) {
            let due: Vec<_> = self.delayed.extract_if(|_, due| *due <= now).collect();
            for ((lane, job), _) in due {
                self.add(lane, job);
            }
            self.next_due = self.delayed.values().min().map(|due| (now + DELAY_RESOLUTION).max(*due));
        }
        let entry = self.ready.next(|lane, namespaces| {
            namespaces.next(|namespace, targets| {
                Some((*lane, Job { namespace: namespace.clone(), target: targets.pop_front()? }))
            })
        })?;
        self.in_ready.remove(&entry);
        Some(entry.1)
    }

    /// When a delayed job will be ready.
    pub fn next_due(&self) -> Option<Instant> {
        self.next_due
    }

    pub fn len(&self) -> usize {
        self.in_ready.len() + self.delayed.len()
    }
}

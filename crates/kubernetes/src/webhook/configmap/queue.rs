//! Turns at the few checks that may run at once. A namespace has one at a time, so it cannot take them all.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// Each holds up to two versions of a ConfigMap, of 1 MiB each.
const MAX_IN_LINE: usize = 64;
const MAX_IN_LINE_PER_NAMESPACE: usize = 16;

pub struct CheckQueue {
    running: Semaphore,
    in_line: Semaphore,
    namespaces: Mutex<HashMap<String, Weak<Semaphore>>>,
    timeout: Duration,
}

/// Ends when dropped.
pub struct CheckPermit<'a> {
    _permits: (SemaphorePermit<'a>, OwnedSemaphorePermit, SemaphorePermit<'a>),
}

impl CheckQueue {
    pub fn new(concurrency: usize, timeout: Duration) -> Self {
        let running = Semaphore::new(concurrency);
        let in_line = Semaphore::new(MAX_IN_LINE);
        Self { running, in_line, namespaces: Mutex::default(), timeout }
    }

    /// `None` if the line is full, or moves too slowly.
    pub async fn turn(&self, namespace: &str) -> Option<CheckPermit<'_>> {
        let place = self.in_line.try_acquire().ok()?;
        let lane = self.lane(namespace)?;
        let wait = async {
            let lane = lane.acquire_owned().await.ok()?;
            Some(CheckPermit { _permits: (self.running.acquire().await.ok()?, lane, place) })
        };
        tokio::time::timeout(self.timeout, wait).await.ok()?
    }

    fn lane(&self, namespace: &str) -> Option<Arc<Semaphore>> {
        let mut lanes = self.namespaces.lock().unwrap_or_else(PoisonError::into_inner);
        lanes.retain(|_, lane| lane.strong_count() > 0);
        let lane = lanes.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Semaphore::new(1)));
        lanes.insert(namespace.into(), Arc::downgrade(&lane));
        // Each check of the namespace that runs or waits holds one reference.
        (Arc::strong_count(&lane) <= MAX_IN_LINE_PER_NAMESPACE).then_some(lane)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn a_busy_namespace_leaves_room_for_another() {
        let queue = CheckQueue::new(2, LONG);
        let first = queue.turn("busy").await.unwrap();
        let mut waiting: Vec<_> = (1..MAX_IN_LINE_PER_NAMESPACE).map(|_| Box::pin(queue.turn("busy"))).collect();
        assert!(waiting.iter_mut().all(|turn| turn.now_or_never().is_none()));
        assert!(queue.turn("busy").await.is_none());

        let _second = queue.turn("other").await.unwrap();
        assert!(queue.turn("third").now_or_never().is_none());
        drop(first);
        assert!(waiting.remove(0).await.is_some());
    }

    #[tokio::test]
    async fn nobody_waits_for_ever() {
        let queue = CheckQueue::new(1, Duration::from_millis(1));
        let _held = queue.turn("a").await.unwrap();
        assert!(queue.turn("b").await.is_none());
    }
}

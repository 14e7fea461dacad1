//! A bounded queue from requests to one background reader. It never waits, and wakes the reader once for a batch.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// How much a [`Queue`] holds, and when it wakes its reader.
#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    /// The most that may wait.
    pub items: usize,
    /// An item is taken while fewer bytes than this are queued, so that no item is too large for an empty queue.
    pub bytes: usize,
    /// The reader is woken when this many items are queued, or an eighth of the bytes,
    pub batch: usize,
    /// or when the first has waited this long.
    pub linger: Duration,
}

/// Items on their way from many requests to one reader.
pub struct Queue<T> {
    bounds: Bounds,
    waiting: Mutex<Waiting<T>>,
    filled: Notify,
    /// Once it is cancelled, no item waits for a batch.
    prompt: CancellationToken,
}

struct Waiting<T> {
    items: Vec<T>,
    bytes: usize,
}

impl<T> Waiting<T> {
    fn is_batch(&self, bounds: &Bounds) -> bool {
        self.items.len() >= bounds.batch || self.bytes > bounds.bytes / 8
    }
}

impl<T> Queue<T> {
    /// An empty queue.
    pub fn new(bounds: Bounds) -> Self {
        let waiting = Mutex::new(Waiting { items: Vec::new(), bytes: 0 });
        Self { bounds, waiting, filled: Notify::new(), prompt: CancellationToken::new() }
    }

    /// From when `prompt` is cancelled, the reader gets each item as soon as it is there.
    pub fn prompt_after(self, prompt: &CancellationToken) -> Self {
        Self { prompt: prompt.clone(), ..self }
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting<T>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// False if the queue is full and the item is lost.
    pub fn offer(&self, item: T, bytes: usize) -> bool {
        let mut waiting = self.waiting();
        if waiting.items.len() >= self.bounds.items || waiting.bytes >= self.bounds.bytes {
            return false;
        }
        let was_batch = waiting.is_batch(&self.bounds);
        waiting.items.push(item);
        waiting.bytes += bytes;
        let wakes = waiting.items.len() == 1 || (!was_batch && waiting.is_batch(&self.bounds));
        drop(waiting);
        if wakes {
            self.filled.notify_one();
        }
        true
    }

    /// Replaces what `batch` holds with the next batch. After `stop` it does not wait, and is false once the
    /// queue is empty.
    pub async fn take(&self, batch: &mut Vec<T>, stop: &CancellationToken) -> bool {
        batch.clear();
        let gathered = async {
            self.until(|waiting| !waiting.items.is_empty()).await;
            let filled = self.until(|waiting| waiting.is_batch(&self.bounds));
            self.prompt.run_until_cancelled(tokio::time::timeout(self.bounds.linger, filled)).await;
        };
        stop.run_until_cancelled(gathered).await;
        let mut waiting = self.waiting();
        std::mem::swap(&mut waiting.items, batch);
        waiting.bytes = 0;
        !batch.is_empty()
    }

    async fn until(&self, is_met: impl Fn(&Waiting<T>) -> bool) {
        while !is_met(&self.waiting()) {
            self.filled.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const BOUNDS: Bounds = Bounds { items: 3, bytes: 800, batch: 2, linger: Duration::from_secs(3600) };

    #[test]
    fn is_bounded_in_items_and_in_bytes() {
        let light = Queue::new(BOUNDS);
        let heavy = Queue::new(BOUNDS);
        assert_eq!([1; 4].map(|bytes| light.offer((), bytes)), [true, true, true, false]);
        assert_eq!([5000, 1].map(|bytes| heavy.offer((), bytes)), [true, false]);
    }

    #[tokio::test]
    async fn the_reader_waits_for_a_batch_until_it_is_stopped() {
        let queue = Queue::new(BOUNDS);
        let stop = CancellationToken::new();
        let mut batch = Vec::new();
        queue.offer(1, 1);
        assert_eq!(queue.take(&mut batch, &stop).now_or_never(), None);
        queue.offer(2, 1);
        assert!(queue.take(&mut batch, &stop).await);
        assert_eq!(batch, [1, 2]);
        queue.offer(3, 1);
        stop.cancel();
        assert!(queue.take(&mut batch, &stop).await);
        assert_eq!(batch, [3]);
        assert!(!queue.take(&mut batch, &stop).await);
    }
}

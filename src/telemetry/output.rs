//! Standard error behind a bounded queue, so that a reader who stalls costs lines and never a request's time.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const MAX_QUEUED_BYTES: usize = 2 << 20;

struct Queue {
    bytes: Vec<u8>,
    writing: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { bytes: Vec::new(), writing: false });
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Queues one line, given without its newline. False if the queue was full and the line is lost.
pub fn write_line(line: &[u8]) -> bool {
    let mut queue = queue();
    if queue.bytes.len() >= MAX_QUEUED_BYTES {
        DROPPED.fetch_add(1, Ordering::Relaxed);
        return false;
    }
    let writer_sleeps = queue.bytes.is_empty() && !queue.writing;
    queue.bytes.extend_from_slice(line);
    queue.bytes.push(b'\n');
    drop(queue);
    if writer_sleeps {
        FILLED.notify_one();
    }
    true
}

pub fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

pub(super) fn write_forever() {
    let mut reported = 0;
    loop {
        let batch = {
            let mut queue = queue();
            queue.writing = false;
            EMPTIED.notify_all();
            queue = FILLED.wait_while(queue, |queue| queue.bytes.is_empty()).unwrap_or_else(PoisonError::into_inner);
            queue.writing = true;
            std::mem::take(&mut queue.bytes)
        };
        _ = std::io::stderr().write_all(&batch);
        let dropped = dropped_lines();
        if dropped > reported {
            tracing::warn!(lines = dropped - reported, "Standard error was not read fast enough: log lines were lost.");
            reported = dropped;
        }
    }
}

pub(super) fn flush(limit: Duration) {
    drop(EMPTIED.wait_timeout_while(queue(), limit, |queue| queue.writing || !queue.bytes.is_empty()));
}

//! Standard error behind a bounded queue, so that a reader who stalls costs lines and never a request's time.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MAX_QUEUED_BYTES: usize = 2 << 20;
/// Lines offered in bulk stop here, which leaves room for warnings and errors.
const MAX_BULK_BYTES: usize = 1 << 20;

/// What a buffer keeps of its capacity between writes.
const KEPT_BYTES: usize = 512 << 10;

/// Once this many writes have each come within [`STREAM_GAP`] of the last, lines are gathered for [`LINGER`]. Waking
/// the writer for each line costs more than a quick Check does.
const STREAM_WRITES: u32 = 16;
const STREAM_GAP: Duration = Duration::from_millis(2);
const LINGER: Duration = Duration::from_millis(8);

struct LineBuffer {
    bytes: Vec<u8>,
    writing: bool,
}

static QUEUE: Mutex<LineBuffer> = Mutex::new(LineBuffer { bytes: Vec::new(), writing: false });
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

fn queue() -> MutexGuard<'static, LineBuffer> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Queues one line, given without its newline. False if the queue was full and the line is lost.
pub fn write_line(line: &[u8]) -> bool {
    let queued = append(&[line, b"\n"], MAX_QUEUED_BYTES);
    DROPPED.fetch_add(u64::from(!queued), Ordering::Relaxed);
    queued
}

/// Queues whole lines, each with its newline. False if there is no room for now; the caller counts what it gives up.
pub fn offer_lines(lines: &[u8]) -> bool {
    append(&[lines], MAX_BULK_BYTES)
}

fn append(pieces: &[&[u8]], limit: usize) -> bool {
    let mut queue = queue();
    if queue.bytes.len() >= limit {
        return false;
    }
    let writer_sleeps = queue.bytes.is_empty() && !queue.writing;
    pieces.iter().for_each(|piece| queue.bytes.extend_from_slice(piece));
    drop(queue);
    if writer_sleeps {
        FILLED.notify_one();
    }
    true
}

/// How many lines have been lost since the process started.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

pub(super) fn write_forever() {
    let mut reported = 0;
    let mut batch = Vec::new();
    let mut in_a_row = 0_u32;
    loop {
        let idle_since = Instant::now();
        {
            let mut queue = queue();
            queue.writing = false;
            EMPTIED.notify_all();
            queue = FILLED.wait_while(queue, |queue| queue.bytes.is_empty()).unwrap_or_else(PoisonError::into_inner);
            queue.writing = true;
            std::mem::swap(&mut queue.bytes, &mut batch);
        }
        in_a_row = if idle_since.elapsed() < STREAM_GAP { in_a_row.saturating_add(1) } else { 0 };
        _ = std::io::stderr().write_all(&batch);
        batch.clear();
        batch.shrink_to(KEPT_BYTES);
        let dropped = dropped_lines();
        if dropped > reported {
            tracing::warn!(lines = dropped - reported, "Standard error was not read fast enough: log lines were lost.");
            reported = dropped;
        }
        if in_a_row >= STREAM_WRITES {
            std::thread::sleep(LINGER);
        }
    }
}

pub(super) fn flush(limit: Duration) {
    drop(EMPTIED.wait_timeout_while(queue(), limit, |queue| queue.writing || !queue.bytes.is_empty()));
}

//! Events as gzipped JSON arrays, kept in a bounded buffer until a service has taken them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::StatusCode;
use regogate_rego_io::client::Backoff;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::calls::without_calls;
use super::counters::LogCounters;
use crate::config::decision_logs::Upload;
use crate::services::ServiceClient;

const HEADERS: &[(&str, &str)] = &[("content-type", "application/json"), ("content-encoding", "gzip")];
/// Events shrink by more than this, so that most chunks fit at the first try.
const SHRINKAGE: usize = 4;
const MAX_OPEN_BYTES: usize = 1 << 20;
const SHORTEST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const LONGEST_PROMPT_RETRY: Duration = Duration::from_secs(1);
const RETRY_AT_SHUTDOWN: Duration = Duration::from_millis(250);

pub(super) struct Uploads<'a> {
    settings: Upload,
    counters: &'a LogCounters,
    buffer: RefCell<Buffer>,
    /// Cancelled when the network may soon be gone, as when the pod is being deleted.
    prompt: CancellationToken,
    /// Notified to send now, without waiting for the rest of the delay.
    due: Notify,
}

struct Buffer {
    /// Events that are in no chunk yet.
    open: Vec<Vec<u8>>,
    open_bytes: usize,
    chunks: VecDeque<Chunk>,
    /// Of the chunks.
    bytes: usize,
    events: usize,
    /// How many events the rate limit lets in, and as of when.
    allowance: (f64, Instant),
}

struct Chunk {
    gzipped: Bytes,
    events: usize,
}

impl Buffer {
    fn count(&mut self, chunk: &Chunk) {
        self.bytes += chunk.gzipped.len();
        self.events += chunk.events;
    }

    fn take_oldest(&mut self) -> Option<Chunk> {
        let chunk = self.chunks.pop_front()?;
        self.bytes -= chunk.gzipped.len();
        self.events -= chunk.events;
        Some(chunk)
    }

    fn admits(&mut self, per_second: f64) -> bool {
        let (left, then) = self.allowance;
        let now = Instant::now();
        let left = (left + (now - then).as_secs_f64() * per_second).min(per_second.max(1.0));
        self.allowance = (if left >= 1.0 { left - 1.0 } else { left }, now);
        left >= 1.0
    }
}

impl<'a> Uploads<'a> {
    pub fn new(settings: Upload, prompt: CancellationToken, counters: &'a LogCounters) -> Self {
        let allowance = (f64::MAX, Instant::now());
        let buffer =
            Buffer { open: Vec::new(), open_bytes: 0, chunks: VecDeque::new(), bytes: 0, events: 0, allowance };
        Self { settings, counters, buffer: buffer.into(), prompt, due: Notify::new() }
    }

    pub fn add(&self, event: &[u8]) {
        let Upload { per_second, chunk_bytes, buffer_bytes, buffer_events, .. } = &self.settings;
        let buffer = &mut *self.buffer.borrow_mut();
        if per_second.is_some_and(|rate| !buffer.admits(rate)) {
            self.counters.rate_limit.inc();
            return;
        }
        buffer.open.push(event.into());
        buffer.open_bytes += event.len();
        let enough = chunk_bytes.saturating_mul(SHRINKAGE).min(*buffer_bytes).min(MAX_OPEN_BYTES);
        if buffer.open_bytes >= enough || buffer.open.len() > buffer_events / 4 {
            self.seal(buffer);
            // Sending starts when the buffer is a quarter full, which leaves room for what comes meanwhile.
            if self.settings.is_immediate || buffer.bytes > buffer_bytes / 4 || buffer.events > buffer_events / 4 {
                self.due.notify_one();
            }
        }
    }

    pub fn end_batch(&self) {
        if self.prompt.is_cancelled() {
            self.due.notify_one();
        }
    }

    fn seal(&self, buffer: &mut Buffer) {
        let open = std::mem::take(&mut buffer.open);
        buffer.open_bytes = 0;
        self.pack(&open, buffer);
        while buffer.chunks.len() > 1
            && (buffer.bytes > self.settings.buffer_bytes || buffer.events > self.settings.buffer_events)
            && let Some(oldest) = buffer.take_oldest()
        {
            self.counters.buffer_full.inc_by(oldest.events as u64);
        }
    }

    /// An event that is too large by itself is sent by itself: a caller must not escape the log by being verbose.
    /// As in OPA, it first loses its `nd_builtin_cache`.
    fn pack(&self, events: &[Vec<u8>], buffer: &mut Buffer) {
        if events.is_empty() {
            return;
        }
        let Ok(gzipped) = gzip(events) else { return };
        if gzipped.len() > self.settings.chunk_bytes && events.len() > 1 {
            return events.chunks(events.len().div_ceil(2)).for_each(|half| self.pack(half, buffer));
        }
        if let [event] = events
            && gzipped.len() > self.settings.chunk_bytes
            && let Some(shorter) = without_calls(event)
        {
            return self.pack(&[shorter], buffer);
        }
        let chunk = Chunk { gzipped: gzipped.into_boxed_slice().into(), events: events.len() };
        buffer.count(&chunk);
        buffer.chunks.push_back(chunk);
    }

    /// Returns once `written` is cancelled and everything is delivered.
    pub async fn send_until(&self, written: &CancellationToken) {
        let Upload { service, min_delay, max_delay, .. } = &self.settings;
        let client = ServiceClient::new(service.clone());
        let mut was_prompt = false;
        loop {
            let delay = *min_delay + max_delay.saturating_sub(*min_delay).mul_f64(fastrand::f64());
            tokio::select! {
                () = sleep(delay.max(SHORTEST_DELAY)) => {}
                () = self.due.notified() => {}
                () = self.prompt.cancelled(), if !was_prompt => {}
                () = written.cancelled() => {}
            }
            was_prompt = self.prompt.is_cancelled();
            let is_last = written.is_cancelled();
            self.seal(&mut self.buffer.borrow_mut());
            let mut backoff = Backoff::up_to(LONGEST_RETRY.min(*max_delay));
            while let Some(is_taken) = self.send_oldest(&client).await {
                if is_taken {
                    backoff.reset();
                } else if written.is_cancelled() {
                    sleep(RETRY_AT_SHUTDOWN).await;
                } else if self.prompt.is_cancelled() {
                    written.run_until_cancelled(sleep(backoff.next_wait().min(LONGEST_PROMPT_RETRY))).await;
                } else {
                    let wait = sleep(backoff.next_wait());
                    written.run_until_cancelled(self.prompt.run_until_cancelled(wait)).await;
                }
            }
            if is_last {
                return;
            }
        }
    }

    /// `None` if nothing waits, and false if the chunk is to be sent again.
    async fn send_oldest(&self, client: &ServiceClient) -> Option<bool> {
        let chunk = self.buffer.borrow_mut().take_oldest()?;
        let Err(error) = client.post(self.settings.resource.reveal(), HEADERS, chunk.gzipped.clone()).await else {
            self.counters.to_service.inc_by(chunk.events as u64);
            return Some(true);
        };
        self.counters.failed_uploads.inc();
        let service = client.name();
        let events = chunk.events;
        if error.status() == Some(StatusCode::PAYLOAD_TOO_LARGE) {
            tracing::error!(service, events, err = %error, "Decision logs were refused, and are lost.");
            self.counters.refused.inc_by(events as u64);
            return Some(true);
        }
        tracing::error!(service, events, err = %error, "Decision logs were not delivered, and will be sent again.");
        let mut buffer = self.buffer.borrow_mut();
        buffer.count(&chunk);
        buffer.chunks.push_front(chunk);
        Some(false)
    }
}

fn gzip(events: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    let mut array = GzEncoder::new(Vec::new(), Compression::fast());
    [b"[", events.join(&b',').as_slice(), b"]"].iter().try_for_each(|piece| array.write_all(piece))?;
    array.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ConfigSource;
    use crate::telemetry::Metrics;

    /// The numbers of the events that are kept of 2,000, and the size of each chunk.
    fn buffered(reporting: &str, counters: &LogCounters) -> (Vec<u64>, Vec<usize>) {
        let set = vec![format!("services.s.url=http://s,decision_logs.reporting.{reporting}")];
        let settings = ConfigSource { set, ..ConfigSource::default() }.load().unwrap().decision_logs.upload.unwrap();
        let uploads = Uploads::new(settings, CancellationToken::new(), counters);
        let mut rng = fastrand::Rng::with_seed(1);
        (0..2000).for_each(|number| uploads.add(format!("[{number},{}]", rng.u64(..)).as_bytes()));
        let buffer = &mut *uploads.buffer.borrow_mut();
        uploads.seal(buffer);
        let unzip = |chunk: &Chunk| -> Vec<[u64; 2]> {
            serde_json::from_reader(flate2::read::GzDecoder::new(&chunk.gzipped[..])).unwrap()
        };
        let numbers = buffer.chunks.iter().flat_map(unzip).map(|[number, _]| number).collect();
        (numbers, buffer.chunks.iter().map(|chunk| chunk.gzipped.len()).collect())
    }

    #[test]
    fn chunks_keep_to_their_size_and_order() {
        let (numbers, sizes) =
            buffered("upload_size_limit_bytes=1000", &LogCounters::register(&mut Metrics::default()));
        assert_eq!(numbers, Vec::from_iter(0..2000));
        assert!(sizes.iter().all(|size| *size <= 1000), "{sizes:?}");
    }

    #[test]
    fn a_full_buffer_loses_its_oldest_events_and_counts_them() {
        for limit in ["buffer_size_limit_events=400", "buffer_size_limit_bytes=5000"] {
            let counters = LogCounters::register(&mut Metrics::default());
            let (numbers, _) = buffered(limit, &counters);
            assert!((100..=400).contains(&numbers.len()), "{limit}: {}", numbers.len());
            assert_eq!(numbers, Vec::from_iter(counters.buffer_full.get()..2000));
        }
    }

    #[test]
    fn events_past_the_rate_are_counted() {
        let counters = LogCounters::register(&mut Metrics::default());
        assert_eq!(buffered("max_decisions_per_second=0.001", &counters).0, [0]);
        assert_eq!(counters.rate_limit.get(), 1999);
    }
}

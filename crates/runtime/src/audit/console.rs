//! Events as lines on standard error. They are JSON whatever the log's format and level.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::telemetry::{log_time, offer_lines, write_line};

/// Lines are handed over in pieces of about this size.
const BATCH_BYTES: usize = 256 << 10;
/// How long a reader that has been keeping up is waited for.
const WRITE_TIMEOUT: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(2);

/// What takes the place of an event's closing brace.
fn ending(message: &str, kind: &str) -> String {
    json!({"level": "info", "msg": message, "time": log_time(), "type": kind}).to_string().replacen('{', ",", 1)
}

/// Writes one event, which is a JSON object with members. False if standard error had no room for it.
pub fn console_line(event: &str, message: &str, kind: &str) -> bool {
    write_line([event.strip_suffix('}').unwrap_or(event), &ending(message, kind)].concat().as_bytes())
}

#[derive(Default)]
pub(super) struct Console {
    lines: Vec<u8>,
    events: u64,
    ending: String,
    is_stalled: bool,
}

impl Console {
    /// True if it is time to flush.
    pub fn add(&mut self, event: &[u8]) -> bool {
        if self.events == 0 {
            self.ending = ending("Decision Log", "openpolicyagent.org/decision_logs") + "\n";
        }
        self.lines.extend_from_slice(event.strip_suffix(b"}").unwrap_or(event));
        self.lines.extend_from_slice(self.ending.as_bytes());
        self.events += 1;
        self.lines.len() >= BATCH_BYTES
    }

    /// How many events were handed over, or else lost.
    pub async fn flush(&mut self) -> Result<u64, u64> {
        if self.events == 0 {
            return Ok(0);
        }
        let give_up = Instant::now() + if self.is_stalled { Duration::ZERO } else { WRITE_TIMEOUT };
        loop {
            self.is_stalled = !offer_lines(&self.lines);
            if !self.is_stalled || Instant::now() >= give_up {
                break;
            }
            tokio::time::sleep(RETRY).await;
        }
        self.lines.clear();
        self.lines.shrink_to(2 * BATCH_BYTES);
        let events = std::mem::take(&mut self.events);
        if self.is_stalled { Err(events) } else { Ok(events) }
    }
}

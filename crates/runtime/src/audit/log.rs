//! The decision log: a bounded queue, and the thread that turns what is in it into events for each sink.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::console::Console;
use super::counters::LogCounters;
use super::event::Omitted;
use super::upload::Uploads;
use super::{EventFormatter, LoggedDecision};
use crate::config::decision_logs::DecisionLogs;
use crate::lifecycle::Background;
use crate::telemetry::{Bounds, Metrics, Queue};

const BOUNDS: Bounds = Bounds { items: 16_384, bytes: 16 << 20, batch: 128, linger: Duration::from_millis(50) };
/// What the buffer for one event keeps of its capacity.
const KEPT_BYTES: usize = 64 << 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// The end of the decision log that requests see.
pub struct DecisionLog {
    queue: Queue<Box<dyn LoggedDecision>>,
    counters: LogCounters,
}

impl DecisionLog {
    /// `None` if no sink is configured. Once `prompt` is cancelled, events are uploaded without delay.
    pub fn start(
        settings: &DecisionLogs,
        formatter: Arc<EventFormatter>,
        prompt: &CancellationToken,
        metrics: &mut Metrics,
    ) -> io::Result<Option<(Arc<Self>, Background)>> {
        let counters = LogCounters::register(metrics);
        if !settings.console && settings.upload.is_none() {
            return Ok(None);
        }
        let log = Arc::new(Self { queue: Queue::new(BOUNDS).prompt_after(prompt), counters });
        let prompt = prompt.clone();
        let reader = log.clone();
        let settings = settings.clone();
        let background = Background::spawn("decision log", move |stop| async move {
            let uploads = settings.upload.map(|upload| Uploads::new(upload, prompt, &reader.counters));
            let written = CancellationToken::new();
            let writing = async {
                reader.write(&formatter, settings.console.then(Console::default), uploads.as_ref(), &stop).await;
                written.cancel();
            };
            let sending = async {
                if let Some(uploads) = &uploads {
                    uploads.send_until(&written).await;
                }
            };
            tokio::join!(writing, sending);
        })?;
        Ok(Some((log, background)))
    }

    /// Never waits. `bytes` is about how much memory the decision holds.
    pub fn offer(&self, decision: Box<dyn LoggedDecision>, bytes: usize) {
        if !self.queue.offer(decision, bytes) {
            self.counters.queue_full.inc();
        }
    }

    async fn write(
        &self,
        formatter: &EventFormatter,
        mut console: Option<Console>,
        uploads: Option<&Uploads<'_>>,
        stop: &CancellationToken,
    ) {
        let mut batch = Vec::new();
        let mut event = Vec::new();
        let mut reported = 0;
        let mut next_warning = Instant::now();
        while self.queue.take(&mut batch, stop).await {
            for decision in batch.drain(..) {
                match AssertUnwindSafe(formatter.write(&*decision, &[], &mut event)).catch_unwind().await {
                    Ok(Ok(())) => {
                        if let Some(uploads) = uploads {
                            uploads.add(&event);
                        }
                        if console.as_mut().is_some_and(|console| console.add(&event)) {
                            self.flush(&mut console).await;
                        }
                    }
                    Ok(Err(Omitted::ByRule)) => _ = self.counters.drop_rule.inc(),
                    Ok(Err(Omitted::RuleFailed)) | Err(_) => _ = self.counters.rule_error.inc(),
                }
                // Uploads share this task, and must get their turn under a flood.
                tokio::task::consume_budget().await;
            }
            self.flush(&mut console).await;
            if let Some(uploads) = uploads {
                uploads.end_batch();
            }
            event.clear();
            event.shrink_to(KEPT_BYTES);
            let lost = self.counters.overflowed();
            if lost > reported && Instant::now() >= next_warning {
                tracing::warn!(events = lost - reported, "A sink of the decision log fell behind: events were lost.");
                reported = lost;
                next_warning = Instant::now() + WARNING_INTERVAL;
            }
        }
    }

    async fn flush(&self, console: &mut Option<Console>) {
        let Some(console) = console else { return };
        match console.flush().await {
            Ok(events) => self.counters.to_console.inc_by(events),
            Err(events) => self.counters.console_full.inc_by(events),
        };
    }
}

//! The decision log: a bounded queue, and the thread that turns what is in it into events for each sink.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::console::Console;
use super::event::Omitted;
use super::upload::Uploads;
use super::{Decision, Scribe};
use crate::config::decision_logs::DecisionLogs;
use crate::lifecycle::Background;
use crate::telemetry::{Bounds, Counter, Metrics, Queue};

const BOUNDS: Bounds = Bounds { items: 16_384, bytes: 16 << 20, batch: 128, linger: Duration::from_millis(50) };
/// What the buffer for one event keeps of its capacity.
const KEPT_BYTES: usize = 64 << 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct DecisionLog {
    queue: Queue<Box<dyn Decision>>,
    counts: Counts,
}

pub(super) struct Counts {
    to_console: Counter,
    pub to_service: Counter,
    queue_full: Counter,
    console_full: Counter,
    pub buffer_full: Counter,
    pub refused: Counter,
    pub rate_limit: Counter,
    drop_rule: Counter,
    rule_error: Counter,
    pub failed_uploads: Counter,
}

impl Counts {
    pub fn register(metrics: &mut Metrics) -> Self {
        let help = "Events of the decision log that were delivered.";
        let [to_console, to_service] = metrics.counters("regogate_decision_logs", help, "sink", ["console", "service"]);
        let reasons = ["queue_full", "console_full", "buffer_full", "refused", "rate_limit", "drop_rule", "rule_error"];
        let help = "Events of the decision log that were not delivered.";
        let [queue_full, console_full, buffer_full, refused, rate_limit, drop_rule, rule_error] =
            metrics.counters("regogate_decision_logs_dropped", help, "reason", reasons);
        let failed_uploads = metrics.counter("regogate_decision_log_upload_failures", "Uploads that failed.");
        Self {
            to_console,
            to_service,
            queue_full,
            console_full,
            buffer_full,
            refused,
            rate_limit,
            drop_rule,
            rule_error,
            failed_uploads,
        }
    }

    fn overflowed(&self) -> u64 {
        self.queue_full.get() + self.console_full.get() + self.buffer_full.get()
    }
}

impl DecisionLog {
    /// `None` if no sink is configured. Once `prompt` is cancelled, events are uploaded without delay.
    pub fn start(
        settings: &DecisionLogs,
        scribe: Arc<Scribe>,
        prompt: &CancellationToken,
        metrics: &mut Metrics,
    ) -> io::Result<Option<(Arc<Self>, Background)>> {
        let counts = Counts::register(metrics);
        if !settings.console && settings.upload.is_none() {
            return Ok(None);
        }
        let log = Arc::new(Self { queue: Queue::new(BOUNDS).prompt_after(prompt), counts });
        let prompt = prompt.clone();
        let reader = log.clone();
        let settings = settings.clone();
        let background = Background::spawn("decision log", move |stop| async move {
            let uploads = settings.upload.map(|upload| Uploads::new(upload, prompt, &reader.counts));
            let written = CancellationToken::new();
            let writing = async {
                reader.write(&scribe, settings.console.then(Console::default), uploads.as_ref(), &stop).await;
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
    pub fn offer(&self, decision: Box<dyn Decision>, bytes: usize) {
        if !self.queue.offer(decision, bytes) {
            self.counts.queue_full.inc();
        }
    }

    async fn write(
        &self,
        scribe: &Scribe,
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
                match AssertUnwindSafe(scribe.write(&*decision, &[], &mut event)).catch_unwind().await {
                    Ok(Ok(())) => {
                        uploads.inspect(|uploads| uploads.add(&event));
                        if console.as_mut().is_some_and(|console| console.add(&event)) {
                            self.flush(&mut console).await;
                        }
                    }
                    Ok(Err(Omitted::ByRule)) => _ = self.counts.drop_rule.inc(),
                    Ok(Err(Omitted::RuleFailed)) | Err(_) => _ = self.counts.rule_error.inc(),
                }
                // Uploads share this task, and must get their turn under a flood.
                tokio::task::consume_budget().await;
            }
            self.flush(&mut console).await;
            uploads.inspect(|uploads| uploads.end_batch());
            event.clear();
            event.shrink_to(KEPT_BYTES);
            let lost = self.counts.overflowed();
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
            Ok(events) => self.counts.to_console.inc_by(events),
            Err(events) => self.counts.console_full.inc_by(events),
        };
    }
}

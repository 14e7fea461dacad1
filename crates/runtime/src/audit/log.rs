//! The decision log: a bounded queue, and the thread that turns what is in it into events for each sink.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::console::Console;
use super::counters::LogCounters;
use super::event::Omitted;
use super::upload::Uploads;
use super::{EventFormatter, LoggedDecision};
use crate::config::DecisionLogs;
use crate::lifecycle::Background;
use crate::telemetry::{Bounds, Metrics, Queue};

const BOUNDS: Bounds = Bounds { items: 16_384, bytes: 16 << 20, batch: 128, linger: Duration::from_millis(50) };
/// What the buffer for one event keeps of its capacity.
const KEPT_BYTES: usize = 64 << 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// How long a service that is no longer configured has to take the last events that were meant for it.
const HANDOVER_LIMIT: Duration = Duration::from_secs(5);

/// The end of the decision log that requests see.
pub struct DecisionLog {
    queue: Queue<Box<dyn LoggedDecision>>,
    counters: LogCounters,
}

impl DecisionLog {
    /// It follows `settings`. Once `prompt` is cancelled, events are uploaded without delay.
    pub fn start(
        mut settings: watch::Receiver<DecisionLogs>,
        formatter: Arc<EventFormatter>,
        prompt: &CancellationToken,
        metrics: &mut Metrics,
    ) -> io::Result<(Arc<Self>, Background)> {
        let counters = LogCounters::register(metrics);
        let bytes = regogate_rego_io::memory::limit().map_or(BOUNDS.bytes, |limit| BOUNDS.bytes.min(limit / 16));
        let log = Arc::new(Self { queue: Queue::new(Bounds { bytes, ..BOUNDS }).prompt_after(prompt), counters });
        let prompt = prompt.clone();
        let reader = log.clone();
        let background = Background::spawn("decision log", move |stop| async move {
            let mut sinks = settings.borrow_and_update().clone();
            loop {
                let end = stop.child_token();
                let replaced = async {
                    // Turned off, the log is offered only the requests that began before. They keep their sinks.
                    if settings.wait_for(|latest| latest.has_sink() && *latest != sinks).await.is_err() {
                        std::future::pending::<()>().await;
                    }
                    end.cancel();
                    tokio::time::sleep(HANDOVER_LIMIT).await;
                };
                tokio::select! {
                    () = reader.deliver(&sinks, &formatter, &prompt, &end) => {}
                    () = replaced => tracing::warn!("The former service of the decision log did not take its last events."),
                }
                let latest = settings.borrow().clone();
                if latest.has_sink() && latest != sinks {
                    sinks = latest;
                } else if stop.is_cancelled() {
                    return;
                }
            }
        })?;
        Ok((log, background))
    }

    /// Delivers to the sinks of one version of the settings, until `end`.
    async fn deliver(
        &self,
        settings: &DecisionLogs,
        formatter: &EventFormatter,
        prompt: &CancellationToken,
        end: &CancellationToken,
    ) {
        if !settings.has_sink() {
            return end.cancelled().await;
        }
        let uploads = settings.upload.clone().map(|upload| Uploads::new(upload, prompt.clone(), &self.counters));
        let written = CancellationToken::new();
        let writing = async {
            self.write(formatter, settings.console.then(Console::default), uploads.as_ref(), end).await;
            written.cancel();
        };
        let sending = async {
            if let Some(uploads) = &uploads {
                uploads.send_until(&written).await;
            }
        };
        tokio::join!(writing, sending);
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
        end: &CancellationToken,
    ) {
        let mut batch = Vec::new();
        let mut event = Vec::new();
        let mut reported = self.counters.overflowed();
        let mut next_warning = Instant::now();
        let mut is_last = false;
        // Under load the queue is never empty, so one more batch is taken after the end, and no more.
        while !is_last {
            is_last = end.is_cancelled();
            self.queue.take(&mut batch, end).await;
            for decision in batch.drain(..) {
                match AssertUnwindSafe(formatter.write(&*decision, &mut event)).catch_unwind().await {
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

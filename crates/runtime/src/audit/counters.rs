//! How many of the decision log's events were delivered, and why the others were not.

use crate::telemetry::{Counter, Metrics};

pub(super) struct LogCounters {
    pub to_console: Counter,
    pub to_service: Counter,
    pub queue_full: Counter,
    pub console_full: Counter,
    pub buffer_full: Counter,
    pub refused: Counter,
    pub rate_limit: Counter,
    pub drop_rule: Counter,
    pub rule_error: Counter,
    pub failed_uploads: Counter,
}

impl LogCounters {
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

    pub fn overflowed(&self) -> u64 {
        self.queue_full.get() + self.console_full.get() + self.buffer_full.get()
    }
}

//! How Checks have ended. Every label is a constant of this program.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use regogate_runtime::telemetry::{Counter, Histogram, Metrics};

use super::CheckError;
use super::input::{BODY_NOT_SENT, PRINCIPAL_NOT_SENT};

const CANCELLED: &str = CheckError::CANCELLED;
/// Shown from the start, since Prometheus sees no increase in a series that begins at 1.
const KNOWN_FAULTS: [&str; 15] = [
    CANCELLED,
    BODY_NOT_SENT,
    PRINCIPAL_NOT_SENT,
    "envoyauth_eval_error",
    "envoyauth_result_error",
    "eval_builtin_error",
    "eval_cancel_error",
    "eval_conflict_error",
    "eval_internal_error",
    "eval_memory_error",
    "eval_overload_error",
    "internal_error",
    "policy_not_ready",
    "request_parse_error",
    "request_too_large",
];

/// The counters and the histogram of Checks.
#[derive(Clone)]
pub struct CheckCounters {
    allowed: Counter,
    denied: Counter,
    denied_by_baseline: Counter,
    faults: Arc<Mutex<BTreeMap<&'static str, u64>>>,
    duration: Histogram,
}

impl CheckCounters {
    /// `buckets` are the upper bounds of the histogram of durations, in seconds.
    pub fn register(metrics: &mut Metrics, buckets: &[f64]) -> Self {
        let counters = Self {
            allowed: Counter::default(),
            denied: Counter::default(),
            denied_by_baseline: Counter::default(),
            faults: Arc::new(Mutex::new(KNOWN_FAULTS.map(|code| (code, 0)).into())),
            duration: Histogram::new(buckets.iter().copied()),
        };
        let read = counters.clone();
        metrics.on_scrape(move |scrape| {
            let faults = read.faults.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let decided = [
                ("allowed", "policy", read.allowed.get()),
                ("denied", "policy", read.denied.get()),
                ("denied", "baseline", read.denied_by_baseline.get()),
            ];
            let outcome = |code| if code == CANCELLED { "cancelled" } else { "denied" };
            let all = decided.into_iter().chain(faults.iter().map(|(code, count)| (outcome(*code), *code, *count)));
            let all = all.map(|(outcome, reason, n)| (vec![("outcome", outcome.into()), ("reason", reason.into())], n));
            scrape.counters("regogate_decisions_total", "Checks, by their outcome before any dry run.", all)?;
            let errors = faults.iter().map(|(code, count)| (vec![("reason", (*code).into())], *count));
            scrape.counters("error_counter", "Checks that got no decision from the policy.", errors)?;
            let duration = [(vec![("handler", "check".into())], &read.duration)];
            scrape.histograms("grpc_request_duration_seconds", "From a Check's message to its answer.", duration)
        });
        counters
    }

    pub(super) fn add(&self, allowed: &Result<bool, CheckError>, by_baseline: bool, took: Duration) {
        self.duration.observe(took.as_secs_f64());
        match allowed {
            Ok(true) => _ = self.allowed.inc(),
            Ok(false) if by_baseline => _ = self.denied_by_baseline.inc(),
            Ok(false) => _ = self.denied.inc(),
            Err(fault) => {
                *self.faults.lock().unwrap_or_else(PoisonError::into_inner).entry(fault.code()).or_default() += 1;
            }
        }
    }
}

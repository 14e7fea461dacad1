//! Counts and logs the failures of `http.send` and `io.jwt.*`, whether or not the request was then denied.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use regogate_rego::builtins::BuiltinFailure;
use regogate_runtime::audit::SecretDetector;
use regogate_runtime::telemetry::{Labels, Metrics};

use crate::authz::{CheckRecord, Observer};

/// Each kind of failure has at most one line in this time.
const INTERVAL: Duration = Duration::from_secs(10);
/// A policy may take a host from the request. Past this many series, failures are counted without their host.
const MAX_SERIES: usize = 64;

pub struct BuiltinFailures {
    secrets: Arc<SecretDetector>,
    series: Mutex<Vec<Series>>,
}

struct Series {
    failure: BuiltinFailure,
    count: u64,
    /// When its last line was written, and its count then.
    logged: Option<(Instant, u64)>,
}

/// Such as `http.send to id.example.com: connection refused`.
pub fn describe(failure: &BuiltinFailure, secrets: &SecretDetector) -> String {
    let host = host(failure, secrets).map(|host| format!(" to {host}")).unwrap_or_default();
    format!("{}{host}: {}", failure.builtin, failure.cause.replace('_', " "))
}

fn host(failure: &BuiltinFailure, secrets: &SecretDetector) -> Option<String> {
    failure.subject.as_ref().map(|host| secrets.show_words(host))
}

impl BuiltinFailures {
    pub fn register(secrets: Arc<SecretDetector>, metrics: &mut Metrics) -> Arc<Self> {
        let failures = Arc::new(Self { secrets, series: Mutex::default() });
        let read = failures.clone();
        let help = "Checks in which a builtin could not fetch something, or did not accept a token.";
        metrics.on_scrape(move |scrape| scrape.counters("regogate_builtin_failures_total", help, read.counts()));
        failures
    }

    fn series(&self) -> MutexGuard<'_, Vec<Series>> {
        self.series.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Two hosts may be shown alike, and are then one series.
    fn counts(&self) -> BTreeMap<Labels, u64> {
        let all: Vec<_> = self.series().iter().map(|series| (series.failure.clone(), series.count)).collect();
        let mut counts = BTreeMap::new();
        for (failure, count) in all {
            let mut labels = vec![("builtin", failure.builtin.into()), ("cause", failure.cause.into())];
            labels.extend(host(&failure, &self.secrets).map(|host| ("host", host)));
            *counts.entry(labels).or_default() += count;
        }
        counts
    }

    /// `Some` if it is time for a line, with the number of failures that have had none.
    fn count(&self, failure: &BuiltinFailure, now: Instant) -> Option<u64> {
        let mut all = self.series();
        let position = all.iter().position(|series| series.failure == *failure).unwrap_or_else(|| {
            let subject = failure.subject.clone().filter(|_| all.len() < MAX_SERIES);
            let failure = BuiltinFailure { subject, ..*failure };
            all.iter().position(|series| series.failure == failure).unwrap_or_else(|| {
                all.push(Series { failure, count: 0, logged: None });
                all.len() - 1
            })
        });
        let series = all.get_mut(position)?;
        series.count += 1;
        if series.logged.is_some_and(|(at, _)| now.duration_since(at) < INTERVAL) {
            return None;
        }
        let count_then = series.logged.replace((now, series.count)).map_or(0, |(_, count)| count);
        Some(series.count - count_then - 1)
    }

    #[cold]
    fn log(&self, failure: &BuiltinFailure, suppressed: u64) {
        tracing::warn!(
            builtin = failure.builtin,
            cause = failure.cause,
            host = host(failure, &self.secrets),
            suppressed = (suppressed > 0).then_some(suppressed),
            "A builtin failed."
        );
    }
}

impl Observer for BuiltinFailures {
    fn observe(&self, record: &CheckRecord) {
        // A 4xx is often just what the policy asked about, so only a denial's reason has it.
        for failure in record.observed.failures.iter().filter(|failure| !failure.cause.starts_with("status_4")) {
            if let Some(suppressed) = self.count(failure, Instant::now()) {
                self.log(failure, suppressed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_and_series_are_bounded() {
        let secrets = Arc::new(SecretDetector::new(&Default::default()).unwrap());
        let failures = BuiltinFailures::register(secrets, &mut Metrics::default());
        let to = |host: String| BuiltinFailure { builtin: "http.send", cause: "timeout", subject: Some(host) };
        let now = Instant::now();
        let lines = [now, now, now, now + INTERVAL].map(|at| failures.count(&to("a".into()), at));
        assert_eq!(lines, [Some(0), None, None, Some(2)]);

        let lines = (0..1000).filter_map(|number| failures.count(&to(number.to_string()), now)).count();
        let counts = failures.counts();
        assert_eq!((lines, counts.len(), counts.values().sum()), (MAX_SERIES, MAX_SERIES + 1, 1004));
    }
}

//! One line for a denial, which says why. A request only decides whether there is to be one; another thread works
//! out the reason and writes it.

mod admission;
mod builtin_failures;
mod counters;
mod explaining;
mod header;
mod line;
mod reason;
mod request;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use admission::{Admission, Kind, Novelty};
pub use builtin_failures::BuiltinFailures;
use counters::DenialCounters;
use explaining::{Evidence, Explainer, Unexplained};
use line::Denial;
use regogate_rego::Environment;
use regogate_rego_io::scheduler::yield_to_requests;
use regogate_runtime::audit::SecretDetector;
use regogate_runtime::lifecycle::Background;
use regogate_runtime::telemetry::{Bounds, Metrics, Queue};
use request::RequestFacts;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::authz::{BaselineDenial, CheckError, CheckRecord, Observer};

/// A line's own texts are short. What its reason needs is bounded by [`EVIDENCE_BYTES`].
const BOUNDS: Bounds = Bounds { items: 1024, bytes: usize::MAX, batch: 64, linger: Duration::from_millis(50) };
/// Of all the requests and replies that wait to be explained.
const EVIDENCE_BYTES: usize = 8 << 20;

/// The end of the denials' log that requests see.
pub struct DenialLog {
    admission: Admission,
    queue: Queue<Queued>,
    room: Arc<Semaphore>,
    counters: DenialCounters,
}

struct Queued {
    denial: Denial,
    novelty: Novelty,
    /// `None` for a denial that needs no reason from the policy.
    evidence: Option<Result<Evidence, Unexplained>>,
    baseline: Option<BaselineDenial>,
}

impl DenialLog {
    /// Reasons are worked out in a copy of `environment` that reaches nothing outside.
    pub fn start(
        secrets: Arc<SecretDetector>,
        environment: &Environment,
        metrics: &mut Metrics,
    ) -> io::Result<(Arc<Self>, Background)> {
        let log = Arc::new(Self {
            admission: Admission::new(Instant::now()),
            queue: Queue::new(BOUNDS),
            room: Arc::new(Semaphore::new(EVIDENCE_BYTES)),
            counters: DenialCounters::register(metrics),
        });
        let reader = log.clone();
        let explainer = Explainer::new(environment);
        let work = move |stop| async move {
            yield_to_requests();
            reader.write(explainer, &secrets, &stop).await
        };
        Ok((log, Background::spawn("denials", work)?))
    }

    async fn write(&self, mut explainer: Explainer, secrets: &SecretDetector, stop: &CancellationToken) {
        let mut batch = Vec::new();
        let mut reported = 0;
        while self.queue.take(&mut batch, stop).await {
            for Queued { denial, novelty, evidence, baseline } in batch.drain(..) {
                let request = denial.request.show(secrets);
                let shown = request.safe_values();
                let clauses = evidence.map(|evidence| {
                    let explain = || match baseline {
                        Some(baseline) => Ok(reason::of_baseline(baseline.reasons(evidence?.request(), &shown))),
                        None => Ok(reason::of_policy(&explainer.explain(evidence?, novelty, &shown)?, secrets)),
                    };
                    catch_unwind(AssertUnwindSafe(explain)).unwrap_or(Err(Unexplained::Failed))
                });
                if let Some(Err(why)) = clauses {
                    self.counters.add_unexplained(why);
                }
                let reason = reason::describe(&denial.failures, clauses, secrets);
                let suppressed = self.counters.suppressed.get() - reported;
                reported += suppressed;
                denial.log(&request, reason.as_deref(), suppressed);
                self.counters.logged.inc();
            }
        }
    }

    #[cold]
    fn queue(&self, record: &CheckRecord, facts: &RequestFacts, novelty: Novelty) -> bool {
        let is_the_policys = matches!(record.fault, None | Some(CheckError::Undefined));
        let has_reason = if record.baseline.is_some() { record.fault.is_none() } else { is_the_policys };
        let wants_reason = has_reason && record.snapshot.plan.settings.denials.log;
        let evidence = wants_reason.then(|| Evidence::keep(record, &self.room));
        let baseline = record.baseline.clone().filter(|_| matches!(evidence, Some(Ok(_))));
        self.queue.offer(Queued { denial: Denial::of(record, facts), novelty, evidence, baseline }, 0)
    }
}

impl Observer for DenialLog {
    fn observe(&self, record: &CheckRecord) {
        if record.allowed || matches!(record.fault, Some(CheckError::Cancelled)) {
            return;
        }
        let settings = &record.snapshot.plan.settings.denials;
        let facts = RequestFacts::read(record.request.as_deref().unwrap_or_default());
        // The client of a TCP connection sees only that it closes, so that is logged as a fault is.
        let is_logged = settings.log && tracing::event_enabled!(tracing::Level::INFO);
        if !is_logged && record.fault.is_none() && facts.tcp_port().is_none() {
            return;
        }
        let admitted = self.admission.admit(Kind::of(record, &facts), settings.lines_per_second, Instant::now());
        if !admitted.is_some_and(|novelty| self.queue(record, &facts, novelty)) {
            self.counters.suppressed.inc();
        }
    }
}

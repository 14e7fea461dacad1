//! Asks the candidate about queued Checks, within a fixed share of one core.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use regogate_rego::value::object;
use regogate_rego::{Call, Environment, EvalError, Value};
use regogate_runtime::audit::{EventFormatter, console_line};
use regogate_runtime::telemetry::Queue;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::candidate::{CandidatePolicy, Planned};
use super::counters::ShadowCounters;
use crate::authz::{Change, CheckError, CheckRecord, Outcome};

/// Each stretch of work is followed by a rest this many times as long, so that a costly candidate cannot use up
/// the container's CPU quota.
const REST_FACTOR: u32 = 4;
const WORK_PERIOD: Duration = Duration::from_millis(10);
/// A queued Check keeps its version of the serving policy in memory, so it is not kept for long.
const MAX_AGE: Duration = Duration::from_secs(10);
/// How soon a new candidate is noticed when no Check comes.
const IDLE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Worker {
    pub queue: Arc<Queue<CheckRecord>>,
    pub counters: Arc<ShadowCounters>,
    pub environment: Arc<Environment>,
    pub formatter: Arc<EventFormatter>,
}

struct Difference {
    record: CheckRecord,
    change: Change,
    candidate: Result<Value, CheckError>,
}

impl Worker {
    pub async fn run(&self, mut candidate: CandidatePolicy) -> anyhow::Result<()> {
        let mut waiting = VecDeque::new();
        let never = CancellationToken::new();
        loop {
            if waiting.is_empty() {
                let mut batch = Vec::new();
                _ = timeout(IDLE, self.queue.take(&mut batch, &never)).await;
                waiting = batch.into();
            }
            match candidate.current(&self.counters).await {
                Some(planned) if !waiting.is_empty() => waiting = self.work_then_rest(planned, waiting).await?,
                _ => waiting.clear(),
            }
        }
    }

    /// Gives back the Checks that it did not get to.
    async fn work_then_rest(
        &self,
        planned: Arc<Planned>,
        mut waiting: VecDeque<CheckRecord>,
    ) -> anyhow::Result<VecDeque<CheckRecord>> {
        let began = Instant::now();
        let worker = self.clone();
        let revision = Value::from(planned.revision.as_str());
        let work = move || {
            let began = Instant::now();
            let mut differences = Vec::new();
            while began.elapsed() < WORK_PERIOD
                && let Some(record) = waiting.pop_front()
            {
                differences.extend(worker.compare(&planned, record));
            }
            (differences, waiting)
        };
        let (differences, waiting) = spawn_blocking(work).await?;
        for difference in differences {
            self.log(difference, revision.clone()).await;
        }
        sleep(began.elapsed() * REST_FACTOR).await;
        Ok(waiting)
    }

    /// Evaluates on this thread: the threads for slow evaluations are few, and are the serving policy's.
    fn compare(&self, Planned { plan, .. }: &Planned, record: CheckRecord) -> Option<Difference> {
        let counters = &self.counters;
        if record.at.elapsed().is_ok_and(|age| age > MAX_AGE) {
            counters.overload.inc();
            return None;
        }
        let is_decided = !record.snapshot.plan.is_waiting && !record.fault.as_ref().is_some_and(is_transient);
        let Some(request) = record.request.as_ref().filter(|_| is_decided) else {
            counters.no_decision.inc();
            return None;
        };
        // The baseline would have denied it under the candidate too.
        if record.baseline.is_some() {
            counters.count(None);
            return None;
        }
        let now_ns = record.at.duration_since(UNIX_EPOCH).ok().and_then(|since| since.as_nanos().try_into().ok());
        let candidate = plan.evaluate_here(request, &self.environment, Call { now_ns, deadline: None });
        if matches!(candidate, Err(CheckError::Evaluation(EvalError::Offline(_)))) {
            counters.network.inc();
            return None;
        }
        let served = match &record.fault {
            Some(fault) => Err(fault),
            None => record.result.as_ref().ok_or(&CheckError::Undefined),
        };
        let change = Outcome::of(served).change_to(&Outcome::of(candidate.as_ref()));
        counters.count(change);
        Some(Difference { change: change?, record, candidate })
    }

    async fn log(&self, Difference { record, change, candidate }: Difference, revision: Value) {
        let decision = match candidate {
            Ok(result) => ("candidate_result", result),
            Err(fault) => {
                ("candidate_error", object([("code", fault.code().into()), ("message", fault.to_string().into())]))
            }
        };
        let further = [decision, ("candidate_revision", revision), ("change", change.name().into())];
        if let Some(event) = self.formatter.describe(&record, &further).await {
            console_line(&event, "The candidate policy decides otherwise.", "regogate.io/shadow");
        }
    }
}

/// Such a failure says nothing of what the serving policy decides.
fn is_transient(fault: &CheckError) -> bool {
    use EvalError::{Deadline, NoRoom, Overloaded, TimeLimit};
    matches!(
        fault,
        CheckError::Cancelled
            | CheckError::NoBaseline
            | CheckError::Panic
            | CheckError::Evaluation(Deadline | NoRoom | Overloaded | TimeLimit(_))
    )
}

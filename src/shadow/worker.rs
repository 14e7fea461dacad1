//! Asks the candidate about queued Checks, within a fixed share of one core.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use regogate_rego::value::object;
use regogate_rego::{Call, Environment, EvalError, Value};
use regogate_runtime::audit::{Scribe, console_line};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Shadow;
use super::candidate::{Candidate, Planned};
use crate::authz::{Change, Checked, Fault, Outcome};

/// Each stretch of work is followed by a rest this many times as long, so that a costly candidate cannot use up
/// the container's CPU quota.
const REST: u32 = 4;
const STRETCH: Duration = Duration::from_millis(10);
/// A queued Check keeps its version of the serving policy in memory, so it is not kept for long.
const MAX_AGE: Duration = Duration::from_secs(10);
/// How soon a new candidate is noticed when no Check comes.
const IDLE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Worker {
    pub shadow: Arc<Shadow>,
    pub environment: Arc<Environment>,
    pub scribe: Arc<Scribe>,
}

struct Difference {
    checked: Checked,
    change: Change,
    candidate: Result<Value, Fault>,
}

impl Worker {
    pub async fn run(&self, mut candidate: Candidate) -> anyhow::Result<()> {
        let mut waiting = VecDeque::new();
        let never = CancellationToken::new();
        loop {
            if waiting.is_empty() {
                let mut batch = Vec::new();
                _ = timeout(IDLE, self.shadow.queue.take(&mut batch, &never)).await;
                waiting = batch.into();
            }
            match candidate.current(&self.shadow.tally).await {
                Some(planned) if !waiting.is_empty() => waiting = self.stretch(planned, waiting).await?,
                _ => waiting.clear(),
            }
        }
    }

    /// Gives back the Checks that it did not get to.
    async fn stretch(
        &self,
        planned: Arc<Planned>,
        mut waiting: VecDeque<Checked>,
    ) -> anyhow::Result<VecDeque<Checked>> {
        let began = Instant::now();
        let worker = self.clone();
        let revision = Value::from(planned.revision.as_str());
        let work = move || {
            let began = Instant::now();
            let mut differences = Vec::new();
            while began.elapsed() < STRETCH
                && let Some(checked) = waiting.pop_front()
            {
                differences.extend(worker.compare(&planned, checked));
            }
            (differences, waiting)
        };
        let (differences, waiting) = spawn_blocking(work).await?;
        for difference in differences {
            self.log(difference, revision.clone()).await;
        }
        sleep(began.elapsed() * REST).await;
        Ok(waiting)
    }

    /// Evaluates on this thread: the threads for slow evaluations are few, and are the serving policy's.
    fn compare(&self, Planned { plan, .. }: &Planned, checked: Checked) -> Option<Difference> {
        let tally = &self.shadow.tally;
        if checked.at.elapsed().is_ok_and(|age| age > MAX_AGE) {
            tally.overload.inc();
            return None;
        }
        let is_decided = !checked.snapshot.plan.is_waiting && !checked.fault.as_ref().is_some_and(is_by_chance);
        let Some(request) = checked.request.as_ref().filter(|_| is_decided) else {
            tally.no_decision.inc();
            return None;
        };
        let now_ns = checked.at.duration_since(UNIX_EPOCH).ok().and_then(|since| since.as_nanos().try_into().ok());
        let candidate = plan.decide_here(request, &self.environment, Call { now_ns, deadline: None });
        if matches!(candidate, Err(Fault::Evaluation(EvalError::Offline(_)))) {
            tally.network.inc();
            return None;
        }
        let served = checked.fault.as_ref().map_or(checked.result.as_ref().ok_or(&Fault::Undefined), Err);
        let change = Outcome::of(served).change_to(&Outcome::of(candidate.as_ref()));
        tally.count(change);
        Some(Difference { change: change?, checked, candidate })
    }

    async fn log(&self, Difference { checked, change, candidate }: Difference, revision: Value) {
        let decision = match candidate {
            Ok(result) => ("candidate_result", result),
            Err(fault) => {
                ("candidate_error", object([("code", fault.code().into()), ("message", fault.to_string().into())]))
            }
        };
        let further = [decision, ("candidate_revision", revision), ("change", change.name().into())];
        if let Some(event) = self.scribe.describe(&checked, &further).await {
            console_line(&event, "The candidate policy decides otherwise.", "regogate.io/shadow");
        }
    }
}

/// Such a failure says nothing of what the serving policy decides.
fn is_by_chance(fault: &Fault) -> bool {
    use EvalError::{Deadline, Overloaded, TimeLimit};
    matches!(fault, Fault::Cancelled | Fault::Panic | Fault::Evaluation(Deadline | Overloaded | TimeLimit(_)))
}

//! Seeing an evaluation through on a tokio runtime: waits on the network, and a thread of its own if it is slow.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use regogate_rego::{Attempt, Call, Entry, Environment, EvalError, Evaluated, Value};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout_at;

/// How long an evaluation may hold the thread that serves requests, each time that it is tried there.
const SLICE: Duration = Duration::from_millis(1);
/// A quick evaluation can overrun once because its thread was preempted, but hardly twice.
const TRIES_IN_PLACE: u32 = 2;

/// Bounds the threads, and so the memory, that slow evaluations take.
static SLOW: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2))));

/// Evaluates a document; `input` may be `Value::Undefined`. A quick evaluation runs in place. A slow one moves to
/// another thread, and one that waits on the network holds none. A panic becomes an error.
pub async fn evaluate(entry: &Entry, input: &Value, environment: &Arc<Environment>, call: Call) -> Evaluated {
    let limit = environment.limits.time;
    // The block and the box keep the state of the rare path out of every caller's future.
    let rest = {
        let attempt = entry.attempt(input, environment, call, SLICE.min(limit));
        if !attempt.is_waiting() && !attempt.ran_out_of_time() {
            return attempt.finish();
        }
        Box::pin(resume(entry, input, attempt, limit, call.deadline))
    };
    rest.await
}

async fn resume(
    entry: &Entry,
    input: &Value,
    mut attempt: Attempt,
    limit: Duration,
    deadline: Option<Instant>,
) -> Evaluated {
    let mut overruns = u32::from(attempt.ran_out_of_time());
    let mut time_left = limit;
    loop {
        match deadline {
            Some(deadline) => timeout_at(deadline.into(), attempt.settle()).await.map_err(|_| EvalError::Deadline)?,
            None => attempt.settle().await,
        }
        let in_place = overruns < TRIES_IN_PLACE;
        let permit = if in_place { None } else { Some(slow_permit(time_left, deadline).await?) };
        let started = Instant::now();
        attempt = match permit {
            None => entry.retry(input, attempt, SLICE.min(time_left)),
            Some(permit) => {
                retry_on_own_thread(entry.clone(), input.clone(), attempt, started + time_left, permit).await?
            }
        };
        time_left = time_left.saturating_sub(started.elapsed());
        if attempt.is_waiting() {
            if time_left.is_zero() {
                return Err(EvalError::TimeLimit(limit));
            }
        } else if in_place && attempt.ran_out_of_time() && !attempt.is_late() {
            overruns += 1;
        } else {
            return attempt.finish();
        }
    }
}

/// Waits for a turn among the slow evaluations, for no longer than this one could still run.
async fn slow_permit(time_left: Duration, deadline: Option<Instant>) -> Result<SemaphorePermit<'static>, EvalError> {
    let out_of_time_at = Instant::now() + time_left;
    let give_up_at = deadline.map_or(out_of_time_at, |deadline| deadline.min(out_of_time_at));
    match timeout_at(give_up_at.into(), SLOW.acquire()).await {
        Ok(Ok(permit)) => Ok(permit),
        _ if deadline.is_some_and(|deadline| Instant::now() >= deadline) => Err(EvalError::Deadline),
        _ => Err(EvalError::Overloaded),
    }
}

async fn retry_on_own_thread(
    entry: Entry,
    input: Value,
    attempt: Attempt,
    stop_at: Instant,
    permit: SemaphorePermit<'static>,
) -> Result<Attempt, EvalError> {
    let thread = tokio::task::spawn_blocking(move || {
        // The thread holds the permit, since it runs on if the caller gives up.
        let _permit = permit;
        entry.retry(&input, attempt, stop_at.saturating_duration_since(Instant::now()))
    });
    thread.await.map_err(|error| EvalError::Internal(error.to_string()))
}

#[cfg(test)]
mod tests {
    use regogate_rego::{CompileOptions, EvalLimits, Policy, Source};

    use super::*;
    use crate::HOST;

    const RUINOUS: &str = "package t
    p if { some a in input; some b in input; some c in input; some d in input; a + b + c + d < 0 }
    q := [[a, b, c] | some a in input; some b in input; some c in input]";

    fn thousand() -> Value {
        (0..1000_u64).map(Value::from).collect::<Vec<_>>().into()
    }

    #[tokio::test]
    async fn limits_stop_an_evaluation() {
        let source = Source::new("t.rego", RUINOUS);
        let policy = Policy::compile(&HOST, &[source], Value::new_object(), &CompileOptions::default()).unwrap();
        let within =
            |time, memory| Arc::new(Environment { limits: EvalLimits { time, memory }, ..Environment::default() });
        let short = Duration::from_millis(30);
        let long = Duration::from_secs(600);
        let p = policy.entry(&["t", "p"]);
        let q = policy.entry(&["t", "q"]);
        let input = thousand();
        assert_eq!(
            evaluate(&q, &input, &within(long, 1 << 20), Call::default()).await,
            Err(EvalError::MemoryLimit(1 << 20))
        );
        assert_eq!(
            evaluate(&p, &input, &within(short, 1 << 20), Call::default()).await,
            Err(EvalError::TimeLimit(short))
        );
        let call = Call { deadline: Some(Instant::now() + short), now_ns: None };
        assert_eq!(evaluate(&p, &input, &within(long, 1 << 20), call).await, Err(EvalError::Deadline));
    }
}

//! Seeing an evaluation through on a tokio runtime: waits on the network, and a thread of its own if it is slow.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use regogate_rego::builtins::{Answer, PendingAnswer};
use regogate_rego::{Attempt, Call, Entry, Environment, EvalError, EvalLimits, Evaluated, Observed, Scheduler, Value};
use tokio::sync::Semaphore;
use tokio::time::timeout_at;

/// How long an evaluation may hold the thread that serves requests, each time that it is tried there.
const SLICE: Duration = Duration::from_millis(1);

/// Bounds the threads, and so the memory, that slow evaluations take.
static SLOW: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2))));

/// Stops a run that has to wait or that uses up its time.
pub(crate) struct OneRun {
    limits: EvalLimits,
    stop_at: Instant,
    has_overrun: Cell<bool>,
    pub(crate) awaited: RefCell<Option<(Value, PendingAnswer)>>,
}

impl OneRun {
    pub(crate) fn new(limits: EvalLimits, time: Duration) -> Rc<Self> {
        Rc::new(Self { limits, stop_at: Instant::now() + time, has_overrun: Cell::new(false), awaited: None.into() })
    }
}

impl Scheduler for OneRun {
    fn poll(&self) -> Result<(), EvalError> {
        self.has_overrun.set(Instant::now() > self.stop_at);
        if self.has_overrun.get() { Err(EvalError::TimeLimit(self.limits.time)) } else { Ok(()) }
    }

    fn grant(&self, bytes: usize) -> Result<usize, EvalError> {
        let limit = self.limits.memory;
        if bytes > limit { Err(EvalError::MemoryLimit(limit)) } else { Ok(limit) }
    }

    fn wait(&self, key: &Value, answer: PendingAnswer) -> Result<Answer, EvalError> {
        self.awaited.replace(Some((key.clone(), answer)));
        Err(EvalError::Offline("a builtin that waits"))
    }
}

struct Ran {
    attempt: Attempt,
    has_overrun: bool,
    awaited: Option<(Value, PendingAnswer)>,
}

fn run(entry: &Entry, input: &Value, environment: &Arc<Environment>, observed: Observed, time: Duration) -> Ran {
    let scheduler = OneRun::new(environment.limits, time);
    let attempt = entry.attempt(input, environment, observed, scheduler.clone());
    Ran { attempt, has_overrun: scheduler.has_overrun.get(), awaited: scheduler.awaited.take() }
}

/// Evaluates a document; `input` may be `Value::Undefined`. A quick evaluation runs in place. A slow one moves to
/// another thread, and one that waits on the network holds none. A panic becomes an error.
pub async fn evaluate(entry: &Entry, input: &Value, environment: &Arc<Environment>, call: Call) -> Evaluated {
    let (outcome, _) = evaluate_observed(entry, input, environment, call).await;
    outcome
}

/// As [`evaluate`], and also gives what the evaluation learnt from outside.
pub async fn evaluate_observed(
    entry: &Entry,
    input: &Value,
    environment: &Arc<Environment>,
    call: Call,
) -> (Evaluated, Observed) {
    let ran = run(entry, input, environment, call.into(), SLICE.min(environment.limits.time));
    if !ran.has_overrun && ran.awaited.is_none() {
        return ran.attempt.finish(environment);
    }
    let rest = Box::pin(resume(entry, input, environment, ran, call.deadline));
    let ended = match call.deadline {
        Some(deadline) => timeout_at(deadline.into(), rest).await.unwrap_or(Err(EvalError::Deadline)),
        None => rest.await,
    };
    ended.map_or_else(|error| (Err(error), Observed::default()), |attempt| attempt.finish(environment))
}

async fn resume(
    entry: &Entry,
    input: &Value,
    environment: &Arc<Environment>,
    mut ran: Ran,
    deadline: Option<Instant>,
) -> Result<Attempt, EvalError> {
    let mut time_left = environment.limits.time;
    loop {
        let mut observed = ran.attempt.observed;
        if let Some((key, answer)) = ran.awaited {
            observed.answers.insert(key, answer.await);
        }
        let permit = SLOW.acquire().await.map_err(|_| EvalError::Overloaded)?;
        let started = Instant::now();
        let time = deadline.map_or(time_left, |deadline| time_left.min(deadline - started));
        let entry = entry.clone();
        let input = input.clone();
        let environment = environment.clone();
        let thread = tokio::task::spawn_blocking(move || {
            // The thread holds the permit, since it runs on if the caller gives up.
            let _permit = permit;
            run(&entry, &input, &environment, observed, time)
        });
        ran = thread.await.map_err(|error| EvalError::Internal(error.to_string()))?;
        if ran.has_overrun && time < time_left {
            return Err(EvalError::Deadline);
        }
        time_left = time_left.saturating_sub(started.elapsed());
        if ran.awaited.is_none() {
            return Ok(ran.attempt);
        }
    }
}

#[cfg(test)]
mod tests {
    use regogate_rego::{CompileOptions, Policy, Source};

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

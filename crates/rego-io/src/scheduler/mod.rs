//! Where and when an evaluation runs in a server.
//!
//! A quick one runs [`in_place`], on the thread that read its request. Any other is [`offload`]ed to an evaluator
//! thread, where it has a stack of its own. So it can be paused, for its turn or for the network, and nothing that
//! it has done is repeated.

mod account;
mod evaluator;
mod job;
mod pool;
mod queue;
mod quick;
#[cfg(test)]
mod tests;
mod thread;
mod triage;

use std::sync::Arc;

pub(crate) use account::hold_fetched;
pub use job::Turn;
pub use pool::{offload, offloaded};
pub use quick::{in_place, is_quick_lately};
use regogate_rego::{Call, Entry, Environment, Evaluated, Observed, Value};
pub use thread::{thread_cpu_time, yield_to_requests};

/// The stack of any thread or coroutine that compiles or evaluates Rego. Only the pages in use are resident.
pub const STACK_BYTES: usize = 16 << 20;

/// Evaluates a document, in place if it is quick; `input` may be `Value::Undefined`. A panic becomes an error.
pub async fn evaluate(entry: &Entry, input: &Value, environment: &Arc<Environment>, call: Call) -> Evaluated {
    let (outcome, _) = evaluate_observing(entry, input, environment, call).await;
    outcome
}

/// As [`evaluate`], with what the evaluation learnt from outside.
pub async fn evaluate_observing(
    entry: &Entry,
    input: &Value,
    environment: &Arc<Environment>,
    call: Call,
) -> (Evaluated, Observed) {
    let tried = if is_quick_lately() { in_place(entry, input, environment, call) } else { None };
    let attempt = match tried {
        Some(attempt) => attempt,
        None => {
            let entry = entry.clone();
            let input = input.clone();
            let shared = environment.clone();
            let work = move |turn: &Turn| turn.attempt(&entry, &input, &shared, call);
            match offload(environment.limits, call.deadline, 0, work).await {
                Ok(attempt) => attempt,
                Err(error) => return (Err(error), Observed::default()),
            }
        }
    };
    attempt.finish(environment)
}

//! Evaluating the operator's policies for a review.

use std::sync::Arc;
use std::time::{Duration, Instant};

use regogate_rego::{Call, Entry, Environment, EvalError, Value};
use regogate_runtime::telemetry::Throttle;

/// The API server waits no longer than this for any webhook.
const DEADLINE: Duration = Duration::from_secs(30);

pub struct Evaluator {
    /// Of the policy, for messages: "injection", "admission" and so on.
    name: &'static str,
    pub environment: Arc<Environment>,
    log: Throttle,
}

impl Evaluator {
    pub fn new(name: &'static str, environment: &Arc<Environment>) -> Self {
        Self { name, environment: environment.clone(), log: Throttle::default() }
    }

    /// One for all the evaluations of a review.
    pub fn call() -> Call {
        Call { deadline: Some(Instant::now() + DEADLINE), ..Call::default() }
    }

    pub async fn evaluate(&self, entry: &Entry, input: &Value, call: Call) -> Result<Option<Value>, EvalError> {
        regogate_rego_io::evaluate(entry, input, &self.environment, call).await
    }

    /// Logs why there is no answer, and returns what to tell the caller. The cause may quote the policy or its data.
    pub fn failure(&self, uid: &str, error: &anyhow::Error) -> String {
        if let Some(suppressed) = self.log.admit() {
            tracing::error!(uid, suppressed, err = format!("{error:#}"), "The {} policy gave no answer.", self.name);
        }
        format!("the {} policy gave no answer: see the webhook's log for uid {uid}", self.name)
    }
}

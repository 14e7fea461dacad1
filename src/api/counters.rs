//! How the Data API's queries have ended.

use regogate_rego::{EvalError, Value};
use regogate_runtime::telemetry::{Counter, Metrics};

#[derive(Clone)]
pub struct QueryCounters([Counter; 3]);

impl QueryCounters {
    pub fn register(metrics: &mut Metrics) -> Self {
        let outcomes = ["defined", "undefined", "failed"];
        Self(metrics.counters("regogate_queries", "Queries of the Data API that were evaluated.", "outcome", outcomes))
    }

    pub(super) fn add(&self, outcome: &Result<Option<Value>, EvalError>) {
        let [defined, undefined, failed] = &self.0;
        match outcome {
            Ok(Some(_)) => defined.inc(),
            Ok(None) => undefined.inc(),
            Err(_) => failed.inc(),
        };
    }
}

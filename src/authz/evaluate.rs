//! The one evaluation path: request → input → decision → response.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use futures_util::FutureExt;
use prost::Message;
use regogate_rego::{Call, Environment, Observed, Value};
use regogate_runtime::audit::printing;

use super::{CheckError, CheckPlan, codec, response};

pub struct Evaluation {
    /// The policy's decision, even if it is ill-typed.
    pub result: Option<Value>,
    pub response: Result<CheckResponse, CheckError>,
    pub evaluated_in: Duration,
    pub observed: Observed,
}

impl From<CheckError> for Evaluation {
    fn from(fault: CheckError) -> Self {
        Self { result: None, response: Err(fault), evaluated_in: Duration::ZERO, observed: Observed::default() }
    }
}

fn surviving_panics<T>(work: impl FnOnce() -> Result<T, CheckError>) -> Result<T, CheckError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(CheckError::Panic))
}

impl CheckPlan {
    /// `request` is an encoded CheckRequest. A panic is a fault.
    pub async fn evaluate(&self, request: &[u8], environment: &Arc<Environment>, call: Call) -> Evaluation {
        let input = match self.input_for(request) {
            Ok(input) => input,
            Err(fault) => return fault.into(),
        };
        let began = Instant::now();
        let evaluation = regogate_rego_io::evaluate_observed(&self.entry, &input, environment, call);
        let evaluated = AssertUnwindSafe(printing(input.clone(), evaluation)).catch_unwind().await;
        let evaluated_in = began.elapsed();
        let Ok((outcome, observed)) = evaluated else { return Evaluation { evaluated_in, ..CheckError::Panic.into() } };
        match outcome.map_err(CheckError::from).and_then(|result| result.ok_or(CheckError::Undefined)) {
            Ok(result) => {
                let response = surviving_panics(|| self.respond(&result));
                Evaluation { response, result: Some(result), evaluated_in, observed }
            }
            Err(fault) => Evaluation { evaluated_in, observed, ..fault.into() },
        }
    }

    /// The decision, if [`CheckPlan::decide`] would answer with it. It is evaluated on this thread, which it blocks.
    pub fn evaluate_here(
        &self,
        request: &[u8],
        environment: &Arc<Environment>,
        call: Call,
    ) -> Result<Value, CheckError> {
        let input = self.input_for(request)?;
        surviving_panics(|| {
            let result = self.entry.evaluate_here(&input, environment, call)?.ok_or(CheckError::Undefined)?;
            self.respond(&result).map(|_| result)
        })
    }

    /// Why the request is decided as it is, for a person to read. It compiles the policy again, and blocks.
    pub fn explain(&self, request: &[u8], environment: &Arc<Environment>) -> String {
        let input = match self.input_for(request) {
            Ok(input) => input,
            Err(fault) => return format!("The policy was not asked: {fault}."),
        };
        let explanation = self.entry.explain(&input, environment, Call::default());
        let decided = explanation
            .outcome
            .clone()
            .map_err(CheckError::from)
            .and_then(|result| result.ok_or(CheckError::Undefined));
        let mut lines = vec![explanation.to_string().trim_end().to_owned()];
        match decided.and_then(|result| self.respond(&result)) {
            Ok(response) if response::is_allowed(&response) => return lines.concat(),
            Ok(_) => {}
            Err(fault) => lines.push(format!("Denied because {fault}.")),
        }
        lines.extend(self.settings.dry_run.then(|| "The dry run lets it through.".into()));
        lines.join("\n").trim_start().into()
    }

    fn input_for(&self, request: &[u8]) -> Result<Value, CheckError> {
        if self.is_waiting { Err(CheckError::NotReady) } else { surviving_panics(|| self.input.build(request)) }
    }

    fn respond(&self, result: &Value) -> Result<CheckResponse, CheckError> {
        let response = response::from_decision(result)?;
        if response.encoded_len() + codec::DECISION_ID_BYTES > self.settings.max_response_bytes {
            return Err(CheckError::decision("its response is larger than grpc-max-send-msg-size"));
        }
        Ok(response)
    }
}

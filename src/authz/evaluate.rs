//! The one evaluation path: request → input → decision → response.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use futures_util::FutureExt;
use prost::Message;
use regogate_rego::{Attempt, Call, Entry, Environment, Observed, Value};
use regogate_rego_io::scheduler::{self, Turn};
use regogate_runtime::audit::printing;
use regogate_runtime::policy::Snapshot;

use super::input::{SizeCheck, discard};
use super::{CheckError, CheckPlan, codec, response};

/// The input of a larger message is not built on the thread that reads Checks.
const SMALL_BYTES: usize = 64 << 10;
/// What building an input may allocate without asking first, for each byte of the message: its long strings.
const UNANNOUNCED_GROWTH: usize = 4;
/// The most that one HTTP/2 frame holds.
const FRAME_BYTES: usize = 16 << 10;
/// A Check that has waited longer shows that the thread is falling behind, so it stops evaluating and only reads.
const MAX_LAG: Duration = Duration::from_millis(10);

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

/// `request` is an encoded CheckRequest. A panic is a fault.
pub async fn evaluate(
    decider: &Arc<impl Decider>,
    request: &Bytes,
    environment: &Arc<Environment>,
    arrived: Instant,
    call: Call,
) -> Evaluation {
    let began = Instant::now();
    let is_small = request.len() <= SMALL_BYTES;
    if is_small && began - arrived <= MAX_LAG && scheduler::is_quick_lately() {
        let input = match decider.input_for(request) {
            Ok(input) => input,
            Err(fault) => return fault.into(),
        };
        if let Some(attempt) = scheduler::in_place(decider.entry(), &input, environment, call) {
            return decider.conclude(attempt, input, environment, began);
        }
    }
    Box::pin(evaluate_offloaded(decider.clone(), request.clone(), environment.clone(), call)).await
}

async fn evaluate_offloaded(
    decider: Arc<impl Decider>,
    request: Bytes,
    environment: Arc<Environment>,
    call: Call,
) -> Evaluation {
    let limits = environment.limits;
    // A message that came in several frames has a reservation of its own.
    let uncounted = if request.len() < FRAME_BYTES { request.len() } else { 0 };
    let work = move |turn: &Turn| {
        let began = Instant::now();
        turn.make_room(request.len() * UNANNOUNCED_GROWTH)?;
        let input = decider.input_within(&request, &mut |bytes| Ok(turn.make_room(bytes)?))?;
        let attempt = turn.attempt(decider.entry(), &input, &environment, call);
        Ok(decider.conclude(attempt, input, &environment, began))
    };
    let evaluated: Result<_, CheckError> = match scheduler::offload(limits, call.deadline, uncounted, work).await {
        Ok(evaluated) => evaluated,
        Err(error) => Err(error.into()),
    };
    evaluated.unwrap_or_else(Evaluation::from)
}

/// The team's policy, or the baseline.
pub trait Decider: Send + Sync + 'static {
    fn entry(&self) -> &Entry;

    /// `make_room` is asked as a large body is parsed, and may stop that.
    fn build_input(&self, request: &[u8], make_room: SizeCheck) -> Result<Value, CheckError>;

    fn respond(&self, result: &Value) -> Result<CheckResponse, CheckError>;

    fn input_for(&self, request: &[u8]) -> Result<Value, CheckError> {
        self.input_within(request, &mut |_| Ok(()))
    }

    fn input_within(&self, request: &[u8], make_room: SizeCheck) -> Result<Value, CheckError> {
        surviving_panics(|| self.build_input(request, make_room))
    }

    fn conclude(&self, attempt: Attempt, input: Value, environment: &Environment, began: Instant) -> Evaluation {
        let evaluated_in = began.elapsed();
        let finish =
            || printing(input.clone(), async { attempt.finish(environment) }).now_or_never().ok_or(CheckError::Panic);
        let finished = surviving_panics(finish);
        discard(input);
        let (outcome, observed) = match finished {
            Ok(finished) => finished,
            Err(fault) => return Evaluation { evaluated_in, ..fault.into() },
        };
        match outcome.map_err(CheckError::from).and_then(|result| result.ok_or(CheckError::Undefined)) {
            Ok(result) => {
                let response = surviving_panics(|| self.respond(&result));
                Evaluation { response, result: Some(result), evaluated_in, observed }
            }
            Err(fault) => Evaluation { evaluated_in, observed, ..fault.into() },
        }
    }
}

impl Decider for Snapshot<CheckPlan> {
    fn entry(&self) -> &Entry {
        self.plan.entry()
    }

    fn build_input(&self, request: &[u8], make_room: SizeCheck) -> Result<Value, CheckError> {
        self.plan.build_input(request, make_room)
    }

    fn respond(&self, result: &Value) -> Result<CheckResponse, CheckError> {
        self.plan.respond(result)
    }
}

impl CheckPlan {
    /// The decision, if [`evaluate`] would answer with it. It is evaluated on this thread, which it blocks.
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
}

impl Decider for CheckPlan {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn build_input(&self, request: &[u8], make_room: SizeCheck) -> Result<Value, CheckError> {
        if self.is_waiting {
            return Err(CheckError::NotReady);
        }
        self.input.build_within(request, make_room)
    }

    fn respond(&self, result: &Value) -> Result<CheckResponse, CheckError> {
        let response = response::from_decision(result)?;
        if response.encoded_len() + codec::DECISION_ID_BYTES > self.settings.max_response_bytes {
            return Err(CheckError::decision("its response is larger than grpc-max-send-msg-size"));
        }
        Ok(response)
    }
}

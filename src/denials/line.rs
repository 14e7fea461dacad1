//! A denial's line in the log.

use regogate_rego::builtins::BuiltinFailure;
use tracing::Level;
use uuid::Uuid;

use super::request::{KeptRequest, RequestFacts, ShownRequest};
use crate::authz::{CheckError, CheckRecord, Enforcement, input};

/// All of a line but its reason. It holds neither the request nor the policy.
pub struct Denial {
    id: Uuid,
    revision: String,
    enforcement: Enforcement,
    by_baseline: bool,
    fault: Option<CheckError>,
    pub request: KeptRequest,
    pub failures: Vec<BuiltinFailure>,
}

impl Denial {
    pub fn of(record: &CheckRecord, facts: &RequestFacts) -> Self {
        let header_id = record.request.as_ref().and_then(|request| input::header(request, "x-request-id"));
        Self {
            id: record.id,
            revision: record.snapshot.revision.clone(),
            enforcement: record.enforcement,
            by_baseline: record.baseline.is_some(),
            fault: record.fault.clone(),
            request: KeptRequest::new(facts, header_id),
            failures: record.observed.failures.clone(),
        }
    }

    /// `suppressed` is how many denials have had no line since the last that had one.
    pub fn log(&self, request: &ShownRequest, reason: Option<&str>, suppressed: u64) {
        // The level of a `tracing` event has to be a constant.
        macro_rules! line {
            ($level:expr, $($message:tt)*) => {
                tracing::event!(
                    $level,
                    decision_id = %self.id,
                    request_id = present(&request.id),
                    method = present(&request.method),
                    path = present(&request.path),
                    port = self.request.tcp_port,
                    caller = present(&request.caller),
                    revision = present(&self.revision),
                    code = self.fault.as_ref().map(CheckError::code),
                    err = self.fault.as_ref().map(tracing::field::display),
                    reason,
                    suppressed = (suppressed > 0).then_some(suppressed),
                    $($message)*
                )
            };
        }
        let outcome = match self.enforcement {
            Enforcement::Enforcing => "was denied",
            Enforcement::DryRun => "would be denied but for the dry run",
            Enforcement::Audit => "would be denied but for the audit mode",
        };
        match (&self.fault, self.request.tcp_port) {
            (None, Some(port)) if self.by_baseline => line!(Level::WARN, "A TCP connection to port {port} {outcome}."),
            (Some(CheckError::Request(_) | CheckError::Oversized), _) => {
                line!(Level::WARN, "A malformed request {outcome}.")
            }
            (Some(_), _) if self.by_baseline => {
                line!(Level::ERROR, "A request got no decision from the baseline and {outcome}.")
            }
            (None | Some(CheckError::Undefined), Some(port)) => line!(
                Level::WARN,
                "A TCP connection to port {port} {outcome}. It has no input.attributes.request, so it needs a rule on \
                 input.attributes.destination.address.socketAddress.portValue."
            ),
            (None, None) => line!(Level::INFO, "A request {outcome}."),
            (Some(_), _) => line!(Level::ERROR, "A request got no decision and {outcome}."),
        }
    }
}

fn present(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

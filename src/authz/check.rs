//! One Check, from the request's bytes to its answer.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use futures_util::FutureExt;
use prost::Message;
use uuid::Uuid;

use super::{Fault, Plan, codec, decision};
use crate::policy::Live;
use crate::rego::{Call, Environment};
use crate::telemetry::Throttle;

pub struct Answer {
    /// Without the decision's id, which is added to its dynamic metadata as it is encoded.
    pub response: CheckResponse,
    pub decision_id: Uuid,
}

pub struct Checker {
    policy: Live<Plan>,
    environment: Arc<Environment>,
    /// Apart, so that a flood of bad requests cannot hide a fault in the policy.
    request_faults: Throttle,
    policy_faults: Throttle,
}

impl Checker {
    pub fn new(policy: Live<Plan>, environment: Arc<Environment>) -> Self {
        Self { policy, environment, request_faults: Throttle::default(), policy_faults: Throttle::default() }
    }

    /// `request` is an encoded CheckRequest, or why none arrived.
    pub async fn check(&self, request: Result<Bytes, Fault>, call: Call) -> Answer {
        let snapshot = self.policy.snapshot();
        let plan = &snapshot.plan;
        let decision_id = Uuid::new_v4();
        let decided = AssertUnwindSafe(self.decide(plan, request, call)).catch_unwind().await;
        let mut response = decided.unwrap_or(Err(Fault::Panic)).unwrap_or_else(|fault| {
            self.log(&fault, decision_id, plan.settings.dry_run);
            decision::refusal(&fault)
        });
        let allowed = decision::is_allowed(&response);
        tracing::debug!(%decision_id, allowed, "dry-run" = plan.settings.dry_run, "Returning policy decision.");
        if plan.settings.dry_run && !allowed {
            decision::let_through(&mut response);
        }
        Answer { response, decision_id }
    }

    async fn decide(&self, plan: &Plan, request: Result<Bytes, Fault>, call: Call) -> Result<CheckResponse, Fault> {
        let input = plan.input.build(&request?)?;
        let decision = plan.entry.evaluate(&input, &self.environment, call).await?.ok_or(Fault::Undefined)?;
        let response = decision::response(&decision)?;
        if response.encoded_len() + codec::DECISION_ID_BYTES > plan.settings.max_response_bytes {
            return Err(Fault::decision("its response is larger than grpc-max-send-msg-size"));
        }
        Ok(response)
    }

    fn log(&self, fault: &Fault, decision_id: Uuid, dry_run: bool) {
        let is_callers = matches!(fault, Fault::Request(_) | Fault::Oversized);
        let throttle = if is_callers { &self.request_faults } else { &self.policy_faults };
        let Some(suppressed) = throttle.admit() else { return };
        let (code, suppressed) = (fault.code(), (suppressed > 0).then_some(suppressed));
        let outcome = if dry_run { "would be denied but for the dry run" } else { "was denied" };
        if is_callers {
            tracing::warn!(%decision_id, code, err = %fault, suppressed, "A malformed request {outcome}.");
        } else {
            tracing::error!(%decision_id, code, err = %fault, suppressed, "A request got no decision and {outcome}.");
        }
    }
}

//! The header by which a caller can name its denial to whoever reads the log.

use envoy_types::pb::envoy::config::core::v3::{HeaderValue, HeaderValueOption};
use envoy_types::pb::envoy::service::auth::v3::check_response::HttpResponse;
use envoy_types::pb::envoy::service::auth::v3::{CheckResponse, DeniedHttpResponse};
use envoy_types::pb::envoy::r#type::v3::{HttpStatus, StatusCode};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::authz::CheckPlan;

const NAME: &str = "x-decision-id";

impl CheckPlan {
    /// Adds the header to a denial, if the settings ask for it.
    pub fn name_decision(&self, denial: &mut CheckResponse, decision_id: Uuid) {
        if !self.settings.denials.decision_id_header {
            return;
        }
        let forbidden = || {
            let status = Some(HttpStatus { code: StatusCode::Forbidden as i32 });
            HttpResponse::DeniedResponse(DeniedHttpResponse { status, ..DeniedHttpResponse::default() })
        };
        if let HttpResponse::DeniedResponse(denied) = denial.http_response.get_or_insert_with(forbidden) {
            let value = decision_id.hyphenated().encode_lower(&mut [0; Hyphenated::LENGTH]).to_owned();
            let header = Some(HeaderValue { key: NAME.into(), value, raw_value: Vec::new() });
            denied.headers.push(HeaderValueOption { header, ..HeaderValueOption::default() });
        }
    }
}

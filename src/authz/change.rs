//! Whether two decisions would have Envoy do different things. Shadow and replay both count by this.

use std::fmt;

use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use envoy_types::pb::envoy::service::auth::v3::check_response::HttpResponse;
use regogate_rego::Value;

use super::{CheckError, response};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    DenyToAllow,
    AllowToDeny,
    /// The same verdict with other headers, status, body or metadata.
    OtherResponse,
}

impl Change {
    pub const fn name(self) -> &'static str {
        match self {
            Self::DenyToAllow => "deny_to_allow",
            Self::AllowToDeny => "allow_to_deny",
            Self::OtherResponse => "other_response",
        }
    }
}

/// What Envoy is told, in one form however the policy spelt it.
pub struct Outcome {
    response: CheckResponse,
    fault: Option<CheckError>,
}

impl Outcome {
    pub fn of(decided: Result<&Value, &CheckError>) -> Self {
        let (mut response, fault) = match decided.map_err(CheckError::clone).and_then(response::from_decision) {
            Ok(response) => (response, None),
            Err(fault) => (response::refusal(&fault), Some(fault)),
        };
        if response.http_response.is_none() {
            // `true` and `false` leave to Envoy the defaults that an object spells out.
            response.http_response = match response::is_allowed(&response) {
                true => Some(HttpResponse::OkResponse(Default::default())),
                false => response::refusal(&CheckError::Undefined).http_response,
            };
        }
        // OPA-Envoy writes the id into the result that it logs.
        response.dynamic_metadata.get_or_insert_default().fields.remove("decision_id");
        Self { response, fault }
    }

    pub fn is_allowed(&self) -> bool {
        response::is_allowed(&self.response)
    }

    pub fn change_to(&self, other: &Self) -> Option<Change> {
        match (self.is_allowed(), other.is_allowed()) {
            (false, true) => Some(Change::DenyToAllow),
            (true, false) => Some(Change::AllowToDeny),
            _ => (self.response != other.response).then_some(Change::OtherResponse),
        }
    }
}

/// Holds no value from the request or the decision.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.response.http_response {
            Some(HttpResponse::DeniedResponse(denied)) => {
                write!(f, "deny {}", denied.status.map_or(0, |status| status.code))?
            }
            _ => f.write_str("allow")?,
        }
        self.fault.as_ref().map_or(Ok(()), |fault| write!(f, " ({fault})"))
    }
}

#[cfg(test)]
mod tests {
    use regogate_rego::value::json;

    use super::*;

    fn outcome(decision: &str) -> Outcome {
        Outcome::of(json::parse(decision.as_bytes()).as_ref().map_err(|_| &CheckError::Undefined))
    }

    #[test]
    fn only_what_envoy_would_do_counts() {
        for (before, after, change) in [
            ("true", r#"{"allowed": true, "helper": 1, "dynamic_metadata": {"decision_id": "x"}}"#, None),
            ("false", r#"{"allowed": false, "http_status": 403}"#, None),
            ("false", "undefined", None),
            ("true", r#""yes""#, Some(Change::AllowToDeny)),
            ("undefined", "true", Some(Change::DenyToAllow)),
            ("false", r#"{"allowed": false, "http_status": 401}"#, Some(Change::OtherResponse)),
            ("true", r#"{"allowed": true, "headers": {"a": "b"}}"#, Some(Change::OtherResponse)),
        ] {
            assert_eq!(outcome(before).change_to(&outcome(after)), change, "{before} {after}");
        }
    }
}

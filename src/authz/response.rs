//! A policy's decision as a CheckResponse.

use envoy_types::pb::envoy::config::core::v3::{HeaderValue, HeaderValueOption, QueryParameter};
use envoy_types::pb::envoy::service::auth::v3::check_response::HttpResponse;
use envoy_types::pb::envoy::service::auth::v3::{CheckResponse, DeniedHttpResponse, OkHttpResponse};
use envoy_types::pb::envoy::r#type::v3::{HttpStatus, StatusCode};
use envoy_types::pb::google::rpc::Status;
use regogate_rego::Value;
use regogate_rego::value::bytes::to_text;
use regogate_rego::value::{Object, as_str, type_name};
use tonic::Code;

use super::{CheckError, metadata};

pub fn from_decision(decision: &Value) -> Result<CheckResponse, CheckError> {
    let keys = match decision {
        Value::Bool(allowed) => return Ok(CheckResponse { status: status(*allowed), ..CheckResponse::default() }),
        Value::Object(members) => DecisionMembers(members),
        other => return Err(mistyped("it", "a boolean or an object", other)),
    };
    let allowed = match keys.get("allowed") {
        Some(Value::Bool(allowed)) => *allowed,
        other => return Err(mistyped("allowed", "a boolean", other.unwrap_or(&Value::Undefined))),
    };
    let dynamic_metadata = match keys.get("dynamic_metadata") {
        None => None,
        Some(Value::Object(members)) => Some(metadata::to_struct(members, 1)?),
        Some(other) => return Err(mistyped("dynamic_metadata", "an object", other)),
    };
    let headers = keys.headers("headers")?;
    let http_response = if allowed {
        HttpResponse::OkResponse(OkHttpResponse {
            headers,
            headers_to_remove: keys.strings("request_headers_to_remove")?,
            response_headers_to_add: keys.headers("response_headers_to_add")?,
            query_parameters_to_set: keys.query_parameters("query_parameters_to_set")?,
            query_parameters_to_remove: keys.strings("query_parameters_to_remove")?,
            ..OkHttpResponse::default()
        })
    } else {
        let body = keys.get("body").map(|body| text("body", body)).transpose()?.unwrap_or_default();
        denied(keys.http_status()?, headers, body)
    };
    Ok(CheckResponse { status: status(allowed), dynamic_metadata, http_response: Some(http_response) })
}

pub fn refusal(fault: &CheckError) -> CheckResponse {
    let (code, body) = fault.public();
    CheckResponse { status: status(false), dynamic_metadata: None, http_response: Some(denied(code, Vec::new(), body)) }
}

/// Whether Envoy lets the request through.
pub fn is_allowed(response: &CheckResponse) -> bool {
    response.status.as_ref().is_some_and(|status| status.code == Code::Ok as i32)
}

/// Turns a denial into an allow that changes nothing in the request, for a dry run.
pub fn let_through(response: &mut CheckResponse) {
    response.status = status(true);
    response.http_response = Some(HttpResponse::OkResponse(OkHttpResponse::default()));
}

fn status(allowed: bool) -> Option<Status> {
    Some(Status { code: if allowed { Code::Ok } else { Code::PermissionDenied } as i32, ..Status::default() })
}

fn denied(code: StatusCode, headers: Vec<HeaderValueOption>, body: String) -> HttpResponse {
    HttpResponse::DeniedResponse(DeniedHttpResponse { status: Some(HttpStatus { code: code as i32 }), headers, body })
}

struct DecisionMembers<'a>(&'a Object);

impl DecisionMembers<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(key, _)| as_str(key) == Some(name)).map(|(_, value)| value)
    }

    fn http_status(&self) -> Result<StatusCode, CheckError> {
        match self.get("http_status") {
            None => Ok(StatusCode::Forbidden),
            Some(Value::Number(number)) => number
                .as_i64()
                .and_then(|code| StatusCode::try_from(i32::try_from(code).ok()?).ok())
                .filter(|code| *code != StatusCode::Empty)
                .ok_or(CheckError::decision("http_status is not a status that Envoy knows")),
            Some(other) => Err(mistyped("http_status", "a number", other)),
        }
    }

    fn strings(&self, name: &str) -> Result<Vec<String>, CheckError> {
        let Some(value) = self.get(name) else { return Ok(Vec::new()) };
        if !matches!(value, Value::Array(_) | Value::Set(_)) {
            return Err(mistyped(name, "an array of strings", value));
        }
        each(value).map(|item| text(name, item)).collect()
    }

    fn headers(&self, name: &str) -> Result<Vec<HeaderValueOption>, CheckError> {
        let mut headers = Vec::new();
        for group in self.get(name).into_iter().flat_map(each) {
            for (key, value) in pairs(name, group)? {
                let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
                let token = key.strip_prefix(':').unwrap_or(&key);
                if token.is_empty() || !token.bytes().all(is_token) {
                    return Err(CheckError::decision(format!("{name} holds a name that is not a header's")));
                }
                let header = HeaderValue { key, value, raw_value: Vec::new() };
                headers.push(HeaderValueOption { header: Some(header), ..HeaderValueOption::default() });
            }
        }
        Ok(headers)
    }

    fn query_parameters(&self, name: &str) -> Result<Vec<QueryParameter>, CheckError> {
        let Some(value) = self.get(name) else { return Ok(Vec::new()) };
        // Envoy writes these into the URL as they are, where `&` would start a parameter of the caller's choosing.
        let escape = |text: String| text.replace('&', "%26").replace('#', "%23");
        let parameter = |(key, value)| QueryParameter { key: escape(key).replace('=', "%3D"), value: escape(value) };
        Ok(pairs(name, value)?.into_iter().map(parameter).collect())
    }
}

/// The members of an object whose values are each a string, or an array of strings.
fn pairs(name: &str, object: &Value) -> Result<Vec<(String, String)>, CheckError> {
    let Value::Object(members) = object else { return Err(mistyped(name, "an object", object)) };
    let mut pairs = Vec::with_capacity(members.len());
    for (key, values) in members.iter() {
        for value in each(values) {
            let key = metadata::key_text(key);
            let value = text(name, value)?;
            if key.bytes().chain(value.bytes()).any(|byte| byte.is_ascii_control() && byte != b'\t') {
                return Err(CheckError::decision(format!("{name} holds a line break or another control character")));
            }
            pairs.push((key, value));
        }
    }
    Ok(pairs)
}

/// The items of an array or a set; any other value is its own one item.
fn each(value: &Value) -> impl Iterator<Item = &Value> {
    // Exactly one of the three is set. Chaining them gives one type of iterator, with no allocation.
    let (array, set, only) = match value {
        Value::Array(items) => (Some(items.iter()), None, None),
        Value::Set(items) => (None, Some(items.iter()), None),
        other => (None, None, Some(other)),
    };
    array.into_iter().flatten().chain(set.into_iter().flatten()).chain(only)
}

fn text(name: &str, value: &Value) -> Result<String, CheckError> {
    let text = as_str(value).ok_or_else(|| mistyped(&format!("a value of {name}"), "a string", value))?;
    Ok(to_text(text).into_owned())
}

fn mistyped(what: &str, wanted: &str, found: &Value) -> CheckError {
    CheckError::decision(format!("{what} must be {wanted}, not {}", type_name(found)))
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use regogate_rego::value::json;

    use super::*;

    fn respond(decision: &str) -> Result<CheckResponse, CheckError> {
        from_decision(&json::parse(decision.as_bytes()).unwrap())
    }

    #[test]
    fn an_ill_typed_decision_is_a_fault() {
        for decision in [
            "null",
            "{}",
            r#"{"allowed": 1}"#,
            r#"{"allowed": true, "headers": "a"}"#,
            r#"{"allowed": true, "headers": {"a": [["b"]]}}"#,
            r#"{"allowed": true, "headers": {"a b": "c"}}"#,
            r#"{"allowed": true, "response_headers_to_add": {"a": "b\u0000"}}"#,
            r#"{"allowed": true, "request_headers_to_remove": "a"}"#,
            r#"{"allowed": true, "query_parameters_to_set": [{"a": "b"}]}"#,
            r#"{"allowed": true, "query_parameters_to_set": {"a": "b\r\n"}}"#,
            r#"{"allowed": true, "dynamic_metadata": []}"#,
            r#"{"allowed": false, "http_status": 0}"#,
            r#"{"allowed": false, "http_status": 418}"#,
            r#"{"allowed": false, "body": {}}"#,
        ] {
            assert!(matches!(respond(decision), Err(CheckError::Decision(_))), "{decision}");
        }
    }

    #[test]
    fn keys_of_the_other_outcome_are_not_looked_at() {
        assert!(is_allowed(&respond(r#"{"allowed": true, "body": 1, "http_status": "x"}"#).unwrap()));
        assert!(!is_allowed(&respond(r#"{"allowed": false, "request_headers_to_remove": 1}"#).unwrap()));
    }

    #[test]
    fn a_query_value_cannot_start_another_parameter() {
        let response = respond(r#"{"allowed": true, "query_parameters_to_set": {"a": "1&admin=%20#"}}"#).unwrap();
        let Some(HttpResponse::OkResponse(ok)) = response.http_response else { panic!() };
        assert_eq!(ok.query_parameters_to_set[0].value, "1%26admin=%20%23");
    }

    #[test]
    fn metadata_is_refused_before_it_is_too_deep_to_decode() {
        let outcomes = (1..60).map(|depth| {
            let nested = format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
            respond(&format!(r#"{{"allowed": true, "dynamic_metadata": {nested}}}"#))
        });
        let sent: Vec<_> = outcomes.flatten().collect();
        assert_eq!(sent.len(), 32);
        assert!(sent.iter().all(|response| CheckResponse::decode(response.encode_to_vec().as_slice()).is_ok()));
    }
}

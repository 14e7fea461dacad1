//! `--authorization=basic`: a rule of the policy decides each HTTP request, with the input that OPA gives it.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use regogate_rego::value::bytes::{from_bytes, from_text};
use regogate_rego::value::{as_str, object};
use regogate_rego::{Call, Value};
use regogate_runtime::audit::printing;

use super::body::{self, Document};
use super::{Api, ApiError, identity};

pub async fn authorize(State(api): State<Arc<Api>>, request: Request, next: Next) -> Result<Response, ApiError> {
    let (mut head, mut body) = request.into_parts();
    let path = segments(head.uri.path())?;
    let mut input = vec![
        ("path", Value::from(path.iter().map(|segment| from_text(segment)).collect::<Vec<_>>())),
        ("method", head.method.as_str().to_ascii_uppercase().into()),
        ("params", parameters(&head)),
        ("headers", headers(&head)),
    ];
    input.extend(identity::members(api.access.flags.authentication, &head, &api.environment));
    if is_query(&head.method, &path) {
        let unread = std::mem::replace(&mut body, Body::empty());
        let document: Arc<Document> = body::read_query(&head.headers, unread, &api.settings).await?.into();
        input.extend((document.value != Value::Undefined).then(|| ("body", document.value.clone())));
        head.extensions.insert(document);
    }
    decide(&api, object(input)).await?;
    Ok(next.run(Request::from_parts(head, body)).await)
}

async fn decide(api: &Api, input: Value) -> Result<(), ApiError> {
    let rule = api.policy.snapshot().policy.document(&api.settings.authorization_decision);
    let evaluation = regogate_rego_io::evaluate(&rule, &input, &api.environment, Call::default());
    let Some(decision) = printing(input.clone(), evaluation).await? else {
        return Err(ApiError::internal("authorization policy missing or undefined"));
    };
    let allowed = if matches!(decision, Value::Object(_)) { &decision["allowed"] } else { &decision };
    match allowed {
        Value::Bool(true) => Ok(()),
        Value::Undefined => Err(ApiError::internal("document missing or undefined")),
        _ => {
            let reason = as_str(&decision["reason"]).unwrap_or("request rejected by administrative policy");
            Err(ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", reason))
        }
    }
}

/// As the endpoint will read them: `%2F` is part of a key of `data`, and a slash in a policy's id.
fn segments(path: &str) -> Result<Vec<String>, ApiError> {
    // The Data API passes over an empty segment, so it would let a path get past a rule that names it.
    if path.contains("//") {
        return Err(ApiError::invalid("the path has an empty segment"));
    }
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Ok(match path.starts_with("/v1/policies/") {
        true => decoded(path).split('/').skip(1).map(String::from).collect(),
        // OPA redirects a path that ends in a slash, so its rule never sees one.
        false if path.len() > 1 => path.trim_end_matches('/').split('/').skip(1).map(decoded).collect(),
        false => path.split('/').skip(1).map(decoded).collect(),
    })
}

/// Only a query's body is shown to the rule.
fn is_query(method: &Method, path: &[String]) -> bool {
    method == Method::POST
        && match path {
            [only] => only.is_empty(),
            [version, api, ..] => matches!(version.as_str(), "v0" | "v1") && api == "data",
            [] => false,
        }
}

fn parameters(head: &Parts) -> Value {
    let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    grouped(pairs.map(|(name, value)| (name.into_owned(), from_text(&value))))
}

/// By the names that Go gives them, such as `X-Request-Id`. It keeps `Host` elsewhere.
fn headers(head: &Parts) -> Value {
    let capitalized = |word: &str| {
        let (first, rest) = word.split_at_checked(1).unwrap_or_default();
        first.to_ascii_uppercase() + rest
    };
    let canonical = |name: &str| name.split('-').map(capitalized).collect::<Vec<_>>().join("-");
    let headers = head.headers.iter().filter(|(name, _)| **name != header::HOST);
    grouped(headers.map(|(name, value)| (canonical(name.as_str()), from_bytes(value.as_bytes()))))
}

/// An object with a list of values for each name.
fn grouped(pairs: impl Iterator<Item = (String, Value)>) -> Value {
    let mut lists: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    pairs.for_each(|(name, value)| lists.entry(name).or_default().push(value));
    object(lists.into_iter().map(|(name, values)| (from_text(&name), values.into())))
}

//! OPA's Data API, for reading. A URL's path is a list of keys, and never becomes Rego text.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use regogate_rego::value::bytes::from_text;
use regogate_rego::value::json::{self, Json};
use regogate_rego::value::{defined, object};
use regogate_rego::{Call, EvalError, Policy, Value};
use regogate_rego_io::memory::Buffer;
use regogate_runtime::audit::printing;
use regogate_runtime::net::ConnectionInfo;
use uuid::Uuid;

use super::body::Document;
use super::queried::QueryRecord;
use super::{Api, ApiError, body};

const MAX_SEGMENTS: usize = 256;
/// About how many bytes of values a byte of a URL's `input` parameter becomes.
const GROWTH: usize = 8;

struct Query {
    head: Parts,
    parameters: HashMap<String, String>,
    body: Document,
}

/// The body is the input, and the response is the document.
pub async fn v0(State(api): State<Arc<Api>>, request: Request) -> Result<Response, ApiError> {
    let query = Query::read(&api, request).await?;
    let queried = query.evaluate(&api, "v0/data", query.body.value.clone()).await?;
    let Some(document) = queried.outcome? else {
        let message = format!("document missing or undefined: data.{}", queried.path.replace('/', "."));
        return Err(ApiError::new(StatusCode::NOT_FOUND, "undefined_document", message));
    };
    query.respond(document.clone(), &document).await
}

pub async fn v1(State(api): State<Arc<Api>>, request: Request) -> Result<Response, ApiError> {
    let query = Query::read(&api, request).await?;
    let input = query.v1_input()?;
    let queried = query.evaluate(&api, "v1/data", input).await?;
    let document = queried.outcome.clone()?;
    let mut members = Vec::from_iter(document.clone().map(|document| ("result", document)));
    if queried.snapshot.plan.logs_decisions {
        members.push(("decision_id", queried.id.to_string().into()));
    }
    if query.head.method == Method::POST && queried.input == Value::Undefined {
        let warning =
            [("code", "api_usage_warning".into()), ("message", "'input' key missing from the request".into())];
        members.push(("warning", object(warning)));
    }
    if query.asks_for("metrics") {
        let timers = [("timer_rego_query_eval_ns", queried.took), ("timer_server_handler_ns", queried.took)];
        members.push(("metrics", object(timers.map(|(name, time)| (name, (time.as_nanos() as u64).into())))));
    }
    if query.asks_for("provenance") {
        let bundles = queried.snapshot.bundles.iter();
        let bundles = bundles.map(|(name, revision)| (name.as_str(), object([("revision", revision.as_str().into())])));
        let provenance = [("version", env!("CARGO_PKG_VERSION").into()), ("bundles", object(bundles))];
        members.push(("provenance", object(provenance)));
    }
    query.respond(object(members), &document.unwrap_or(Value::Null)).await
}

impl Query {
    async fn read(api: &Api, request: Request) -> Result<Self, ApiError> {
        let (head, body) = request.into_parts();
        let bytes = body::read(&head.headers, body, &api.settings).await?;
        let body =
            if head.method == Method::POST { body::parse(&head.headers, bytes).await? } else { Document::default() };
        let text = head.uri.query().unwrap_or_default();
        let parameters = form_urlencoded::parse(text.as_bytes()).into_owned().collect();
        let query = Self { head, parameters, body };
        match ["explain", "strict-builtin-errors"].into_iter().find(|name| query.asks_for(name)) {
            Some(name) => Err(ApiError::invalid(format!("the parameter {name} is not supported"))),
            None => Ok(query),
        }
    }

    fn asks_for(&self, name: &str) -> bool {
        self.parameters.get(name).is_some_and(|value| !matches!(&*value.to_ascii_lowercase(), "false" | "off"))
    }

    fn v1_input(&self) -> Result<Value, ApiError> {
        match (&self.body.value, self.parameters.get("input").filter(|_| self.head.method != Method::POST)) {
            (_, Some(text)) => json::parse(text.as_bytes())
                .map_err(|error| ApiError::invalid(format!("parameter contains malformed input document: {error}"))),
            (Value::Undefined | Value::Null | Value::Object(_), None) => Ok(match &self.body.value["input"] {
                Value::Null => Value::Undefined,
                input => input.clone(),
            }),
            _ => Err(ApiError::invalid("the body must be an object, with the input under the key \"input\"")),
        }
    }

    async fn evaluate(&self, api: &Api, endpoint: &'static str, input: Value) -> Result<QueryRecord, ApiError> {
        let segments = self.head.uri.path().split('/').skip(3).filter(|segment| !segment.is_empty());
        let keys: Vec<String> = segments.map(|key| percent_decode_str(key).decode_utf8_lossy().into()).collect();
        if keys.len() > MAX_SEGMENTS {
            return Err(ApiError::invalid(format!("the path has more than {MAX_SEGMENTS} segments")));
        }
        let snapshot = api.policy.snapshot().clone();
        // An empty policy's "undefined" could be read as "no rule denies this".
        if snapshot.plan.is_waiting {
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "internal_error", "no policy is active yet"));
        }
        let at = SystemTime::now();
        let began = Instant::now();
        let outcome = printing(input.clone(), document(api, &snapshot.policy, &keys, &input)).await;
        let queried = QueryRecord {
            id: Uuid::new_v4(),
            at,
            took: began.elapsed(),
            span: api.tracer.as_ref().map(|tracer| tracer.begin(&self.head.headers)),
            path: keys.join("/"),
            peer: self.head.extensions.get::<ConnectionInfo>().and_then(|connection| connection.peer),
            snapshot,
            input,
            outcome,
        };
        let parameter_bytes = self.head.uri.query().unwrap_or_default().len() * GROWTH;
        queried.record(api, endpoint, self.body.bytes() + parameter_bytes);
        Ok(queried)
    }

    /// A `document` that may be all of the data is written off the serving thread.
    async fn respond(&self, answer: Value, document: &Value) -> Result<Response, ApiError> {
        let is_pretty = self.asks_for("pretty");
        let write = move || write_json(&answer, is_pretty);
        let json = match document {
            Value::Object(_) | Value::Array(_) | Value::Set(_) => body::off_thread(write).await?,
            _ => write()?,
        };
        Ok(([(header::CONTENT_TYPE, "application/json")], json.into_bytes()).into_response())
    }
}

fn write_json(answer: &Value, is_pretty: bool) -> Result<Buffer, ApiError> {
    let write = || {
        let mut json = BufWriter::new(Buffer::default());
        match is_pretty {
            true => serde_json::to_writer_pretty(&mut json, &Json(answer))?,
            false => serde_json::to_writer(&mut json, &Json(answer))?,
        }
        json.write_all(b"\n")?;
        Ok(json.into_inner()?)
    };
    write().map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::OutOfMemory => ApiError::no_room(error),
        _ => ApiError::internal(error),
    })
}

/// As in OPA, a key of digits is also a position in an array.
async fn document(api: &Api, policy: &Policy, keys: &[String], input: &Value) -> Result<Option<Value>, EvalError> {
    let (named, rest) = keys.split_at(keys.iter().position(|key| key.parse::<i64>().is_ok()).unwrap_or(keys.len()));
    let outer = regogate_rego_io::evaluate(&policy.document(named), input, &api.environment, Call::default()).await?;
    let inner = rest.iter().fold(outer.as_ref().unwrap_or(&Value::Undefined), |value, key| {
        match key.parse::<i64>().map(|number| &value[&Value::from(number)]) {
            Ok(Value::Undefined) | Err(_) => &value[&from_text(key)],
            Ok(found) => found,
        }
    });
    Ok(defined(inner.clone()))
}

//! OPA's Data API, for reading. A URL's path is a list of keys, and never becomes Rego text.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use regogate_rego::value::bytes::{from_bytes, from_text};
use regogate_rego::value::json::{self, Json};
use regogate_rego::value::{defined, object};
use regogate_rego::{Call, EvalError, Observed, Policy, Value};
use regogate_rego_io::memory::Buffer;
use regogate_rego_io::scheduler::evaluate_observing;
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
    body: Arc<Document>,
}

/// The body is the input, and the response is the document.
pub async fn v0(State(api): State<Arc<Api>>, request: Request) -> Result<Response, ApiError> {
    let keys = keys_of(request.uri())?;
    answer_bare(&api, "v0/data", &keys, request).await
}

/// `POST /`, which is `/v0/data` for the document that the configuration names.
pub async fn default_decision(State(api): State<Arc<Api>>, request: Request) -> Result<Response, ApiError> {
    answer_bare(&api, "index", &api.settings.default_decision, request).await
}

async fn answer_bare(
    api: &Api,
    endpoint: &'static str,
    keys: &[String],
    request: Request,
) -> Result<Response, ApiError> {
    let query = Query::read(api, request).await?;
    let queried = query.evaluate(api, endpoint, keys, query.body.value.clone()).await?;
    let Some(document) = queried.outcome? else {
        let message = format!("document missing or undefined: data.{}", queried.path.replace('/', "."));
        return Err(ApiError::new(StatusCode::NOT_FOUND, "undefined_document", message));
    };
    query.respond(document.clone(), &document).await
}

pub async fn v1(State(api): State<Arc<Api>>, request: Request) -> Result<Response, ApiError> {
    let query = Query::read(&api, request).await?;
    let input = query.v1_input()?;
    let queried = query.evaluate(&api, "v1/data", &keys_of(&query.head.uri)?, input).await?;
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

/// The keys that follow `/v1/data`.
pub fn keys_of(uri: &Uri) -> Result<Vec<String>, ApiError> {
    let segments = uri.path().split('/').skip(3).filter(|segment| !segment.is_empty());
    let keys: Vec<String> = segments.map(|key| percent_decode_str(key).decode_utf8_lossy().into()).collect();
    if keys.len() > MAX_SEGMENTS {
        return Err(ApiError::invalid(format!("the path has more than {MAX_SEGMENTS} segments")));
    }
    Ok(keys)
}

impl Query {
    async fn read(api: &Api, request: Request) -> Result<Self, ApiError> {
        let (mut head, body) = request.into_parts();
        let body = match head.extensions.remove::<Arc<Document>>() {
            Some(read_to_authorize) => read_to_authorize,
            None if head.method == Method::POST => body::read_query(&head.headers, body, &api.settings).await?.into(),
            None => body::read(&head.headers, body, api.settings.query_limits).await.map(|_| Arc::default())?,
        };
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

    async fn evaluate(
        &self,
        api: &Api,
        endpoint: &'static str,
        keys: &[String],
        input: Value,
    ) -> Result<QueryRecord, ApiError> {
        let snapshot = api.current_snapshot().await?;
        // A stand-in has no revision. Its "undefined" could be read as "no rule denies this".
        if snapshot.revision.is_empty() {
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "internal_error", "no policy is active yet"));
        }
        let at = SystemTime::now();
        let began = Instant::now();
        let (outcome, observed) = printing(input.clone(), document(api, &snapshot.policy, keys, &input)).await;
        let rules = &snapshot.plan.log_rules;
        let queried = QueryRecord {
            id: Uuid::new_v4(),
            at,
            took: began.elapsed(),
            span: api.tracer.as_ref().map(|tracer| tracer.begin(&self.head.headers)),
            path: keys.join("/"),
            peer: self.head.extensions.get::<ConnectionInfo>().and_then(|connection| connection.peer),
            observed: rules.logs_calls.then_some(observed),
            request_context: request_context(&rules.request_headers, &self.head.headers),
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

/// For the decision log: those of the `wanted` headers that the request has.
fn request_context(wanted: &[String], headers: &HeaderMap) -> Option<Value> {
    let found = wanted.iter().filter_map(|name| {
        let values: Vec<Value> = headers.get_all(name).iter().map(|value| from_bytes(value.as_bytes())).collect();
        (!values.is_empty()).then(|| (name.as_str(), Value::from(values)))
    });
    let found: Vec<_> = found.collect();
    (!found.is_empty()).then(|| object([("http", object([("headers", object(found))]))]))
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
async fn document(
    api: &Api,
    policy: &Policy,
    keys: &[String],
    input: &Value,
) -> (Result<Option<Value>, EvalError>, Observed) {
    let (named, rest) = keys.split_at(keys.iter().position(|key| key.parse::<i64>().is_ok()).unwrap_or(keys.len()));
    let (outer, observed) = evaluate_observing(&policy.document(named), input, &api.environment, Call::default()).await;
    (outer.map(|outer| inner_document(&outer?, rest)), observed)
}

fn inner_document(outer: &Value, keys: &[String]) -> Option<Value> {
    let inner =
        keys.iter().fold(outer, |value, key| match key.parse::<i64>().map(|number| &value[&Value::from(number)]) {
            Ok(Value::Undefined) | Err(_) => &value[&from_text(key)],
            Ok(found) => found,
        });
    defined(inner.clone())
}

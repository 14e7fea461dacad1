//! OPA's `http_request_duration_seconds`. Every label is a constant of this program, or a status that it gave.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use regogate_runtime::telemetry::{Histogram, Metrics};

const METHODS: [&str; 9] = ["get", "post", "put", "patch", "delete", "head", "options", "connect", "trace"];
/// Each is the start of the paths that it serves.
const HANDLERS: [&str; 5] = ["health", "v0/data", "v1/data", "v1/policies", "v1/status"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Series {
    code: u16,
    handler: &'static str,
    method: &'static str,
}

/// A histogram for each kind of request that has been seen. Clones share them.
#[derive(Clone)]
pub struct RequestDurations {
    buckets: Arc<[f64]>,
    series: Arc<Mutex<BTreeMap<Series, Histogram>>>,
}

impl RequestDurations {
    pub fn register(metrics: &mut Metrics, buckets: &[f64]) -> Self {
        let durations = Self { buckets: buckets.into(), series: Arc::default() };
        let read = durations.series.clone();
        metrics.on_scrape(move |scrape| {
            let all = read.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let labels = |Series { code, handler, method }: Series| {
                vec![("code", code.to_string()), ("handler", handler.into()), ("method", method.into())]
            };
            let series = all.iter().map(|(series, histogram)| (labels(*series), histogram));
            scrape.histograms("http_request_duration_seconds", "From an HTTP request to its answer.", series)
        });
        durations
    }

    async fn time(&self, handler: &'static str, request: Request, next: Next) -> Response {
        let began = Instant::now();
        let method = method_label(request.method());
        let response = next.run(request).await;
        let is_unrouted = response.status() == StatusCode::METHOD_NOT_ALLOWED && handler != "authz";
        let series = Series {
            code: response.status().as_u16(),
            handler: if is_unrouted { "catchall" } else { handler },
            method,
        };
        let mut all = self.series.lock().unwrap_or_else(PoisonError::into_inner);
        let histogram = all.entry(series).or_insert_with(|| Histogram::new(self.buckets.iter().copied()));
        histogram.observe(began.elapsed().as_secs_f64());
        response
    }
}

/// Times the requests of the endpoints that OPA times.
pub async fn time_handler(State(durations): State<RequestDurations>, request: Request, next: Next) -> Response {
    let path = request.uri().path().strip_prefix('/').unwrap_or_default();
    let serves =
        |handler: &&str| path.strip_prefix(*handler).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    match HANDLERS.into_iter().find(serves).or(path.is_empty().then_some("index")) {
        Some(handler) => durations.time(handler, request, next).await,
        None => next.run(request).await,
    }
}

/// As in OPA, this times all of each request that the policy is asked about, whatever it says.
pub async fn time_authorized(State(durations): State<RequestDurations>, request: Request, next: Next) -> Response {
    durations.time("authz", request, next).await
}

fn method_label(method: &Method) -> &'static str {
    METHODS.into_iter().find(|known| known.eq_ignore_ascii_case(method.as_str())).unwrap_or("unknown")
}

//! `tests/e2e/test_crypto_against_opa.py` holds single requests against OPA. Here is what lasts between them.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::join_all;
use http::StatusCode;
use regogate_rego::builtins::{Answer, BuiltinError, BuiltinResult, Context, PendingAnswer};
use regogate_rego::{Environment, EvalError, Scheduler, Value};
use serde_json::{Value as Json, json};
use tokio::sync::watch;

use super::{HttpCache, network};
use crate::jwt::tests::{call_in, value};
use crate::memory::held_by_thread;

pub struct Origin {
    pub url: String,
    /// The client's address, for each request.
    peers: Arc<Mutex<Vec<SocketAddr>>>,
    /// Requests wait while this is false.
    open: watch::Sender<bool>,
}

impl Origin {
    pub async fn start(answer: impl Fn(&Request) -> Response + Clone + Send + Sync + 'static) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let origin = Self { url, peers: Arc::default(), open: watch::Sender::new(true) };
        let peers = origin.peers.clone();
        let open = origin.open.subscribe();
        let router = Router::new().fallback(move |ConnectInfo(peer), request: Request| {
            peers.lock().unwrap().push(peer);
            let mut open = open.clone();
            let response = answer(&request);
            async move {
                _ = open.wait_for(|open| *open).await;
                response
            }
        });
        tokio::spawn(axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>()).into_future());
        origin
    }

    pub fn requests(&self) -> usize {
        self.peers.lock().unwrap().len()
    }

    fn get(&self, mut options: Json) -> Json {
        options["method"] = "GET".into();
        options["url"] = format!("{}{}", self.url, options["url"].as_str().unwrap_or("/")).into();
        options
    }
}

pub fn online(max_bytes: Option<u64>) -> Arc<Environment> {
    Arc::new(Environment { network: Some(network(Arc::new(HttpCache::new(max_bytes)))), ..Environment::default() })
}

/// Leaves the waiting to the test, so that it all happens on one thread and in a known order.
#[derive(Default)]
struct StopsToWait {
    awaited: Cell<Option<(Value, PendingAnswer)>>,
}

impl Scheduler for StopsToWait {
    fn poll(&self) -> Result<(), EvalError> {
        Ok(())
    }

    fn grant(&self, _: usize) -> Result<usize, EvalError> {
        Ok(usize::MAX)
    }

    fn wait(&self, key: &Value, answer: PendingAnswer) -> Result<Answer, EvalError> {
        self.awaited.set(Some((key.clone(), answer)));
        Err(EvalError::Deadline)
    }
}

async fn send(environment: &Arc<Environment>, request: &Json, seconds: i64) -> BuiltinResult {
    let mut observed = regogate_rego::Observed { now_ns: Some(seconds * 1_000_000_000), ..Default::default() };
    loop {
        let (key, answer) = {
            let scheduler = Rc::new(StopsToWait::default());
            let context = Context::scheduled(held_by_thread, environment.clone(), observed, scheduler.clone());
            let outcome = call_in(&context, "http.send", &[value(request)]);
            let Some(awaited) = scheduler.awaited.take() else { return outcome };
            observed = context.into_observed();
            awaited
        };
        observed.answers.insert(key, answer.await);
    }
}

fn for_a_minute() -> Json {
    json!({"force_cache": true, "force_cache_duration_seconds": 60})
}

#[tokio::test]
async fn concurrent_misses_share_one_fetch_that_outlives_its_first_caller() {
    let origin = Origin::start(|_| "keys".into_response()).await;
    let environment = online(None);
    let request = origin.get(for_a_minute());
    origin.open.send_replace(false);
    assert!(send(&environment, &request, 0).now_or_never().is_none());
    let callers = join_all((0..100).map(|_| send(&environment, &request, 0)));
    let (answers, _) = tokio::join!(biased; callers, async { origin.open.send_replace(true) });
    assert!(answers.into_iter().all(|answer| answer.unwrap()["raw_body"] == "keys".into()));
    assert!(send(&environment, &request, 59).now_or_never().is_some());
    assert_eq!(origin.requests(), 1);

    send(&environment, &request, 60).await.unwrap();
    assert_eq!(origin.requests(), 2);
    assert_eq!(origin.peers.lock().unwrap().iter().collect::<BTreeSet<_>>().len(), 1, "the connection is reused");
}

#[tokio::test]
async fn only_what_may_be_kept_is_kept() {
    let origin = Origin::start(|request| {
        let date = ("date", "Thu, 01 Jan 1970 00:00:00 GMT");
        match request.uri().path() {
            "/max-age" => [date, ("cache-control", "public, max-age=60")].into_response(),
            "/expires" => [("expires", "Thu, 01 Jan 1970 00:01:00 GMT")].into_response(),
            "/no-store" => [date, ("cache-control", "max-age=60, No-Store")].into_response(),
            "/error" => (StatusCode::BAD_GATEWAY, [date, ("cache-control", "max-age=60")]).into_response(),
            _ => ().into_response(),
        }
    });
    let origin = origin.await;
    let environment = online(None);
    let cases = [
        ("/max-age", true, 2),
        ("/expires", true, 2),
        ("/no-store", true, 3),
        ("/error", true, 3),
        ("/", true, 3),
        ("/max-age", false, 3),
    ];
    for (path, cache, fetches) in cases {
        let before = origin.requests();
        for seconds in [0, 59, 60] {
            send(&environment, &origin.get(json!({"url": path, "cache": cache})), seconds).await.unwrap();
        }
        assert_eq!(origin.requests() - before, fetches, "{path}");
    }
}

#[tokio::test]
async fn a_stale_response_is_revalidated() {
    let origin = Origin::start(|request| match request.headers().get("if-none-match") {
        Some(_) => (StatusCode::NOT_MODIFIED, [("x-round", "2")]).into_response(),
        None => ([("etag", "\"a\""), ("x-round", "1")], "keys").into_response(),
    });
    let origin = origin.await;
    let environment = online(None);
    for (seconds, round, requests) in [(0, "1", 1), (60, "2", 2), (119, "2", 2)] {
        let response = send(&environment, &origin.get(for_a_minute()), seconds).await.unwrap();
        assert_eq!([&response["raw_body"], &response["headers"]["x-round"][0]], [&"keys".into(), &round.into()]);
        assert_eq!((&response["status"], origin.requests()), (&"200 OK".into(), requests));
    }
}

#[tokio::test]
async fn headers_keep_callers_apart_unless_they_are_ignored_and_the_answer_is_kept() {
    let origin = Origin::start(|request| {
        let status = if request.uri().path() == "/denied" { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
        (status, request.headers()["x-user"].as_bytes().to_vec()).into_response()
    });
    let origin = origin.await;
    let environment = online(None);
    for (path, ignored, second) in [("/", "x-other", "b"), ("/", "x-user", "a"), ("/denied", "x-user", "b")] {
        let requests = ["a", "b"].map(|user| {
            let mut request = for_a_minute();
            request["url"] = path.into();
            request["headers"] = json!({"x-user": user});
            request["cache_ignored_headers"] = json!([ignored]);
            origin.get(request)
        });
        let answers = join_all(requests.iter().map(|request| send(&environment, request, 0))).await;
        assert_eq!(answers[1].as_ref().unwrap()["raw_body"], second.into(), "{path} {ignored}");
    }
}

#[tokio::test]
async fn the_cache_keeps_to_its_size() {
    let origin = Origin::start(|_| "x".repeat(10_000).into_response()).await;
    let environment = online(Some(100_000));
    let requests: Vec<_> = (0..50)
        .map(|number| {
            origin.get(json!({"url": format!("/{number}"), "force_cache": true, "force_cache_duration_seconds": 9}))
        })
        .collect();
    for request in &requests {
        send(&environment, request, 0).await.unwrap();
    }
    let kept = requests.iter().filter(|request| send(&environment, request, 0).now_or_never().is_some()).count();
    assert!((1..10).contains(&kept), "{kept} kept");
}

#[tokio::test]
async fn a_timeout_is_retried_and_reported_without_credentials() {
    let origin = Origin::start(|_| ().into_response()).await;
    origin.open.send_replace(false);
    let url = format!("{}/keys?token=hidden", origin.url.replace("//", "//user:hidden@"));
    let mut request =
        json!({"method": "GET", "url": url, "timeout": "300ms", "max_retry_attempts": 1, "raise_error": false});
    let message = format!("GET {}/keys: request timed out", origin.url);
    let failed = json!({"status_code": 0, "error": {"code": "eval_http_send_network_error", "message": message}});
    assert_eq!(send(&online(None), &request, 0).await.unwrap(), value(&failed));
    assert_eq!(origin.requests(), 2);
    request["raise_error"] = true.into();
    assert!(matches!(send(&online(None), &request, 0).await, Err(BuiltinError::Undefined(_))));
}

#[tokio::test]
async fn what_opa_would_answer_otherwise_halts() {
    let origin = Origin::start(|_| vec![0; (16 << 20) + 1].into_response()).await;
    for path in ["/large", "/users/%2e%2E/admin", "/a%2Fb c"] {
        let outcome = send(&online(None), &origin.get(json!({"url": path, "raise_error": false})), 0).await;
        assert!(
            matches!(outcome, Err(BuiltinError::Halt(error)) if matches!(*error, EvalError::Unsupported(_))),
            "{path}"
        );
    }
    assert_eq!(origin.requests(), 1);
}

#[test]
fn an_offline_evaluation_reaches_nothing() {
    for name in ["http.send", "net.lookup_ip_addr"] {
        let outcome = call_in(&Context::new(held_by_thread, Arc::default(), None), name, &[Value::from("localhost")]);
        assert!(matches!(outcome, Err(BuiltinError::Halt(error)) if *error == EvalError::Offline(name)));
    }
}

#[test]
fn the_runtime_hides_credentials_and_keys() {
    let given = json!({"env": {"A": "b"}, "config": {"services": [{"url": "u", "credentials": 1}], "keys": {"k": {"key": 1, "private_key": 2}}}});
    let context =
        Context::new(held_by_thread, Arc::new(Environment { runtime: value(&given), ..Environment::default() }), None);
    let shown = json!({"env": {"A": "b"}, "config": {"services": [{"url": "u"}], "keys": {"k": {}}}});
    assert_eq!(call_in(&context, "opa.runtime", &[]).unwrap(), value(&shown));
}

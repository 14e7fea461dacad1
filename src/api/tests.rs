use axum::body::Body;
use regogate_runtime::config::ConfigSource;
use regogate_runtime::lifecycle::Readiness;
use regogate_runtime::policy::{LivePolicy, PolicyPaths, PolicySources};
use regogate_runtime::telemetry::Metrics;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::*;
use crate::authz::CheckPlanner;

/// The statuses of health, metrics, status, two queries and an explanation.
async fn statuses(allow_remote_queries: bool, local: bool) -> Vec<u16> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("policy.rego"), "package envoy.authz\nallow := true\n").unwrap();
    let origin = ConfigSource {
        set: vec![format!("server.allow_remote_queries={allow_remote_queries}")],
        ..ConfigSource::default()
    };
    let config = origin.load().unwrap();
    let mut metrics = Metrics::default();
    let paths = PolicyPaths { paths: vec![folder.path().display().to_string()], ..PolicyPaths::default() };
    let api = Arc::new(Api {
        settings: config.server,
        labels: config.labels.clone(),
        plugins: config.plugins(),
        readiness: Readiness::default(),
        policy: LivePolicy::start(
            PolicySources { paths, ..PolicySources::default() },
            CheckPlanner::new(origin, config).unwrap(),
        )
        .unwrap(),
        environment: Arc::default(),
        queries: QueryCounters::register(&mut metrics),
        metrics,
        log: None,
        tracer: None,
        prompt_delivery: CancellationToken::new(),
    });
    // Istio forwards the mesh's traffic from this address.
    let connection = ConnectionInfo { local, peer: "127.0.0.6:1".parse().ok() };
    let mut statuses = Vec::new();
    for call in ["GET /health", "GET /metrics", "GET /v1/status", "GET /v1/data", "POST /v0/data", "POST /v1/explain"] {
        let (method, path) = call.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path).extension(connection).body(Body::empty()).unwrap();
        statuses.push(api.router().oneshot(request).await.unwrap().status().as_u16());
    }
    statuses
}

#[tokio::test]
async fn only_health_and_metrics_are_served_to_the_network_unless_a_setting_opens_more() {
    assert_eq!(statuses(false, true).await, [200; 6]);
    assert_eq!(statuses(false, false).await, [200, 200, 403, 403, 403, 403]);
    assert_eq!(statuses(true, false).await, [200, 200, 200, 200, 200, 403]);
}

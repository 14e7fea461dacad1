use axum::body::Body;
use axum::extract::Request;
use regogate_runtime::config::ConfigSource;
use regogate_runtime::lifecycle::Readiness;
use regogate_runtime::policy::{LivePolicy, PolicyPaths, PolicySources};
use regogate_runtime::telemetry::Metrics;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::*;
use crate::authz::CheckPlanner;

async fn statuses(setting: &str, flags: AccessFlags, local: bool, calls: &[&str]) -> Vec<u16> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("policy.rego"), "package envoy.authz\nallow := true\n").unwrap();
    std::fs::write(folder.path().join("authz.rego"), "package system.authz\nallow := true\n").unwrap();
    let origin = ConfigSource { set: vec![format!("server.{setting}")], ..ConfigSource::default() };
    let config = origin.load().unwrap();
    let mut metrics = Metrics::default();
    let paths = PolicyPaths { paths: vec![folder.path().display().to_string()], ..PolicyPaths::default() };
    let api = Arc::new(Api {
        access: Access::new(flags, &config.server).unwrap(),
        durations: RequestDurations::register(&mut metrics, &config.server.duration_buckets),
        awaits_discovery: false,
        settings: config.server.clone(),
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
        metrics: vec![metrics.into()],
        log: None,
        tracer: None,
        prompt_delivery: CancellationToken::new(),
    });
    // Istio forwards the mesh's traffic from this address.
    let connection = ConnectionInfo { local, peer: "127.0.0.6:1".parse().ok() };
    let mut statuses = Vec::new();
    for call in calls {
        let (method, path) = call.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path).extension(connection).body(Body::empty()).unwrap();
        statuses.push(api.router().oneshot(request).await.unwrap().status().as_u16());
    }
    statuses
}

#[tokio::test]
async fn only_health_and_metrics_are_served_to_the_network_unless_a_setting_opens_more() {
    let calls = ["GET /health", "GET /metrics", "GET /v1/status", "GET /v1/data", "POST /v0/data", "POST /v1/explain"];
    let statuses = async |setting, local| statuses(setting, AccessFlags::default(), local, &calls).await;
    assert_eq!(statuses("allow_remote_queries=false", true).await, [200; 6]);
    assert_eq!(statuses("allow_remote_queries=false", false).await, [200, 200, 403, 403, 403, 403]);
    assert_eq!(statuses("allow_remote_queries=true", false).await, [200, 200, 200, 200, 200, 403]);
}

#[tokio::test]
async fn a_write_from_the_network_needs_a_policy_that_knows_the_caller_or_its_own_setting() {
    // The policy here has no thread for writes, so one that is let through is a 503.
    let calls = ["GET /v1/policies", "POST /", "DELETE /v1/data/a", "DELETE /v1/policies/a"];
    let basic = AccessFlags { authorization: access::Authorization::Basic, ..AccessFlags::default() };
    let by_policy = AccessFlags { authentication: Authentication::Token, ..basic };
    for (setting, flags, expected) in [
        ("allow_remote_queries=true", AccessFlags::default(), [200, 404, 405, 405]),
        ("allow_writes=true", AccessFlags::default(), [403; 4]),
        ("allow_writes=true,server.allow_remote_queries=true", AccessFlags::default(), [200, 404, 403, 403]),
        ("allow_remote_writes=true", AccessFlags::default(), [200, 404, 503, 503]),
        ("allow_remote_queries=false", basic, [403, 403, 405, 405]),
        ("allow_remote_queries=false", by_policy, [200, 404, 503, 503]),
        ("allow_writes=false", by_policy, [200, 404, 405, 405]),
    ] {
        assert_eq!(statuses(setting, flags, false, &calls).await, expected, "{setting} {flags:?}");
    }
}

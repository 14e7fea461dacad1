//! No request is known to cause a panic, so one is planted in what receives the policy's `print`.

use std::sync::Arc;

use envoy_types::pb::envoy::service::auth::v3::check_response::HttpResponse;
use regogate::internals::{CheckCounters, CheckHandler, CheckPlanner, GrpcServices, is_allowed};
use regogate_rego::{Environment, Place};
use regogate_runtime::config::ConfigSource;
use regogate_runtime::lifecycle::Lifecycle;
use regogate_runtime::net::Listener;
use regogate_runtime::policy::{LivePolicy, PolicyPaths, PolicySources};
use regogate_runtime::telemetry::Metrics;

use crate::harness;
use crate::raw::{RawClient, framed, question};

#[test]
fn a_panic_denies_its_request_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    // The long loop takes its evaluation off the serving thread.
    let rules = "allow if {
        every n in numbers.range(0, to_number(input.parsed_path[1])) { n >= 0 }
        print(input.parsed_path[0])
    }";
    harness::write(&folder.path().join("policy.rego"), &format!("package envoy.authz\n{rules}"));
    harness::run(async || {
        let origin = ConfigSource { set: vec!["limits.evaluation_seconds=60".into()], ..ConfigSource::default() };
        let config = origin.load().unwrap();
        let paths = PolicyPaths { paths: vec![folder.path().display().to_string()], ..PolicyPaths::default() };
        let planner = CheckPlanner::new(origin, config.clone()).unwrap();
        let policy = LivePolicy::start(PolicySources { paths, ..PolicySources::default() }, planner).unwrap();
        let printer = |_: &Place, line: &str| assert_ne!(line, "panic");
        let mut environment = Environment { printer: Some(Arc::new(printer)), ..Environment::default() };
        environment.limits.time = config.limits.evaluation_time.unwrap();
        let counts = CheckCounters::register(&mut Metrics::default(), &[1.0]);
        let handler = CheckHandler::new(policy, environment.into(), counts, Vec::new());
        let services = GrpcServices::new(handler, None, &config).await.unwrap();
        let listener = Listener::bind(&"127.0.0.1:0".parse().unwrap()).await.unwrap();
        let address = listener.address().clone();
        let lifecycle = Lifecycle::default();
        tokio::spawn(services.serve(listener, None, lifecycle.drain.clone()));

        let mut client = RawClient::connect(&address).await;
        let mut check = async |path: String| client.check(framed(&question(&path, &[], b"").encode())).await;
        for length in [1, 50_000, 1] {
            let Some(HttpResponse::DeniedResponse(denied)) = check(format!("/panic/{length}")).await.http_response
            else {
                panic!("it was not denied")
            };
            assert_eq!((denied.status.unwrap().code, denied.body.as_str()), (403, ""));
            assert!(is_allowed(&check(format!("/calm/{length}")).await));
        }
    });
}

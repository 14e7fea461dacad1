//! Allocations stand in for CPU time, which no test can measure steadily. Lower a bound when a change allows it.

use std::path::Path;

use regogate::internals::{InputBuilder, InputOptions, is_allowed};
use regogate_rego::Reads;
use regogate_rego_io::memory::allocations_by_thread;
use regogate_runtime::audit::{EventWriter, SecretDetector};
use regogate_runtime::lifecycle::on_large_stack;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;

use crate::harness;
use crate::raw::{RawClient, framed, question};

/// A Check that is held up sends the next 128 to another thread. Those must stay a minority.
const CHECKS: usize = 801;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// On the one serving thread, from the socket and back. It is the median.
fn per_check(rules: &str, settings: Value, request: Vec<u8>) -> u64 {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.yaml");
    let policy = folder.path().join("policy.rego");
    harness::write(&config, &harness::config_with(&Value::Null, settings));
    harness::write(&policy, &format!("package istio.authz\nimport input.attributes.request.http\n{rules}"));
    let serve = async |config: &Path| {
        let (app, _) = harness::start(config, &[&policy]).await.unwrap();
        let (answered, mut answers) = mpsc::channel(1);
        let (counted, mut counts) = mpsc::channel(1);
        let address = app.grpc_address.clone();
        let caller = std::thread::spawn(move || {
            runtime().block_on(async {
                let mut client = RawClient::connect(&address).await;
                for _ in 0..=CHECKS {
                    assert!(is_allowed(&client.check(framed(&request)).await));
                    answered.send(()).await.unwrap();
                    counts.recv().await.unwrap()
                }
            })
        });
        let mut totals = Vec::with_capacity(CHECKS + 1);
        while answers.recv().await.is_some() {
            totals.push(allocations_by_thread());
            counted.send(()).await.unwrap();
        }
        caller.join().unwrap();
        totals
    };
    let totals = on_large_stack(|| runtime().block_on(serve(&config))).unwrap();
    let mut each: Vec<u64> = totals.windows(2).map(|pair| pair[1] - pair[0]).collect();
    each.sort();
    each[CHECKS / 2]
}

const BY_ROLE: &str = r#"default allow := false
roles := {"Bearer alice-token": {"GET"}}
allow if { input.parsed_path[0] == "orders"; http.method in roles[http.headers.authorization] }"#;

#[test]
fn a_check_allocates_little_and_nothing_for_what_is_not_read() {
    let plain = question("/orders/1?page=2", &[], b"").encode();
    let body = json!(vec![json!({"a": [1]}); 200]).to_string();
    let heavy = question("/orders/1?a&b&c", &[("content-type", "application/json"), ("a", "1")], body.as_bytes());
    let constant = per_check("allow := true", json!({}), plain.clone());
    let by_role = per_check(BY_ROLE, json!({}), plain.clone());
    let unread = per_check(BY_ROLE, json!({}), heavy.encode());
    let logged = per_check(BY_ROLE, json!({"decision_logs": {"console": true}}), plain);
    println!("allocations per Check: {constant} constant, {by_role} by role, {unread} with a body, {logged} logged");
    assert!(constant <= 20 && by_role <= 50, "{constant}, {by_role}");
    assert!(unread <= by_role + 1 && logged <= by_role + 2, "{by_role}, {unread}, {logged}");
}

#[test]
fn an_event_is_written_without_building_the_input() {
    let builder = InputBuilder::new(&Reads::All, InputOptions::default());
    let secrets = SecretDetector::new(&Default::default());
    let secrets = secrets.unwrap();
    let request = question("/orders/1?page=2", &[], b"").encode();
    let mut event = Vec::new();
    let [_, again] = [(); 2].map(|()| {
        let before = allocations_by_thread();
        event.clear();
        builder.write_whole(&request, &mut EventWriter::open(&mut event, Some(&secrets)));
        allocations_by_thread() - before
    });
    println!("allocations for an event's input: {again}");
    assert!(again <= 25, "{again}");
}

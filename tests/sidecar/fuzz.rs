//! Damaged CheckRequests, through the whole sidecar. `REGOGATE_FUZZ_ROUNDS` makes the run longer.

use fastrand::Rng;
use regogate::App;
use regogate::internals::is_allowed;
use regogate_runtime::net;
use serde_json::json;

use crate::harness;
use crate::raw::{RawClient, framed, question};

/// It reads all of the input, and hands the caller's text to each part of the response.
const POLICY: &str = r#"package istio.authz
import input.attributes.request.http
echo := object.get(input.parsed_query, ["q", 0], "none")
default permitted := false
permitted if http.headers.authorization == "Bearer alice-token"
allow := {
    "allowed": permitted,
    "headers": {"x-echo": echo},
    "body": echo,
    "query_parameters_to_set": input.parsed_query,
    "dynamic_metadata": {"input": input},
}"#;
const MASK: &str = r#"package system.log
mask contains "/result/dynamic_metadata" if input.input.parsed_path[0] == "a""#;

const PATHS: &[&str] = &["/a/b?q=1&token=%41", "/%C3%BC;x?q=a+b&next=%2F%3Fsig%3D1#f", "//a/.b?q=eyJhbGci.a.b"];
const BODIES: &[(&str, &str)] = &[
    ("application/json", r#"{"a": [1, 2.5e3, null, {"b": "\u00fc"}], "c": 123456789012345678901234567890}"#),
    ("application/x-www-form-urlencoded", "a=1&a=%C3&b"),
    ("multipart/form-data; boundary=\"x\"", "--x\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n--x--\r\n"),
    ("application/grpc", "\0\0\0\0\x02\x08\x01"),
];
const PIECES: &[&str] =
    &["%", "%0A", "%FF", "..", "\"", "\\", ";", "=", "&", "[[[[", "1e999", "--x", "\r\n", "ü", "\0"];

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.usize(..3) {
        let at = rng.usize(..=bytes.len());
        let end = rng.usize(at..=bytes.len().min(at + 8));
        let replacement = match rng.u8(..4) {
            0 => (at..end).map(|_| rng.u8(..)).collect(),
            1 => bytes[at..end].repeat(rng.usize(..300)),
            _ => rng.choice(PIECES).unwrap().as_bytes().to_vec(),
        };
        bytes.splice(at..end, replacement);
    }
}

fn damaged_text(text: &str, rng: &mut Rng) -> String {
    let mut bytes = text.into();
    damage(&mut bytes, rng);
    String::from_utf8_lossy(&bytes).into()
}

/// Damage goes into the HTTP request, the protobuf around it, or the gRPC frame around that.
fn call_body(rng: &mut Rng) -> Vec<u8> {
    let (kind, body) = *rng.choice(BODIES).unwrap();
    let path = damaged_text(rng.choice(PATHS).unwrap(), rng);
    let kind = damaged_text(kind, rng);
    let mut body = body.into();
    damage(&mut body, rng);
    let mut question = question(&path, &[("content-type", &kind)], &body);
    if rng.bool() {
        question.headers.retain(|(name, _)| name != "authorization");
    }
    let mut message = question.encode();
    if rng.u8(..4) == 0 {
        damage(&mut message, rng);
    }
    let mut frame = framed(&message);
    if rng.u8(..16) == 0 {
        frame[rng.usize(..5)] = rng.u8(..);
    }
    frame
}

/// The sum of the series that start so.
async fn metric(app: &App, start: &str) -> u64 {
    let (_, page) = net::exchange(&app.http_addresses[0], http::Request::get("/metrics"), "".into()).await.unwrap();
    let series: Vec<_> = page.lines().filter(|line| line.starts_with(start)).collect();
    assert!(!series.is_empty(), "{start}");
    series.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn no_request_makes_an_error_a_panic_or_a_wrong_allow() {
    let rounds = std::env::var("REGOGATE_FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    harness::run(async || {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("config.yaml");
        let policy = folder.path().join("policy");
        let settings = json!({"decision_logs": {"console": true}, "limits": {"evaluation_seconds": 30}});
        harness::write(&config, &harness::config_with(&json!({}), settings));
        harness::write(&policy.join("policy.rego"), POLICY);
        harness::write(&policy.join("mask.rego"), MASK);
        let (app, _) = harness::start(&config, &[&policy]).await.unwrap();
        let mut client = RawClient::connect(&app.grpc_address).await;

        let mut allowed = 0;
        for seed in 0..rounds {
            let body = call_body(&mut Rng::with_seed(seed));
            let has_token = body.windows(11).any(|bytes| bytes == b"alice-token");
            if is_allowed(&client.check(body).await) {
                assert!(has_token, "seed {seed}");
                allowed += 1;
            }
        }
        assert!((rounds / 20..rounds / 2).contains(&allowed), "{allowed} were allowed");
        assert!(metric(&app, "error_counter{reason=\"request_parse_error\"}").await > rounds / 20);
        for panics in ["error_counter{reason=\"internal_error\"}", "error_counter{reason=\"eval_internal_error\"}"] {
            assert_eq!(metric(&app, panics).await, 0);
        }
        harness::until(async || metric(&app, "regogate_decision_logs_").await == rounds).await;
        // An event that is not JSON, or whose writing panics, counts here.
        assert_eq!(metric(&app, "regogate_decision_logs_dropped_total{reason=\"rule_error\"}").await, 0);
    });
}

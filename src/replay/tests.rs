use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use regogate_rego_io::memory;
use regogate_runtime::policy::Files;
use serde_json::{Value as Json, json};

use super::*;

const ONLY_GET: &str = r#"allow := http.method == "GET""#;

fn event(method: &str, path: &str, more: Json) -> Json {
    let http = json!({"method": method, "path": path, "headers": {"x-team": "a}\"{\\"}});
    let mut event = json!({
        "decision_id": "id", "path": "p/allow", "timestamp": "2020-01-02T03:04:05.5Z", "result": true,
        "input": {"attributes": {"request": {"http": http}}},
    });
    json_patch::merge(&mut event, &more);
    event
}

fn replayer(rules: &str, options: ReplayOptions) -> Replay {
    let rego = format!("package p\nimport input.attributes.request.http\n{rules}");
    let policy = Files::from_memory([("p.rego".into(), rego.into())]).unwrap();
    let policy = policy.compile(&Replay::compile_options()).unwrap();
    // A loaded machine must not turn a decision into a time-out.
    let limits = regogate_rego::EvalLimits { time: std::time::Duration::from_secs(60), ..Default::default() };
    Replay::new(policy, Environment { limits, ..Environment::default() }, options).unwrap()
}

fn replay(rules: &str, log: &[u8]) -> Json {
    let mut replay = replayer(rules, ReplayOptions::default());
    // A small buffer splits every token somewhere.
    replay.read("log", BufReader::with_capacity(7, log)).unwrap();
    replay.report.to_json()
}

/// `same`, the direction, or the reason.
fn verdict(rules: &str, more: Json) -> String {
    let report = replay(rules, event("GET", "/", more).to_string().as_bytes());
    assert_eq!(report["events"], 1);
    report["changes"][0]["direction"].as_str().or(report["reasons"][0]["reason"].as_str()).unwrap_or("same").into()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(text.as_bytes()).unwrap();
    packed.finish().unwrap()
}

#[test]
fn every_layout_of_a_log_gives_the_same_report() {
    let framing = json!({"msg": "Decision Log", "type": "openpolicyagent.org/decision_logs"});
    let [get, post] = ["GET", "POST"].map(|method| event(method, "/a", framing.clone()));
    let [sent_get, sent_post] = ["GET", "POST"].map(|method| event(method, "/a", json!({})));
    let debug = json!({"msg": "Returning policy decision.", "decision_id": "id", "input": {}});
    for log in [
        format!("{get}\n{post}").into_bytes(),
        format!("\u{feff}{get}\r\n\r\n{post}\r\n").into(),
        format!(
            "panic: \"a {{b\n{debug}\nfunc() {{\n[pod/a/b] 2020-01-02T03:04:05Z {get}\n}} {{}}\nZ stdout F {post}\n"
        )
        .into(),
        format!("{get:#}\n{debug:#}\n{post:#}\n").replace('\n', "\r\n").into(),
        format!("{:#}", json!([sent_get, sent_post])).into(),
        gzip(&json!([sent_get, sent_post]).to_string()),
        [gzip(&json!([sent_get]).to_string()), gzip(&json!([sent_post]).to_string())].concat(),
    ] {
        let report = replay(ONLY_GET, &log);
        let counts = ["same", "changed", "not_replayable"].map(|name| report[name].as_u64().unwrap());
        assert_eq!(counts, [1, 1, 0], "{}", String::from_utf8_lossy(&log));
    }
}

#[test]
fn an_event_that_is_cut_short_is_counted_and_costs_no_other() {
    let line = event("POST", "/a", json!({})).to_string();
    for length in 20..line.len() {
        let report = replay(ONLY_GET, format!("{}\n{line}\n", &line[..length]).as_bytes());
        assert_eq!(
            (&report["not_replayable"], &report["changes"][0]["examples"][0]["place"]),
            (&json!(1), &json!("log:2"))
        );
    }
    let packed = gzip(&line);
    assert!(replayer(ONLY_GET, ReplayOptions::default()).read("log", &packed[..packed.len() - 1]).is_err());
}

#[test]
fn the_clock_is_the_events() {
    let rules = r#"allow := time.now_ns() == time.parse_rfc3339_ns("2020-01-02T03:04:05.5Z")"#;
    assert_eq!(verdict(rules, json!({})), "same");
    assert_eq!(verdict(rules, json!({"timestamp": "2020-01-02T04:04:05.5+01:00"})), "same");
    assert_eq!(verdict(rules, json!({"timestamp": "2020-01-02T03:04:06Z"})), "allow_to_deny");
    assert_eq!(verdict(rules, json!({"timestamp": null})), "the event has no timestamp");
}

#[test]
fn a_redacted_place_matters_only_if_the_policy_can_read_it() {
    let header = |name: &str| format!("/input/attributes/request/http/headers/{name}");
    for (rules, pointer, is_replayable) in [
        (ONLY_GET, header("authorization"), true),
        (r#"allow if http.headers["x-team"]"#, header("authorization"), true),
        ("allow if not http.headers.authorization", header("authorization"), false),
        ("allow if count(http.headers) == 1", header("authorization"), false),
        ("allow if not f(http)\nf(r) if r.headers.cookie", header("cookie"), false),
        ("allow if not input.parsed_body.a.b", "/input/parsed_body".into(), false),
        (r#"allow if not input.parsed_query["a/b"]"#, "/input/parsed_query/a~1b".into(), false),
        (r#"allow if not input.parsed_query["a b"]"#, "/input/parsed_query/a%20b".into(), false),
        ("allow if not input.parsed_path[1]", "/input/parsed_path/1".into(), false),
        (ONLY_GET, "/input".into(), false),
    ] {
        let reason = format!("the policy reads {pointer}, which the log leaves out or masks");
        for list in ["erased", "masked"] {
            assert_eq!(
                verdict(rules, json!({list: [pointer]})),
                if is_replayable { "same" } else { &reason },
                "{rules}"
            );
        }
    }
}

#[test]
fn a_redacted_part_of_a_result_is_not_compared() {
    let rules =
        |user| format!(r#"allow := {{"allowed": true, "headers": [{{"authorization": "t", "x-user": "{user}"}}]}}"#);
    let more = json!({
        "result": {"allowed": true, "headers": [{"x-user": "a"}]},
        "erased": ["/result/headers/0/authorization"],
    });
    assert_eq!(verdict(&rules("a"), more.clone()), "same");
    assert_eq!(verdict(&rules("b"), more), "other_response");
    assert!(verdict(ONLY_GET, json!({"result": null, "erased": ["/result"]})).contains("masks the result"));
}

#[test]
fn only_the_policys_own_failures_count_as_denials() {
    let failed = |error| verdict(ONLY_GET, json!({"result": null, "error": error}));
    assert_eq!(failed(json!({"code": "eval_conflict_error"})), "deny_to_allow");
    assert_eq!(failed(json!({"message": "undefined decision"})), "deny_to_allow");
    assert_eq!(failed(json!({"message": "failed to get response status: illegal value"})), "deny_to_allow");
    for code in ["request_parse_error", "eval_cancel_error", "check_cancelled"] {
        assert!(failed(json!({"code": code})).starts_with("the request got no decision"));
    }
}

#[test]
fn no_call_leaves_the_machine() {
    let rules = r#"allow if not http_call
        http_call if net.lookup_ip_addr("localhost")"#;
    assert_eq!(verdict(rules, json!({})), "the policy calls net.lookup_ip_addr, which needs --allow-network");
}

#[test]
fn an_answer_of_the_data_api_is_compared_whole() {
    let more = json!({"requested_by": "127.0.0.1:1", "path": null, "query": "data.p.roles", "result": ["a", "b"]});
    assert_eq!(verdict(r#"roles := {"b", "a"}"#, more.clone()), "same");
    assert_eq!(verdict(r#"roles := {"a"}"#, more), "other_response");
}

#[test]
fn the_report_groups_requests_and_shows_no_query_or_control_character() {
    let paths = ["/b\u{1b}[2J", "/a?token=HUSH", "/a", "/c"];
    let log = paths.map(|path| event("POST", path, json!({})).to_string()).join("\n");
    let mut replay = replayer(ONLY_GET, ReplayOptions::default());
    replay.read("log", log.as_bytes()).unwrap();
    let expected = r"allow -> deny: 4
       2  POST /a
            log:2  2020-01-02T03:04:05.5Z  id  allow -> deny 403
            log:3  2020-01-02T03:04:05.5Z  id  allow -> deny 403
       1  POST /b\u{1b}[2J
            log:1  2020-01-02T03:04:05.5Z  id  allow -> deny 403
       1  in 1 smaller groups, which --groups shows

4 events: 0 same, 4 changed, 0 not replayable
";
    assert_eq!(replay.report.to_text(2).unwrap(), expected);
}

#[test]
fn memory_stops_growing_however_many_paths_change() {
    let mut replay = replayer(ONLY_GET, ReplayOptions::default());
    let line = event("POST", "/N", json!({})).to_string();
    let mut held_after = |paths: std::ops::Range<u32>| {
        paths.for_each(|n| replay.read("log", line.replace("/N", &format!("/{n}")).as_bytes()).unwrap());
        memory::held_by_thread()
    };
    let full = held_after(0..10_100);
    assert!(held_after(10_100..12_000) - full < 10_000);
    assert_eq!(replay.report.changed, 12_000);
}

#[test]
fn a_body_that_envoy_did_not_send_denies_as_it_would_in_the_sidecar() {
    let rules = "allow if not too_much\ntoo_much if input.parsed_body.amount > 1000";
    let posted = |body: Json, parsed: Json| {
        let headers = json!({"content-type": "application/json", "content-length": "2"});
        let http = json!({"method": "POST", "headers": headers, "body": body});
        json!({"input": {"attributes": {"request": {"http": http}}, "parsed_body": parsed}})
    };
    assert_eq!(verdict(rules, posted(json!("[]"), json!([]))), "same");
    assert_eq!(verdict(rules, posted(Json::Null, Json::Null)), "allow_to_deny");
    assert_eq!(verdict("allow := true", posted(Json::Null, Json::Null)), "same");
    let denied = json!({"result": null, "error": {"code": "body_not_sent"}});
    assert!(verdict(rules, denied).contains("had not sent its body"));
}

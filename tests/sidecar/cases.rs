//! `check.jsonl`: policy files and a CheckRequest, and what Envoy must be told. The answers were recorded from
//! opa-envoy-plugin 1.9.0; a case with `why` is one where regogate differs on purpose. A case that must not
//! start has `refusal`, which is a part of the error.

use serde_json::{Value, json};

use crate::harness::{self, is_allowed};

#[test]
fn envoy_is_told_what_was_recorded() {
    harness::run(async || {
        let mut failures = Vec::new();
        for line in include_str!("check.jsonl").lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            let mut got = run(&case).await;
            if case["any_body"] == true {
                got.as_object_mut().unwrap().remove("body");
            }
            if got != case["want"] {
                failures.push(format!("{}\n  want {}\n  got  {got}", case["note"], case["want"]));
            }
        }
        assert_eq!(failures.len(), 0, "{}", failures.join("\n"));
    });
}

async fn run(case: &Value) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.yaml");
    let policy = folder.path().join("policy");
    harness::write(&config, &harness::config(&case["plugin"]));
    for (name, text) in case["files"].as_object().unwrap() {
        harness::write(&policy.join(name), text.as_str().unwrap());
    }
    let (app, mut client) = match harness::start(&config, &[&policy]).await {
        Ok(started) => started,
        Err(error) => {
            let error = format!("{error:#}");
            let is_expected = case["refusal"].as_str().is_some_and(|cause| error.contains(cause));
            return if is_expected { json!({"starts": false}) } else { json!({"unexpected_error": error}) };
        }
    };
    let response = client.check(&case["request"]).await;
    app.run_until(async {}).await.unwrap();
    outcome(response)
}

fn outcome(mut response: Value) -> Value {
    assert!(response["dynamicMetadata"].as_object_mut().unwrap().remove("decision_id").is_some());
    let pairs = |list: &Value| {
        let pair = |item: &Value| {
            let item = item.get("header").unwrap_or(item);
            ["key", "value"].map(|name| item[name].as_str().unwrap_or_default().to_owned())
        };
        let mut pairs: Vec<_> = list.as_array().into_iter().flatten().map(pair).collect();
        pairs.sort_by(|[left, _], [right, _]| left.cmp(right));
        pairs
    };
    let ok = &response["okResponse"];
    let denied = &response["deniedResponse"];
    let mut outcome = if is_allowed(&response) {
        json!({
            "allowed": true,
            "headers": pairs(&ok["headers"]),
            "headers_to_remove": ok["headersToRemove"],
            "response_headers_to_add": pairs(&ok["responseHeadersToAdd"]),
            "query_parameters_to_set": pairs(&ok["queryParametersToSet"]),
            "query_parameters_to_remove": ok["queryParametersToRemove"],
        })
    } else {
        json!({
            "allowed": false,
            "http_status": denied["status"]["code"].as_u64().unwrap_or(403),
            "headers": pairs(&denied["headers"]),
            "body": denied["body"],
        })
    };
    outcome["metadata"] = response["dynamicMetadata"].clone();
    outcome.as_object_mut().unwrap().retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    outcome
}

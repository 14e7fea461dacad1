use std::sync::Arc;
use std::time::{Duration, SystemTime};

use regogate_rego::value::json;
use regogate_rego::{CompileOptions, Policy, Source, Value};
use regogate_rego_io::HOST;
use serde_json::{Value as Json, json};

use super::secrets::hide;
use super::{EventFields, EventFormatter, EventWriter, LogRules, LoggedDecision, SecretDetector, print};
use crate::config::{Config, ConfigSource};

fn config(set: &str) -> Config {
    ConfigSource { set: vec![set.into()], ..ConfigSource::default() }.load().unwrap()
}

fn secrets(set: &str) -> SecretDetector {
    SecretDetector::new(&config(set).redaction).unwrap()
}

fn value(document: &Json) -> Value {
    json::parse(document.to_string().as_bytes()).unwrap()
}

struct Made {
    input: Value,
    result: Value,
    rules: LogRules,
}

impl LoggedDecision for Made {
    fn fields(&self) -> EventFields<'_> {
        EventFields {
            id: uuid::Uuid::nil(),
            at: SystemTime::UNIX_EPOCH,
            took: Duration::ZERO,
            evaluated_in: Duration::ZERO,
            span: None,
            asked: ("path", "a/b"),
            requested_by: None,
            result: Some(&self.result),
            error: None,
            bundles: &[],
            rules: &self.rules,
        }
    }

    fn write_input(&self, writer: &mut EventWriter) {
        writer.member_value("input", &self.input);
    }
}

/// The result is also written as a `candidate`.
async fn event(set: &str, rules: &str, input: Json, result: Json) -> Option<Json> {
    let source = Source::new("log.rego", format!("package system.log\n{rules}"));
    let policy = Policy::compile(&HOST, &[source], Value::new_object(), &CompileOptions::default()).unwrap();
    let made =
        Made { input: value(&input), result: value(&result), rules: LogRules::of(&policy, &config(set).decision_logs) };
    let formatter = EventFormatter::new(&json!({}), Arc::new(secrets(set)), Arc::default()).unwrap();
    let text = formatter.describe(&made, &[("candidate", made.result.clone())]).await?;
    Some(serde_json::from_str(&text).unwrap())
}

#[test]
fn credentials_are_found_in_text() {
    let secrets = secrets("");
    for (text, shown) in [
        ("/a?page=2&access_token=x&q=1", "/a?page=2&access_token=REDACTED&q=1"),
        ("/a?API%5FKey=x=y;z#code=1", "/a?API%5FKey=REDACTED#code=REDACTED"),
        ("/a?b=1;sig=ü", "/a?b=1;sig=REDACTED"),
        ("/a?user[password]=x&key[]=y&token=", "/a?user[password]=REDACTED&key[]=REDACTED&token="),
        ("/a?next=%2Fb%3Ftoken%3Dx&c=%20", "/a?next=REDACTED&c=%20"),
        ("/a?h=Bearer+abc123def", "/a?h=REDACTED"),
        ("/reset/eyJhbGci.eyJzdWIi.c2ln/now", "/reset/REDACTED/now"),
        ("sent BASIC YW5hOnNlY3JldA== twice", "sent BASIC REDACTED twice"),
        ("https://ana:pw@host:1/", "https://REDACTED@host:1/"),
    ] {
        assert_eq!(hide(text, &secrets.find(text)), shown);
    }
    for harmless in [
        "/a?author=ana&keyword=b&zipcode=1&design=c",
        "Bearer realm=\"shop\", Basic authentication",
        "By=spiffe://td/ns/a;Hash=00;Subject=\"\";URI=spiffe://td/ns/b",
        "text/html;q=0.9",
    ] {
        assert!(secrets.find(harmless).is_empty(), "{harmless}");
    }
}

#[tokio::test]
async fn erased_and_masked_say_what_went() {
    let headers = json!({":authority": "a", ":path": "/?token=1", "X-Api-Key": "1", "a/token": "1", "cookie": "1"});
    let input =
        json!({"headers": headers, "parsed_body": {}, "parsed_query": {"code": ["1"]}, "user": {"password": "1"}});
    let result = json!({"body": "no", "headers": [{"set-cookie": ["1"], "x-ext-auth-allow": "yes"}], "token_ok": true});
    let event = event("", "", input, result).await.unwrap();
    let headers = json!({":authority": "a", ":path": "/?token=REDACTED"});
    assert_eq!(event["input"], json!({"headers": headers, "parsed_query": {}, "user": {}}));
    assert_eq!(event["result"], json!({"body": "no", "headers": [{"x-ext-auth-allow": "yes"}], "token_ok": true}));
    assert_eq!(event["masked"], json!(["/input/headers/:path"]));
    let erased = [
        "/input/headers/X-Api-Key",
        "/input/headers/a~1token",
        "/input/headers/cookie",
        "/input/parsed_body",
        "/input/parsed_query/code",
        "/input/user/password",
        "/result/headers/0/set-cookie",
        "/candidate/headers/0/set-cookie",
    ];
    assert_eq!(event["erased"], json!(erased));
}

#[tokio::test]
async fn settings_widen_and_narrow() {
    let set = "redaction.headers={X-Tenant*},redaction.keep_headers=Authorization,redaction.query_parameters={email},\
               redaction.keep_query_parameters={code},redaction.keep_bodies=true";
    let headers = json!({"authorization": "Bearer abc123def", "x-tenant-id": "1", ":path": "/?code=1&email=2"});
    let event = event(set, "", json!({"headers": headers, "body": "password=1"}), json!(true)).await.unwrap();
    let headers = json!({"authorization": "Bearer abc123def", ":path": "/?code=1&email=REDACTED"});
    assert_eq!(event["input"], json!({"headers": headers, "body": "password=1"}));
}

#[tokio::test]
async fn a_mask_sees_credentials_and_may_put_something_in_their_place() {
    let rules = r#"
        mask contains "/input/list/0"
        mask contains "/input/missing"
        mask contains {"op": "remove", "path": "/result/user"}
        mask contains {"op": "upsert", "path": "/input/a/b", "value": 1}
        mask contains {"op": "upsert", "path": "/input/headers/cookie", "value": count(input.input.headers.cookie)}"#;
    let input = json!({"headers": {"cookie": "abc"}, "list": [1, 2]});
    let event = event("", rules, input, json!({"user": "ana"})).await.unwrap();
    assert_eq!(event["input"], json!({"a": {"b": 1}, "headers": {"cookie": 3}, "list": [2]}));
    assert_eq!(event["erased"], json!(["/input/list/0", "/result/user", "/candidate/user"]));
    assert_eq!(event["masked"], json!(["/input/a/b", "/input/headers/cookie"]));
}

#[tokio::test]
async fn an_event_is_dropped_by_rule_or_when_the_mask_is_unusable() {
    assert!(event("", "drop if input.result", json!({}), json!(false)).await.is_some());
    for rules in
        ["drop if input.result", "mask := 1", "mask contains \"input/a\"", "mask contains {\"path\": \"/input\"}"]
    {
        assert_eq!(event("", rules, json!({}), json!(true)).await, None, "{rules}");
    }
}

#[tokio::test]
async fn no_input_makes_an_event_unreadable_or_far_larger_than_itself() {
    let deep = (0..120).fold(json!(1), |inner, _| json!([inner]));
    let event_of = async |input| event("", "mask contains \"/input/x\"", input, json!(true)).await.unwrap();
    assert_eq!(event_of(json!({"deep": deep})).await["erased"], json!(["/input/deep"]));
    let wide: serde_json::Map<_, _> = (0..500).map(|number| (format!("token{number}"), json!("1"))).collect();
    let event = event_of(json!({"k".repeat(5000): wide})).await;
    assert!(event.to_string().len() < 80_000);
    assert_eq!(event["erased"].as_array().unwrap().last().unwrap(), "/input");
}

#[test]
fn a_printed_line_loses_even_part_of_a_credential() {
    let input = value(&json!({"headers": {"cookie": "a=1; id=s3cr3tvalue"}, "parsed_body": {"card": 4111111111_u64}}));
    let line = "user ana id: s3cr3tvalue card: 4111111111 at /?token=x";
    assert_eq!(
        print::redact(line, &print::credentials_in(&input, &secrets("")), &secrets("")),
        "user ana id: REDACTED card: REDACTED at /?token=REDACTED"
    );
}

#[test]
fn a_printed_line_loses_the_password_of_basic_credentials_and_keeps_the_user() {
    for encoding in [data_encoding::BASE64, data_encoding::BASE64URL_NOPAD] {
        let header = format!("Basic {}", encoding.encode(b"anastasia:hunter2???>>>!"));
        let credentials = print::credentials_in(&value(&json!({"headers": {"authorization": header}})), &secrets(""));
        assert_eq!(print::redact("anastasia:hunter2???>>>!", &credentials, &secrets("")), "anastasia:REDACTED");
    }
}

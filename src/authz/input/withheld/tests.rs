//! Which requests a policy that reads the body is kept from deciding.

use regogate_rego::value::json::parse;
use regogate_rego::{Call, CompileOptions, EvalError};
use regogate_runtime::policy::Files;
use serde_json::{Value as Json, json};

use super::*;

const ON_TEXT: &str = "allow if not contains(http.body, \"DROP\")";
const ON_PARSED: &str = "allow if not input.parsed_body.admin";
const ON_WHOLE: &str = "allow if not contains(json.marshal(input), \"DROP\")";

fn is_stopped(rules: &str, http: &Json, envoy_sends_bodies: bool) -> bool {
    is_stopped_with(rules, http, &InputOptions { envoy_sends_bodies, ..InputOptions::default() })
}

fn is_stopped_with(rules: &str, http: &Json, options: &InputOptions) -> bool {
    let rego = format!("package p\nimport input.attributes.request.http\n{rules}");
    let files = Files::from_memory([("p.rego".into(), rego.into())]).unwrap();
    let policy = files.compile(&CompileOptions { withholdable: withholdable(false), ..Default::default() }).unwrap();
    let entry = policy.entry(&["p", "allow"]);
    let mut input = parse(json!({"attributes": {"request": {"http": http}}}).to_string().as_bytes()).unwrap();
    let signs = BodySigns::of_input(&input);
    Withholding::of(&entry, options).mark_missing(&signs, options, input.as_object_mut().unwrap());
    matches!(entry.evaluate_here(&input, &Default::default(), Call::default()), Err(EvalError::Withheld { .. }))
}

#[test]
fn only_a_policy_that_names_truncated_body_gets_part_of_one() {
    let headers = json!({"content-type": "application/json", "content-length": "900"});
    let part = json!({"method": "POST", "headers": headers, "body": "{"});
    for rules in [ON_TEXT, ON_PARSED, ON_WHOLE, &format!("{ON_PARSED}\nallow if json.marshal(input) == \"\"")] {
        assert!(is_stopped(rules, &part, true), "{rules}");
    }
    assert!(!is_stopped("allow if { not input.truncated_body; not input.parsed_body.admin }", &part, true));
}

#[test]
fn a_policy_that_names_one_form_of_the_body_is_stopped_by_the_other() {
    let bytes = json!({"method": "POST", "headers": {"content-length": "4"}, "rawBody": "RFJPUA=="});
    assert!(is_stopped(ON_TEXT, &bytes, true));
    assert!(is_stopped(&format!("{ON_TEXT}\nallow if json.marshal(input) == \"\""), &bytes, true));
    assert!(!is_stopped("allow if http.body == \"a\"\nallow if http.rawBody == \"a\"", &bytes, true));
    assert!(!is_stopped(ON_WHOLE, &bytes, true));
}

#[test]
fn a_compressed_grpc_message_cannot_slip_past_a_rule_on_its_fields() {
    let call = |frame: &[u8]| {
        let headers = json!({"content-type": "application/grpc"});
        json!({"method": "POST", "headers": headers, "rawBody": data_encoding::BASE64.encode(frame)})
    };
    let plain = call(&[0, 0, 0, 0, 0]);
    let compressed = call(&[1, 0, 0, 0, 0]);
    let decoding = InputOptions { descriptors: Some(Default::default()), ..InputOptions::default() };
    assert!(is_stopped_with(ON_PARSED, &compressed, &decoding));
    assert!(!is_stopped_with(ON_PARSED, &plain, &decoding));
    assert!(!is_stopped_with("allow if http.rawBody != \"\"", &compressed, &decoding));
    assert!(!is_stopped_with(ON_PARSED, &compressed, &InputOptions::default()));
}

#[test]
fn with_no_length_the_method_and_the_content_type_tell() {
    for (method, stopped_by_default, stopped_with_setting) in
        [("GET", false, false), ("DELETE", true, false), ("POST", true, true), ("PATCH", true, true)]
    {
        let request = json!({"method": method, "headers": {"content-type": "application/json"}});
        assert_eq!(is_stopped(ON_PARSED, &request, false), stopped_by_default, "{method}");
        assert_eq!(is_stopped(ON_PARSED, &request, true), stopped_with_setting, "{method}");
    }
}

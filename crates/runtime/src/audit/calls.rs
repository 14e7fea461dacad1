//! `nd_builtin_cache`: the calls of an evaluation whose results differ from one time to the next.
//!
//! As in OPA, each builtin has an object whose keys are a call's arguments, as JSON, and whose values are the results.

use std::collections::BTreeMap;

use regogate_rego::value::{as_str, items, json, object};
use regogate_rego::{Observed, Value};

use super::print::{SecretRuns, credentials_in};
use super::{EventWriter, SecretDetector, ValueKind};

/// The event's member.
pub const CALLS_MEMBER: &str = "nd_builtin_cache";
/// About what a value takes, apart from its text, and what a byte of a reply's text comes to once it is decoded.
const VALUE_BYTES: usize = 100;
const DECODED_BYTES: usize = 16;

/// About how many bytes the answers hold.
pub fn observed_bytes(observed: &Observed) -> usize {
    let calls = observed.answers.iter().flat_map(|(call, answer)| [Some(call), answer.as_ref().ok()]).flatten();
    let members = calls.flat_map(|value| items(value).map(|(_, member)| member));
    members.map(|member| VALUE_BYTES + as_str(member).map_or(0, str::len) * DECODED_BYTES).sum()
}

/// The key that a call with these arguments has in an event, if no credential of its input is among them.
pub fn call_key(arguments: &[Value], secrets: &SecretDetector) -> String {
    let (key, _) = redacted_key(arguments, secrets, &SecretRuns::default());
    key
}

/// The calls of one evaluation, with their arguments redacted.
pub(super) struct LoggedCalls {
    by_builtin: BTreeMap<String, BuiltinCalls>,
    /// What the calls share with the credentials that the policy had at hand.
    runs: SecretRuns,
}

#[derive(Default)]
struct BuiltinCalls {
    /// `None` for calls that differ only in what was redacted, and had different results.
    results: BTreeMap<String, Option<Value>>,
    has_redacted_key: bool,
}

impl LoggedCalls {
    /// The credentials of `input` and of `runtime` are hidden wherever they turn up, as in a URL that the policy has
    /// built from a token.
    pub fn of(observed: &Observed, input: &Value, runtime: &Value, secrets: &SecretDetector) -> Self {
        let clock = observed.now_ns.map(|now| ("time.now_ns", &[][..], Value::from(now)));
        let answered = observed.answers.iter().filter_map(|(call, answer)| {
            let (builtin, arguments) = call.as_array().ok()?.as_slice().split_first()?;
            Some((as_str(builtin)?, arguments, as_returned(arguments, answer.as_ref().ok()?)?))
        });
        let calls: Vec<_> = answered.chain(clock).collect();
        // One call may fetch a token that the next one sends.
        let fetched = calls.iter().flat_map(|(_, _, result)| credentials_in(&result["body"], secrets));
        let credentials: Vec<_> = credentials_in(input, secrets).into_iter().chain(fetched).collect();
        let values = calls.iter().flat_map(|(_, arguments, result)| arguments.iter().chain([result]));
        // A variable such as TOKEN_URL counts as a credential by its name, and must not hide every `http://`.
        let of_runtime = if observed.answers.is_empty() { Vec::new() } else { credentials_in(runtime, secrets) };
        let runs = SecretRuns::shared(values, &credentials, &of_runtime);

        let mut by_builtin: BTreeMap<String, BuiltinCalls> = BTreeMap::new();
        for (builtin, arguments, result) in calls {
            let (key, is_redacted) = redacted_key(arguments, secrets, &runs);
            let calls = by_builtin.entry(builtin.into()).or_default();
            calls.has_redacted_key |= is_redacted;
            let known = calls.results.entry(key).or_insert_with(|| Some(result.clone()));
            known.take_if(|known| *known != result);
        }
        Self { by_builtin, runs }
    }

    pub fn runs(&self) -> &SecretRuns {
        &self.runs
    }

    pub fn write(&self, writer: &mut EventWriter) {
        let write_builtin = |writer: &mut EventWriter, calls: &BuiltinCalls| {
            if calls.has_redacted_key {
                writer.note_masked();
            }
            for (key, result) in &calls.results {
                writer.member(key, kind_of(result.as_ref()), |writer| write_message(writer, result.as_ref()?));
            }
            Some(())
        };
        let write_all = |writer: &mut EventWriter| {
            for (builtin, calls) in &self.by_builtin {
                writer.member(builtin, ValueKind::Other, |writer| writer.object(|writer| write_builtin(writer, calls)));
            }
            Some(())
        };
        writer.member(CALLS_MEMBER, ValueKind::Other, |writer| writer.object(write_all));
    }
}

/// A text that was made for `uuid.rfc4122("session")` is taken for a credential, by its key.
fn kind_of(result: Option<&Value>) -> ValueKind {
    if matches!(result, Some(Value::String(_))) { ValueKind::Text } else { ValueKind::Other }
}

/// What the policy got. A failed `http.send` is kept as a code and a message, and gives nothing unless it is told to.
fn as_returned(arguments: &[Value], answer: &Value) -> Option<Value> {
    let Value::Array(failure) = answer else { return Some(answer.clone()) };
    let ([request], [code, message]) = (arguments, failure.as_slice()) else { return None };
    let error = object([("code", code.clone()), ("message", message.clone())]);
    (request["raise_error"] == Value::Bool(false)).then(|| object([("status_code", 0_u64.into()), ("error", error)]))
}

/// The arguments as JSON, and whether anything in them was redacted.
fn redacted_key(arguments: &[Value], secrets: &SecretDetector, runs: &SecretRuns) -> (String, bool) {
    let mut is_redacted = false;
    let mut shown = Vec::new();
    for argument in arguments {
        let mut text = Vec::new();
        let mut writer = EventWriter::of_value(&mut text, secrets).hiding(runs);
        let is_written = write_message(&mut writer, argument).is_some();
        is_redacted |= !is_written || writer.has_redacted();
        shown.push(if is_written { String::from_utf8_lossy(&text).into_owned() } else { "null".into() });
    }
    (format!("[{}]", shown.join(",")), is_redacted)
}

/// Writes an argument or a result, which may be the request or the response of `http.send`.
fn write_message(writer: &mut EventWriter, message: &Value) -> Option<()> {
    let Value::Object(members) = message else { return writer.value(message) };
    writer.object(|writer| {
        for (name, value) in members.iter().filter_map(|(name, value)| Some((as_str(name)?, value))) {
            let is_secret = match name {
                "tls_client_key" => writer.secrets().is_some(),
                "raw_body" => writer.secrets().is_some_and(|secrets| body_holds_secret(message, secrets)),
                _ => false,
            };
            if is_secret {
                writer.member(name, ValueKind::Text, |_| None);
            } else {
                writer.member_value(name, value);
            }
        }
        Some(())
    })
}

/// A credential that is known by its name in a decoded body is also in the body's text, where it has no name.
fn body_holds_secret(message: &Value, secrets: &SecretDetector) -> bool {
    let decoded = as_str(&message["raw_body"]).and_then(|text| json::parse(text.as_bytes()).ok());
    decoded.iter().chain([&message["body"]]).any(|body| !EventWriter::left_out(body, secrets).is_empty())
}

/// The event less its calls, or `None` if it has none.
pub(super) fn without_calls(event: &[u8]) -> Option<Vec<u8>> {
    let mut members: BTreeMap<String, &serde_json::value::RawValue> = serde_json::from_slice(event).ok()?;
    members.remove(CALLS_MEMBER)?;
    serde_json::to_vec(&members).ok()
}

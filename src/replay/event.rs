//! One event of a decision log, regogate's or OPA's, and whether it says enough to be replayed.

use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use regogate_rego::value::{self, as_str, json};
use regogate_rego::{Reads, Value};
use regogate_runtime::audit::CALLS_MEMBER;

use crate::authz::CheckError;
use crate::authz::input::{BODY_NOT_SENT, PRINCIPAL_NOT_SENT};

#[derive(Debug, thiserror::Error)]
pub enum NotReplayableError {
    #[error("the policy reads {0}, which the log leaves out or masks")]
    Redacted(String),
    #[error("the log leaves out or masks the result")]
    NoResult,
    #[error("the request got no decision at the time: it was malformed, cancelled or past a limit")]
    NoDecision,
    #[error("the request was denied at the time, since Envoy had not sent its body or its caller's identity")]
    NotSent,
    #[error("the baseline denied the request, so the policy was not asked")]
    Baseline,
    #[error("the policy calls {0}, which needs --allow-network")]
    Network(&'static str),
    #[error("the event has no timestamp")]
    NoTime,
    #[error("the event names no decision: give one with --path")]
    NoPath,
    #[error("the event is cut short, damaged or larger than 64 MiB")]
    Damaged,
}

pub struct LogEvent<'a>(&'a Value);

impl<'a> LogEvent<'a> {
    /// `None` for any other line of a log.
    pub fn new(object: &'a Value) -> Option<Self> {
        let event = Self(object);
        let is_event = match (event.text(&["type"]), event.text(&["msg"])) {
            (Some("openpolicyagent.org/decision_logs"), _) | (None, Some("Decision Log")) => true,
            // An upload has neither.
            (None, None) => event.has("decision_id") || event.has("input"),
            _ => false,
        };
        is_event.then_some(event)
    }

    pub fn is_part_of_one(text: &[u8]) -> bool {
        let text = String::from_utf8_lossy(text);
        text.contains("\"decision_id\"") || text.contains("\"input\":")
    }

    fn at(&self, path: &[&str]) -> &'a Value {
        path.iter().fold(self.0, |value, key| &value[*key])
    }

    fn text(&self, path: &[&str]) -> Option<&'a str> {
        as_str(self.at(path))
    }

    fn has(&self, key: &str) -> bool {
        *self.at(&[key]) != Value::Undefined
    }

    pub fn id(&self) -> Option<&str> {
        self.text(&["decision_id"])
    }

    pub fn time(&self) -> Option<Timestamp> {
        self.text(&["timestamp"]).or_else(|| self.text(&["time"]))?.parse().ok()
    }

    /// OPA-Envoy 1.9 logs `version` as its syntax tree, a list of pairs of terms. The policy saw an object.
    pub fn input(&self) -> Value {
        let mut input = self.at(&["input"]).clone();
        let version = self.at(&["input", "version"]);
        if self.is_check()
            && let Value::Array(pairs) = version
            && let Ok(members) = input.as_object_mut()
        {
            let term = |pair: &Value, at: u64| pair[&Value::from(at)]["value"].clone();
            members.insert("version".into(), value::object(pairs.iter().map(|pair| (term(pair, 0), term(pair, 1)))));
        }
        input
    }

    /// Its `nd_builtin_cache`.
    pub fn calls(&self) -> &Value {
        self.at(&[CALLS_MEMBER])
    }

    /// Whether Envoy asked, and not an application through the data API.
    pub fn is_check(&self) -> bool {
        !self.has("requested_by")
    }

    pub fn path(&self) -> Option<Vec<String>> {
        let by_path = self.text(&["path"]).map(|path| path.split('/'));
        let is_plain = |query: &&str| query.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter));
        let by_query = || Some(self.text(&["query"])?.strip_prefix("data.").filter(is_plain)?.split('.'));
        Some(by_path.or_else(by_query)?.filter(|key| !key.is_empty()).map(String::from).collect())
    }

    /// The method, and the path less its query, which may hold a token.
    pub fn request(&self) -> (&str, &str) {
        let http = |name| self.text(&["input", "attributes", "request", "http", name]);
        match (http("method"), http("path")) {
            (None, None) if !self.is_check() => ("data", self.text(&["path"]).unwrap_or_default()),
            (method, path) => {
                (method.unwrap_or("-"), path.and_then(|path| path.split(['?', '#']).next()).unwrap_or("-"))
            }
        }
    }

    /// What the policy of the time decided, less the parts that were redacted. An error that the policy brought
    /// about itself is a denial.
    pub fn recorded(&self) -> Result<Result<Value, CheckError>, NotReplayableError> {
        if self.has("baseline") {
            return Err(NotReplayableError::Baseline);
        }
        if self.redacted("result").any(|(_, path)| path.is_empty() || path == ["allowed"]) {
            return Err(NotReplayableError::NoResult);
        }
        let code = self.text(&["error", "code"]);
        let message = self.text(&["error", "message"]).unwrap_or_default();
        // OPA-Envoy gives its own errors no code.
        let is_undefined = code == Some("envoyauth_eval_error") || message == "undefined decision";
        let is_invalid = match code {
            Some(code) => matches!(code, "envoyauth_result_error" | "eval_conflict_error"),
            None => message.starts_with("failed to get "),
        };
        match (self.at(&["result"]), self.at(&["error"])) {
            (Value::Undefined, Value::Undefined | Value::Null) => Ok(Err(CheckError::Undefined)),
            (Value::Undefined, _) if is_undefined => Ok(Err(CheckError::Undefined)),
            (Value::Undefined, _) if is_invalid => {
                Ok(Err(CheckError::Decision("it was ill-typed or in conflict".into())))
            }
            (Value::Undefined, _) if matches!(code, Some(BODY_NOT_SENT | PRINCIPAL_NOT_SENT)) => {
                Err(NotReplayableError::NotSent)
            }
            (Value::Undefined, _) => Err(NotReplayableError::NoDecision),
            (result, _) => Ok(Ok(self.as_logged(result))),
        }
    }

    /// `result` as this event would hold it: in JSON's types, and less what the event's redaction touched.
    pub fn as_logged(&self, result: &Value) -> Value {
        if matches!(result, Value::Bool(_)) {
            return result.clone();
        }
        let mut logged = json::parse(json::to_string(result).as_bytes()).unwrap_or_else(|_| result.clone());
        self.redacted("result").for_each(|(_, path)| blank(&mut logged, &path));
        logged
    }

    /// A redacted place of the input that `reads` touches.
    pub fn redacted_among(&self, reads: &Reads) -> Option<&str> {
        let is_read = |(_, path): &(_, Vec<String>)| reads.touches(path.iter().map(String::as_str));
        self.redacted("input").find(is_read).map(|(pointer, _)| pointer)
    }

    /// The pointers under `member`, each with every path that it may mean: regogate escapes a key as a JSON
    /// pointer does, and OPA as a URL does.
    pub fn redacted(&self, member: &'static str) -> impl Iterator<Item = (&'a str, Vec<String>)> {
        let pointers = value::items(self.at(&["erased"])).chain(value::items(self.at(&["masked"])));
        let readings: [fn(&str) -> String; 3] = [
            |key| key.into(),
            |key| key.replace("~1", "/").replace("~0", "~"),
            |key| percent_decode_str(key).decode_utf8_lossy().into(),
        ];
        pointers.filter_map(|(_, pointer)| as_str(pointer)).flat_map(move |pointer| {
            let mut keys = pointer.trim_matches('/').split('/');
            let is_under = keys.next() == Some(member);
            let is_escaped = pointer.contains(['~', '%']);
            let count = match (is_under, is_escaped) {
                (false, _) => 0,
                (true, false) => 1,
                (true, true) => readings.len(),
            };
            let readings = readings.into_iter().take(count);
            readings.map(move |read| (pointer, keys.clone().map(read).collect()))
        })
    }
}

/// Takes out an object's member, or empties an array's item so that the others keep their places.
fn blank(value: &mut Value, path: &[String]) {
    let Some((key, rest)) = path.split_first() else {
        *value = if matches!(value, Value::String(_)) { "".into() } else { Value::new_object() };
        return;
    };
    let inner = if matches!(value, Value::Array(_)) {
        value.as_array_mut().ok().zip(key.parse::<usize>().ok()).and_then(|(items, at)| items.get_mut(at))
    } else {
        let Ok(members) = value.as_object_mut() else { return };
        if rest.is_empty() {
            members.remove(&key.as_str().into());
        }
        members.get_mut(&key.as_str().into())
    };
    if let Some(inner) = inner {
        blank(inner, rest);
    }
}

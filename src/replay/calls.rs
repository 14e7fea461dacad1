//! An event's `nd_builtin_cache`: what the clock, the network and chance told the policy at the time.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;

use regogate_rego::builtins::{BuiltinResult, Context};
use regogate_rego::value::{self, as_str, json};
use regogate_rego::{EvalError, Network, Observed, Value};
use regogate_runtime::audit::{CALLS_MEMBER, SecretDetector, call_key};

use super::event::LogEvent;

const HTTP_SEND: &str = "http.send";
const LOOKUP: &str = "net.lookup_ip_addr";

/// The results that an event holds whole, by the builtin's name and the arguments.
pub struct RecordedCalls(BTreeMap<(String, Value), Value>);

impl RecordedCalls {
    /// `None` if the event has none.
    pub fn of(event: &LogEvent) -> Option<Self> {
        let redacted: Vec<_> = event.redacted(CALLS_MEMBER).map(|(_, path)| path).collect();
        let is_whole = |builtin: &str, key: &str| {
            !redacted.iter().any(|path| matches!(path.as_slice(), [name, call, ..] if name == builtin && call == key))
        };
        let mut results = BTreeMap::new();
        for (builtin, calls) in value::items(event.calls()) {
            let builtin = as_str(&builtin)?;
            for (key, result) in value::items(calls) {
                let key = as_str(&key).filter(|key| is_whole(builtin, key));
                if let Some(arguments) = key.and_then(|key| json::parse(key.as_bytes()).ok()) {
                    results.insert((builtin.to_owned(), arguments), result.clone());
                }
            }
        }
        (!results.is_empty()).then_some(Self(results))
    }

    /// The clock and the random values, for an evaluation to start from.
    pub fn observed(&self) -> Observed {
        let mut observed = Observed::default();
        for ((builtin, arguments), result) in &self.0 {
            match builtin.as_str() {
                "time.now_ns" => observed.now_ns = result.as_i64().ok(),
                "rand.intn" | "uuid.rfc4122" => {
                    let arguments = value::items(arguments).map(|(_, argument)| argument.clone());
                    let call: Vec<Value> = [builtin.as_str().into()].into_iter().chain(arguments).collect();
                    observed.answers.insert(call.into(), Ok(result.clone()));
                }
                _ => {}
            }
        }
        observed
    }
}

/// Answers the calls that were recorded, and leaves the rest to the real network if there is one.
pub struct RecordedNetwork {
    pub calls: RecordedCalls,
    pub secrets: Arc<SecretDetector>,
    pub otherwise: Option<Arc<dyn Network>>,
}

impl RecordedNetwork {
    /// OPA logs the arguments as they were, and regogate without their credentials.
    fn find(&self, builtin: &str, arguments: &[Value]) -> Option<&Value> {
        let keys = [json::to_string(&arguments.to_vec().into()), call_key(arguments, &self.secrets)];
        keys.iter().find_map(|key| self.calls.0.get(&(builtin.into(), json::parse(key.as_bytes()).ok()?)))
    }

    fn real(&self, builtin: &'static str) -> Result<&dyn Network, EvalError> {
        self.otherwise.as_deref().ok_or(EvalError::Offline(builtin))
    }
}

impl Network for RecordedNetwork {
    fn http_send(&self, context: &Context, args: &[Value]) -> BuiltinResult {
        let as_cached = || self.find(HTTP_SEND, &[without_ignored_headers(args.first()?)]);
        match self.find(HTTP_SEND, args).or_else(as_cached) {
            Some(response) => Ok(response.clone()),
            None => self.real(HTTP_SEND)?.http_send(context, args),
        }
    }

    fn lookup_ip_addr(&self, context: &Context, args: &[Value]) -> BuiltinResult {
        match self.find(LOOKUP, args) {
            Some(addresses) => Ok(value::set(value::items(addresses).map(|(_, address)| address.clone()))),
            None => self.real(LOOKUP)?.lookup_ip_addr(context, args),
        }
    }

    fn block_on(&self, wait: Pin<&mut dyn Future<Output = ()>>) -> bool {
        self.otherwise.as_ref().is_some_and(|network| network.block_on(wait))
    }
}

/// regogate logs a request as its cache knows it, which is without these.
fn without_ignored_headers(request: &Value) -> Value {
    let ignored: Vec<&str> =
        value::items(&request["cache_ignored_headers"]).filter_map(|(_, name)| as_str(name)).collect();
    let kept = value::without(request, &["cache_ignored_headers"]);
    value::object(value::items(&kept).map(|(name, member)| match as_str(&name) {
        Some("headers") => (name, value::without(member, &ignored)),
        _ => (name, member.clone()),
    }))
}

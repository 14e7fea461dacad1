//! The builtins that look outside the policy: `http.send`, `net.lookup_ip_addr` and `opa.runtime`.

mod cache;
mod clients;
mod exchange;
#[cfg(test)]
mod oidc_sample;
mod request;
mod response;
mod runtime;
#[cfg(test)]
mod tests;
mod tls;

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;

use super::args::{Args, undefined};
use super::{Context, Outcome, Reply, Table};
use crate::rego::EvalError;
use crate::rego::value::{self, Value, as_str, object};
use cache::Key;
use request::Request;

pub use cache::HttpCache;

pub(super) const TABLE: Table =
    &[("http.send", send), ("net.lookup_ip_addr", lookup), ("opa.runtime", runtime::runtime)];

const NETWORK: &str = "eval_http_send_network_error";
const INTERNAL: &str = "eval_http_send_internal_error";
const UNSUPPORTED: &str = "unsupported";

/// Why there is no response. The message holds no header, body, URL credentials or query.
#[derive(Debug, Clone)]
struct SendError {
    code: &'static str,
    message: String,
}

impl SendError {
    fn network(message: impl Into<String>) -> Self {
        Self { code: NETWORK, message: message.into() }
    }

    fn internal(message: impl Into<String>) -> Self {
        Self { code: INTERNAL, message: message.into() }
    }

    /// OPA would have had a response, so the policy must not carry on as if there were none.
    fn unsupported(what: &str) -> Self {
        Self { code: UNSUPPORTED, message: format!("http.send: {what} is not supported") }
    }

    /// The evaluation's memory of answers holds values, so an error is kept there as a pair.
    fn into_pair(self) -> Value {
        vec![self.code.into(), Value::from(self.message)].into()
    }
}

fn send(context: &Context, args: &[Value]) -> Outcome {
    let environment = context.environment();
    if !environment.online {
        return Err(EvalError::Offline("http.send").into());
    }
    let given = args.object(0)?;
    let raises = match given.iter().find(|(name, _)| as_str(name) == Some("raise_error")) {
        None => true,
        Some((_, Value::Bool(raises))) => *raises,
        Some(_) => return Err(undefined("invalid value for raise_error field")),
    };
    let answer = match Key::new(args.value(0)) {
        Err(error) => error.into_pair(),
        Ok(key) => context.once(vec!["http.send".into(), key.0.clone()].into(), || {
            // Only a request that was valid has an entry, so a hit need not be read again.
            if let Some(response) = environment.http.fresh(&key, context.now_ns()) {
                environment.http.lookups.record(true);
                return Reply::Now(Ok(response));
            }
            match Request::read(args.value(0)) {
                Ok(request) => {
                    let response = Arc::clone(&environment.http).fetch(key, request, context.now_ns());
                    Reply::Later(response.map(|response| Ok(response.unwrap_or_else(SendError::into_pair))).boxed())
                }
                Err(error) => Reply::Now(Ok(error.into_pair())),
            }
        })?,
    };
    let Value::Array(error) = &answer else { return Ok(answer) };
    match (error.as_slice().string(0)?, error.as_slice().string(1)?) {
        (UNSUPPORTED, message) => Err(EvalError::Unsupported(message.into()).into()),
        (_, message) if raises => Err(undefined(message.to_owned())),
        (code, message) => {
            let error = object([("code", code.into()), ("message", message.into())]);
            Ok(object([("status_code", 0_u64.into()), ("error", error)]))
        }
    }
}

fn lookup(context: &Context, args: &[Value]) -> Outcome {
    if !context.environment().online {
        return Err(EvalError::Offline("net.lookup_ip_addr").into());
    }
    let name = args.string(0)?;
    let shown = |address: IpAddr| Value::from(address.to_canonical().to_string());
    if let Ok(address) = name.parse() {
        return Ok(value::set([shown(address)]));
    }
    // The system's resolver would read `127.1` or `010.0.0.1` as an address, which OPA's does not.
    if name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Err(undefined("no such host"));
    }
    context.once(vec!["net.lookup_ip_addr".into(), args.value(0).clone()].into(), || {
        let found = tokio::net::lookup_host((name.to_owned(), 0));
        let as_set = move |found| value::set(Iterator::map(found, |found: std::net::SocketAddr| shown(found.ip())));
        Reply::Later(found.map(move |found| found.map(as_set).map_err(|error| error.to_string())).boxed())
    })
}

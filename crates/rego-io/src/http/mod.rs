//! The builtins that reach the network: `http.send` and `net.lookup_ip_addr`.

mod cache;
mod error;
mod exchange;
mod failure;
#[cfg(test)]
mod oidc_sample;
mod request;
mod response;

#[cfg(test)]
mod tests;
mod tls;

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;

pub use cache::HttpCache;
use cache::Key;
use error::{NO_ROOM, SendError, UNSUPPORTED};
use futures_util::FutureExt;
use regogate_rego::builtins::{Args, BuiltinResult, Context, Reply, undefined};
use regogate_rego::value::{self, Value, as_str, object};
use regogate_rego::{EvalError, Network};
use request::Request;
pub(crate) use request::is_parameter;

/// The real network, for [`Environment::network`](regogate_rego::Environment::network). Responses and connections are
/// kept in `cache`.
pub fn network(cache: Arc<HttpCache>) -> Arc<dyn Network> {
    Arc::new(TokioNetwork { cache })
}

struct TokioNetwork {
    cache: Arc<HttpCache>,
}

impl Network for TokioNetwork {
    fn http_send(&self, context: &Context, args: &[Value]) -> BuiltinResult {
        send(&self.cache, context, args)
    }

    fn lookup_ip_addr(&self, context: &Context, args: &[Value]) -> BuiltinResult {
        lookup(context, args)
    }

    /// The thread must have entered a tokio runtime, and must not be one that drives it.
    fn block_on(&self, wait: Pin<&mut dyn Future<Output = ()>>) -> bool {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return false };
        runtime.block_on(wait);
        true
    }
}

fn send(cache: &Arc<HttpCache>, context: &Context, args: &[Value]) -> BuiltinResult {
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
            if let Some(response) = cache.fresh(&key, context.now_ns()) {
                cache.lookups.record(true);
                return Reply::Now(Ok(response));
            }
            match Request::read(args.value(0)) {
                Ok(request) => {
                    let response = Arc::clone(cache).fetch(key, request, context.now_ns());
                    Reply::Later(response.map(|response| Ok(response.unwrap_or_else(SendError::into_pair))).boxed())
                }
                Err(error) => Reply::Now(Ok(error.into_pair())),
            }
        })?,
    };
    let Value::Array(error) = &answer else {
        failure::note_status(context, args.value(0), &answer);
        return Ok(answer);
    };
    let code = error.as_slice().string(0)?;
    let message = error.as_slice().string(1)?;
    if code == NO_ROOM {
        return Err(EvalError::NoRoom.into());
    }
    failure::note_error(context, args.value(0), code, message);
    match (code, message) {
        (UNSUPPORTED, message) => Err(EvalError::Unsupported(message.into()).into()),
        (_, message) if raises => Err(undefined(message.to_owned())),
        (code, message) => {
            let error = object([("code", code.into()), ("message", message.into())]);
            Ok(object([("status_code", 0_u64.into()), ("error", error)]))
        }
    }
}

fn lookup(context: &Context, args: &[Value]) -> BuiltinResult {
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

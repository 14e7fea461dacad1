//! `http.send`'s argument, read and checked.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use regogate_rego::builtins::parse_duration;
use regogate_rego::value::bytes::to_bytes;
use regogate_rego::value::{Value, as_str};
use url::Url;

use super::error::SendError;
use super::tls::TlsOptions;
use crate::jwt::marshal;

/// What stands for "no timeout": a shared fetch outlives its callers, so it has to end by itself.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

const NOT_IN_PATHS: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

static DEFAULT_TIMEOUT: LazyLock<Result<Duration, SendError>> =
    LazyLock::new(|| match std::env::var("HTTP_SEND_TIMEOUT").ok().filter(|text| !text.is_empty()) {
        Some(text) => timeout(&text.into()).ok_or_else(|| SendError::unsupported("this value of HTTP_SEND_TIMEOUT")),
        None => Ok(Duration::from_secs(5)),
    });

#[derive(Clone, Copy, Default)]
pub struct Decoding {
    pub force_json: bool,
    pub force_yaml: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    Off,
    ByHeaders,
    Seconds(i32),
}

pub struct Request {
    pub given: Value,
    pub method: Method,
    pub url: Url,
    pub socket: Option<String>,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub follows_redirects: bool,
    pub timeout: Duration,
    pub retries: u64,
    pub tls: TlsOptions,
    pub decoding: Decoding,
    pub caching: Caching,
}

/// Whether `http.send`'s argument may have a member of this name.
pub fn is_parameter(name: &str) -> bool {
    const OTHERS: &str = "body cache cache_ignored_headers caching_mode enable_redirect force_cache \
        force_cache_duration_seconds force_json_decode force_yaml_decode headers max_retry_attempts method \
        raise_error raw_body timeout tls_insecure_skip_verify tls_use_system_certs url";
    OTHERS.split(' ').any(|known| known == name) || TlsOptions::default().text_option(name).is_some()
}

impl Request {
    pub fn read(given: &Value) -> Result<Self, SendError> {
        let Value::Object(parameters) = given else { return Err(SendError::internal("operand must be an object")) };
        let mut method = None;
        let mut url = None;
        let mut body = None;
        let mut raw_body = None;
        let mut wait = None;
        let mut follows_redirects = false;
        let mut cache = false;
        let mut force_cache = false;
        let mut seconds = None;
        let mut retries = 0;
        let mut headers = HeaderMap::new();
        let mut tls = TlsOptions::default();
        let mut decoding = Decoding::default();
        for (name, value) in parameters.iter() {
            let name = as_str(name).unwrap_or_default();
            let invalid = || SendError::internal(format!("invalid value for {name:?} field"));
            let text = || as_str(value).map(|text| text.trim_matches('"')).ok_or_else(invalid);
            let flag = || value.as_bool().copied().map_err(|_| invalid());
            // OPA reads these switches with Go's ParseBool, which takes 0 and 1.
            let switch = || match integer(value) {
                Some(0) => Ok(false),
                Some(1) => Ok(true),
                _ => flag(),
            };
            match name {
                "method" => method = Some(text()?.to_uppercase()),
                "url" => url = Some(text()?),
                "body" => body = Some(marshal(value).into_bytes()),
                "raw_body" => raw_body = Some(to_bytes(text()?).into_owned()),
                "headers" => headers = read_headers(value)?,
                "enable_redirect" => follows_redirects = switch()?,
                "timeout" => wait = Some(timeout(value).ok_or_else(invalid)?),
                "max_retry_attempts" => {
                    retries = integer(value).and_then(|count| count.try_into().ok()).ok_or_else(invalid)?
                }
                "force_json_decode" => decoding.force_json = flag()?,
                "force_yaml_decode" => decoding.force_yaml = flag()?,
                "cache" => cache = flag()?,
                "force_cache" => force_cache = flag()?,
                "force_cache_duration_seconds" => {
                    seconds = integer(value).and_then(|seconds| i32::try_from(seconds).ok())
                }
                "raise_error" | "caching_mode" | "cache_ignored_headers" => {}
                "tls_use_system_certs" => tls.use_system_roots = Some(switch()?),
                "tls_insecure_skip_verify" => tls.skip_verification = switch()?,
                _ => match tls.text_option(name) {
                    Some(option) => *option = text()?.into(),
                    None => return Err(SendError::internal(format!("invalid request parameter {name:?}"))),
                },
            }
        }
        let (method, url) = method.zip(url).ok_or_else(|| SendError::internal("a request needs a method and a url"))?;
        let method = if method.is_empty() { Ok(Method::GET) } else { method.parse() };
        let (url, socket) = read_url(url)?;
        if tls.server_name.is_empty()
            && let Some(host) = headers.get("host").and_then(|host| host.to_str().ok())
        {
            tls.server_name = host.into();
        }
        Ok(Self {
            given: given.clone(),
            method: method.map_err(|_| SendError::internal("invalid method"))?,
            url,
            socket,
            headers,
            body: raw_body.or(body).unwrap_or_default().into(),
            follows_redirects,
            timeout: wait.map_or_else(|| DEFAULT_TIMEOUT.clone(), Ok)?,
            retries,
            tls,
            decoding,
            caching: match (force_cache, seconds) {
                (true, None) => {
                    return Err(SendError::internal("force_cache needs a whole force_cache_duration_seconds"));
                }
                (true, Some(seconds @ 1..)) => Caching::Seconds(seconds),
                _ if cache || force_cache => Caching::ByHeaders,
                _ => Caching::Off,
            },
        })
    }
}

fn integer(value: &Value) -> Option<i64> {
    value.as_i64().ok()
}

/// Nanoseconds, or a duration such as `1m30s`.
fn timeout(value: &Value) -> Option<Duration> {
    let nanoseconds = match as_str(value) {
        None => integer(value)?,
        Some(text) => text.parse().ok().or_else(|| parse_duration(text))?,
    };
    Some(if nanoseconds > 0 { Duration::from_nanos(nanoseconds.unsigned_abs()) } else { LONGEST_WAIT })
}

fn read_headers(value: &Value) -> Result<HeaderMap, SendError> {
    let Value::Object(members) = value else { return Err(SendError::internal("invalid type for headers key")) };
    let mut headers = HeaderMap::new();
    for (name, value) in members.iter() {
        let value = as_str(value).ok_or_else(|| SendError::internal("invalid type for headers value"))?;
        let name = as_str(name).and_then(|name| HeaderName::try_from(name).ok());
        let value = HeaderValue::from_bytes(&to_bytes(value.trim_matches([' ', '\t']))).ok();
        let (name, value) = name.zip(value).ok_or_else(|| SendError::network("invalid header name or value"))?;
        // The body's own length frames it, whatever these say.
        if name != "content-length" && name != "transfer-encoding" {
            headers.try_insert(name, value).map_err(|_| SendError::unsupported("a request with this many headers"))?;
        }
    }
    Ok(headers)
}

/// The URL, and the socket that a `unix://host/path?socket=...` URL names.
///
/// The `url` crate mends what browsers mend, and Go does not. A policy that builds a URL from its input must
/// not reach another resource here than in OPA, so what would be mended is escaped or refused.
fn read_url(text: &str) -> Result<(Url, Option<String>), SendError> {
    let invalid = || SendError::network("invalid URL");
    let (scheme, rest) = text.split_once("://").ok_or_else(invalid)?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (path, tail) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    let is_escape = |rest: &str| rest.get(..2).is_some_and(|pair| pair.bytes().all(|digit| digit.is_ascii_hexdigit()));
    let is_malformed = authority.contains([' ', '\\']) || !path.split('%').skip(1).all(is_escape);
    if is_malformed || text.contains(|letter: char| letter.is_ascii_control()) {
        return Err(invalid());
    }
    if path.to_ascii_lowercase().replace("%2e", ".").split('/').any(|segment| segment == "." || segment == "..") {
        return Err(SendError::unsupported("a URL with a `.` or `..` segment"));
    }
    let (scheme, is_unix) = match scheme.to_ascii_lowercase().as_str() {
        "http" if !authority.is_empty() => ("http", false),
        "https" if !authority.is_empty() => ("https", false),
        "unix" if tail.starts_with('?') && !authority.is_empty() => ("http", true),
        _ => return Err(SendError::network("a URL needs a host, and the scheme http, https or unix")),
    };
    let escaped = percent_encode(&to_bytes(path), NOT_IN_PATHS).to_string();
    // In a path that it has to escape, Go first undoes the escapes, which turns `%2F` into a separator.
    if escaped != path && path.to_ascii_lowercase().contains("%2f") {
        return Err(SendError::unsupported("a URL path with both `%2F` and letters that are not escaped"));
    }
    let rest = [escaped, tail.replace(' ', "%20")].concat();
    let mut url = Url::parse(&format!("{scheme}://{authority}{rest}")).map_err(|_| invalid())?;
    // The crate reads `127.1` and `0x7f.0.0.1` as addresses, and Go does not.
    let written_host = authority.rsplit('@').next().and_then(|host| host.split(':').next());
    if let Some(url::Host::Ipv4(address)) = url.host()
        && written_host != Some(&address.to_string())
    {
        return Err(invalid());
    }
    if !is_unix {
        return Ok((url, None));
    }
    let (sockets, mut others): (Vec<_>, Vec<_>) =
        url.query_pairs().into_owned().partition(|(name, _)| name == "socket");
    others.sort_by(|one, other| one.0.cmp(&other.0));
    url.set_query(None);
    if !others.is_empty() {
        url.query_pairs_mut().extend_pairs(others);
    }
    Ok((url, Some(sockets.into_iter().next().ok_or_else(invalid)?.1)))
}

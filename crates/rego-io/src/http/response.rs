//! A response as the policy sees it, and how long it may be kept.

use std::time::SystemTime;

use http::header::{self, HeaderMap, HeaderName};
use regogate_rego::value::bytes::{from_bytes, from_text};
use regogate_rego::value::{Value, json, object, yaml};
use serde_json::value::RawValue;

use super::error::SendError;
use super::exchange::Received;
use super::request::{Caching, Decoding};
use crate::memory::{self, Reservation};

const CACHEABLE: [u16; 11] = [200, 203, 204, 206, 300, 301, 404, 405, 410, 414, 501];
const NANOSECONDS: i64 = 1_000_000_000;

pub struct Response {
    pub value: Value,
    /// The memory that it holds.
    pub bytes: usize,
    /// `None` if it may not be kept.
    pub expires_ns: Option<i64>,
    /// The headers that ask whether it has changed.
    pub conditions: HeaderMap,
}

impl Response {
    pub fn new(mut received: Received, decoding: Decoding, caching: Caching, now_ns: i64) -> Result<Self, SendError> {
        received.unzip()?;
        let format = Format::of(&received.headers, decoding);
        let mut room = Reservation::default();
        room.grow(received.body.len() + format.parsed_bytes(&received.body)).map_err(|_| SendError::no_room())?;
        let held_before = memory::held_by_thread();
        let code = received.status.as_u16();
        let value = object([
            ("status", from_text(format!("{code} {}", received.reason).trim_end())),
            ("status_code", u64::from(code).into()),
            ("body", format.parse(&received.body, &mut room)?),
            ("raw_body", from_bytes(&received.body)),
            ("headers", object(shown_headers(&received.headers))),
        ]);
        let conditions = conditions(&received.headers);
        let bytes = memory::held_by_thread().abs_diff(held_before);
        room.settle_at(bytes);
        let expires_ns = expiry(&received.headers, caching, now_ns).filter(|_| CACHEABLE.contains(&code));
        Ok(Self { value, bytes, expires_ns, conditions })
    }

    pub fn is_fresh(&self, now_ns: i64) -> bool {
        self.expires_ns.is_some_and(|expires_ns| now_ns < expires_ns)
    }

    /// This response, once a 304 with these headers has said that it still holds.
    pub fn renewed(&self, headers: &HeaderMap, caching: Caching, now_ns: i64) -> Self {
        let members = |value: &Value| {
            let members = value.as_object().into_iter().flat_map(|members| members.iter());
            members.map(|(name, value)| (name.clone(), value.clone())).collect::<Vec<_>>()
        };
        let merged = object(members(&self.value["headers"]).into_iter().chain(shown_headers(headers)));
        let value = object(members(&self.value).into_iter().chain([("headers".into(), merged)]));
        let mut all_conditions = self.conditions.clone();
        all_conditions.extend(conditions(headers));
        Self { value, bytes: self.bytes, expires_ns: expiry(headers, caching, now_ns), conditions: all_conditions }
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Go's client keeps the headers that frame a message to itself.
fn shown_headers(headers: &HeaderMap) -> impl Iterator<Item = (Value, Value)> {
    let is_chunked = headers.contains_key(header::TRANSFER_ENCODING);
    let closes = text(headers, header::CONNECTION).eq_ignore_ascii_case("close");
    let is_framing = move |name: &HeaderName| match name.as_str() {
        "transfer-encoding" | "content-length" | "trailer" => is_chunked,
        "connection" => closes,
        _ => false,
    };
    headers.keys().filter(move |name| !is_framing(name)).map(|name| {
        let values: Vec<_> = headers.get_all(name).iter().map(|value| from_bytes(value.as_bytes())).collect();
        (name.as_str().into(), values.into())
    })
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Yaml,
    Other,
}

impl Format {
    fn of(headers: &HeaderMap, decoding: Decoding) -> Self {
        let content_type = text(headers, header::CONTENT_TYPE);
        let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let subtype = media_type.strip_prefix("application/");
        let is_json = subtype.is_some_and(|kind| kind == "json" || kind.ends_with("+json"));
        let is_yaml = ["application/yaml", "application/x-yaml"].iter().any(|name| content_type.contains(name));
        if decoding.force_json || is_json {
            Self::Json
        } else if decoding.force_yaml || is_yaml {
            Self::Yaml
        } else {
            Self::Other
        }
    }

    fn parsed_bytes(self, body: &[u8]) -> usize {
        match self {
            Self::Json => memory::parsed_json_bytes(body),
            Self::Yaml => memory::parsed_yaml_bytes(body),
            Self::Other => 0,
        }
    }

    /// Null for a body that is of another type, or malformed.
    fn parse(self, body: &[u8], room: &mut Reservation) -> Result<Value, SendError> {
        match self {
            Self::Json => parse_first_json(body),
            Self::Yaml => str::from_utf8(body).map_or(Ok(Value::Null), |text| parse_first_yaml(text, room)),
            Self::Other => Ok(Value::Null),
        }
    }
}

/// OPA takes the first of several values, and replaces bytes that are not text. Our reader takes only a whole
/// document, so where it fails, the first value is cut out for it.
fn parse_first_json(body: &[u8]) -> Result<Value, SendError> {
    let text = String::from_utf8_lossy(body);
    json::parse(text.as_bytes()).or_else(|_| {
        match serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>().next() {
            Some(Ok(first)) => json::parse(first.get().as_bytes())
                .map_err(|_| SendError::unsupported("a response with broken Unicode, or past the limits on JSON,")),
            _ => Ok(Value::Null),
        }
    })
}

/// `room` holds what the text was estimated to take. Merge keys can make it far more.
fn parse_first_yaml(text: &str, room: &mut Reservation) -> Result<Value, SendError> {
    let held_before = memory::held_by_thread();
    let mut reserved = memory::parsed_yaml_bytes(text.as_bytes());
    let mut check = |more: usize| {
        let needed = memory::held_by_thread().abs_diff(held_before) + more;
        if needed > reserved {
            room.grow(needed).map_err(|_| SendError::no_room())?;
            reserved += needed;
        }
        Ok(())
    };
    match yaml::parse_first_within(text, &mut check)? {
        Err(error) if error.past_limit => Err(SendError::unsupported("a response that is past the limits on YAML")),
        parsed => Ok(parsed.unwrap_or(Value::Null)),
    }
}

fn conditions(headers: &HeaderMap) -> HeaderMap {
    let pairs = [(header::ETAG, header::IF_NONE_MATCH), (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE)];
    // A copy, since the value shares the connection's whole read buffer.
    let copy = |name| header::HeaderValue::from_bytes(headers.get(name)?.as_bytes()).ok();
    pairs.into_iter().filter_map(|(given, asked)| Some((asked, copy(given)?))).collect()
}

fn expiry(headers: &HeaderMap, caching: Caching, now_ns: i64) -> Option<i64> {
    let later = |start: i64, seconds: i32| start.saturating_add(i64::from(seconds) * NANOSECONDS);
    let date = |name| {
        let since_epoch =
            httpdate::parse_http_date(text(headers, name)).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        Some(i64::try_from(since_epoch.as_nanos()).unwrap_or(i64::MAX))
    };
    let control = text(headers, header::CACHE_CONTROL).to_ascii_lowercase();
    let directives = || control.split(',').map(str::trim);
    match (caching, directives().filter_map(|directive| directive.strip_prefix("max-age=")).next_back()) {
        (Caching::Off, _) => None,
        (Caching::Seconds(seconds), _) => Some(later(now_ns, seconds)),
        _ if directives().any(|directive| directive == "no-store") => None,
        (_, Some(age)) => Some(later(date(header::DATE)?, age.parse::<u64>().ok()?.try_into().unwrap_or(i32::MAX))),
        (_, None) => Some(date(header::EXPIRES).unwrap_or(i64::MIN)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_past_a_limit_is_an_error_where_malformed_yaml_is_null() {
        let parse = |text: &str| Format::Yaml.parse(text.as_bytes(), &mut Reservation::default()).ok();
        assert_eq!(parse("a: b: c"), Some(Value::Null));
        assert_eq!(parse(&("[".repeat(300) + &"]".repeat(300))), None);
    }

    #[test]
    fn what_merge_keys_copy_is_reserved() {
        let keys: String = (0..300).map(|n| format!("k{n}: 0, ")).collect();
        let text = format!("[&a {{{keys}}}, {}]", "{<<: *a}, ".repeat(300));
        let mut room = Reservation::default();
        assert!(parse_first_yaml(&text, &mut room).is_ok());
        assert!(room.bytes() > 2 << 20, "{}", room.bytes());
    }
}

//! A certificate's URI, with the fields of Go's `url.URL`.

use percent_encoding::AsciiSet;
use regogate_rego::builtins::uri::{self, FRAGMENT, PATH, escape, unescape};
use regogate_rego::value::{Value, as_str, object};

use crate::jws::Error;

const BAD_URI: Error = Error::Invalid("cannot parse a certificate's URI");

pub struct Uri {
    /// With its port.
    pub host: String,
    pub text: String,
    pub value: Value,
}

/// A path or fragment.
struct Part {
    decoded: Value,
    /// As written, unless that is how Go would write it anyway.
    raw: Value,
    shown: String,
}

impl Part {
    fn read(written: &str, escaped: &'static AsciiSet) -> Result<Self, Error> {
        let decoded = unescape(written).ok_or(BAD_URI)?;
        let usual = escape(as_str(&decoded).unwrap_or_default(), escaped);
        let raw = if usual == written { "" } else { written };
        let shown = if written.contains([' ', '"', '#', '<', '>', '\\', '^', '`', '{', '|', '}']) {
            usual
        } else {
            written.into()
        };
        Ok(Self { decoded, raw: raw.into(), shown })
    }
}

impl Uri {
    pub fn parse(written: &str) -> Result<Self, Error> {
        let uri::Uri { scheme, opaque, authority, host, path, query, fragment } =
            uri::Uri::parse(written).filter(|_| written.is_ascii()).ok_or(BAD_URI)?;
        let host = as_str(&host).unwrap_or_default();
        if host.contains('%') || !host.is_ascii() {
            return Err(Error::Unsupported("a certificate URI with an escape in its host"));
        }
        if !host.is_empty() && host.split('.').any(str::is_empty) {
            return Err(BAD_URI);
        }
        let has_user = authority.is_some_and(|authority| authority.contains('@'));
        let omits_host = !scheme.is_empty() && authority.is_none() && !path.is_empty();
        let path = Part::read(path, PATH)?;
        let fragment = Part::read(fragment, FRAGMENT)?;

        let mut text = if scheme.is_empty() { String::new() } else { format!("{scheme}:") };
        if let Some(authority) = authority.filter(|authority| !authority.is_empty() || !path.shown.is_empty()) {
            text.extend(["//", authority]);
        }
        text.extend([opaque, &path.shown]);
        text.extend(query.into_iter().flat_map(|query| ["?", query]));
        if !fragment.shown.is_empty() {
            text.extend(["#", &fragment.shown]);
        }
        let value = object([
            ("Scheme", scheme.into()),
            ("Opaque", opaque.into()),
            ("User", if has_user { Value::new_object() } else { Value::Null }),
            ("Host", host.into()),
            ("Path", path.decoded),
            ("RawPath", path.raw),
            ("OmitHost", omits_host.into()),
            ("ForceQuery", (query == Some("")).into()),
            ("RawQuery", query.unwrap_or("").into()),
            ("Fragment", fragment.decoded),
            ("RawFragment", fragment.raw),
        ]);
        Ok(Self { host: host.into(), text, value })
    }
}

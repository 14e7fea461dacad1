//! Reading a token's header and payload.

use regogate_rego::value::{Value, as_str, json};

use crate::jws::{Compact, Error};

pub fn object(text: &[u8]) -> Result<Value, Error> {
    match json::parse(text) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Err(_) if serde_json::from_str::<serde::de::IgnoredAny>(&String::from_utf8_lossy(text)).is_ok() => {
            Err(Error::Unsupported("a token with broken Unicode, or past the limits on JSON,"))
        }
        _ => Err(Error::Invalid("a token's header and payload must be JSON objects")),
    }
}

pub fn header(sections: &Compact) -> Result<Value, Error> {
    let header = object(&sections.header()?)?;
    if member(&header, "enc").is_some() { Err(Error::Invalid("the token is encrypted (JWE)")) } else { Ok(header) }
}

pub fn member<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let Value::Object(members) = object else { return None };
    members.iter().find(|(key, _)| as_str(key) == Some(name)).map(|(_, value)| value)
}

/// Empty if the header lacks it.
pub fn text<'a>(header: &'a Value, name: &str) -> Result<&'a str, Error> {
    member(header, name).map_or(Some(""), as_str).ok_or(Error::Invalid("a header parameter must be a string"))
}

/// The parameters that verification reads.
pub struct Parameters<'a> {
    pub alg: &'a str,
    pub kid: &'a str,
    pub nests_a_token: bool,
    /// Whether `crit` names a parameter that is present and that we do not know.
    pub has_unknown_critical: bool,
}

impl<'a> Parameters<'a> {
    pub fn read(header: &'a Value) -> Result<Self, Error> {
        text(header, "typ")?;
        let critical: Vec<&str> = match member(header, "crit") {
            None => Vec::new(),
            Some(Value::Array(names)) if names.first().and_then(as_str).is_some() => {
                names.iter().map_while(as_str).collect()
            }
            Some(_) => return Err(Error::Invalid("crit must be a list of strings")),
        };
        let is_unknown = |name: &&str| {
            !["alg", "kid", "typ", "cty", "crit"].contains(name)
                && matches!(header, Value::Object(members) if members.contains_key(&Value::from(*name)))
        };
        Ok(Self {
            alg: text(header, "alg")?,
            kid: text(header, "kid")?,
            nests_a_token: text(header, "cty")?.eq_ignore_ascii_case("JWT"),
            has_unknown_critical: critical.iter().any(is_unknown),
        })
    }
}

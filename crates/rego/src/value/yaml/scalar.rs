//! What a YAML scalar means, by the rules of go-yaml 2, which OPA reads with.

use super::super::{Value, bytes, parse_number, shortest_float};

#[derive(Clone)]
pub enum Scalar {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    /// Holds a string.
    Text(Value),
}

impl Scalar {
    pub fn read(text: &str, plain: bool, tag: Option<&str>) -> Result<Self, &'static str> {
        let Some(tag) = tag else {
            return Ok(if plain { Self::plain(text) } else { Self::Text(text.into()) });
        };
        match (tag.strip_prefix("tag:yaml.org,2002:").unwrap_or_default(), Self::plain(text)) {
            ("binary", _) => {
                let encoded = text.replace(['\r', '\n'], "");
                let decoded = data_encoding::BASE64.decode(encoded.as_bytes()).map_err(|_| "!!binary is not base64")?;
                let raw = bytes::from_bytes(&decoded);
                Ok(Self::Text(bytes::to_text(super::super::as_str(&raw).unwrap_or_default()).as_ref().into()))
            }
            ("float", Self::Integer(whole)) => Ok(Self::Float(whole as f64)),
            ("null", scalar @ Self::Null)
            | ("bool", scalar @ Self::Bool(_))
            | ("int", scalar @ Self::Integer(_))
            | ("float", scalar @ Self::Float(_))
            | ("timestamp", scalar @ Self::Text(_)) => Ok(scalar),
            ("null" | "bool" | "int" | "float" | "timestamp", _) => Err("value does not fit its tag"),
            _ => Ok(Self::Text(text.into())),
        }
    }

    /// What `text` means without quotes or a tag.
    pub fn plain(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Self::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Self::Bool(false),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            _ => number(text).unwrap_or_else(|| Self::Text(text.into())),
        }
    }

    pub fn into_value(self) -> Result<Value, &'static str> {
        match self {
            Self::Null => Ok(Value::Null),
            Self::Bool(truth) => Ok(Value::Bool(truth)),
            Self::Integer(whole) => Ok(Value::from(whole)),
            Self::Float(float) => parse_number(&format!("{float:e}")).ok_or("JSON has no infinity or NaN"),
            Self::Text(text) => Ok(text),
        }
    }

    pub fn into_key(self) -> Result<Value, &'static str> {
        Ok(match self {
            Self::Null => return Err("a key cannot be null"),
            Self::Bool(truth) => truth.to_string().into(),
            Self::Integer(whole) => i64::try_from(whole).map_err(|_| "key is too large a number")?.to_string().into(),
            Self::Float(float) => match float as f32 {
                narrow if narrow.is_nan() => ".nan".into(),
                f32::INFINITY => ".inf".into(),
                f32::NEG_INFINITY => "-.inf".into(),
                narrow => shortest_float(narrow, 6).into(),
            },
            Self::Text(text) => text,
        })
    }
}

fn number(text: &str) -> Option<Scalar> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let digits = text.replace('_', "");
    let float = || digits.parse().ok().filter(|float: &f64| float.is_finite()).map(Scalar::Float);
    if text.starts_with('.') {
        let between_digits = |part: &str| part.starts_with(char::is_numeric) && part.ends_with(char::is_numeric);
        let well_separated = !text.contains('_')
            || text
                .split(['.', 'e', 'E', '+', '-'])
                .flat_map(|run| run.split('_').filter(|_| run.contains('_')))
                .all(between_digits);
        return float().filter(|_| well_separated);
    }
    integer(&digits).map(Scalar::Integer).or_else(float)
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    let whole = if text.starts_with('-') { -size } else { size };
    (unsigned.len() == text.len() || i64::try_from(whole).is_ok()).then_some(whole)
}

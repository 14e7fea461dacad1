//! What a YAML scalar means, by the rules of go-yaml 3, which OPA reads with: YAML 1.2's words, and 1.1's numbers.

use jiff::fmt::temporal::Pieces;

use super::super::bytes::{from_bytes, from_text, to_text};
use super::super::number::{from_decimal, shortest_decimal};
use super::super::{Value, as_str, shortest_float};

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
        let Some(tag) = tag.filter(|tag| *tag != "!") else {
            return Ok(if plain { Self::plain(text) } else { Self::Text(from_text(text)) });
        };
        match (tag.strip_prefix("tag:yaml.org,2002:").unwrap_or_default(), Self::plain(text)) {
            ("binary", _) => {
                let encoded = text.replace(['\r', '\n'], "");
                let decoded = data_encoding::BASE64.decode(encoded.as_bytes()).map_err(|_| "!!binary is not base64")?;
                let raw = from_bytes(&decoded);
                Ok(Self::Text(from_text(&to_text(as_str(&raw).unwrap_or_default()))))
            }
            ("float", Self::Integer(whole)) if i64::try_from(whole).is_ok() => Ok(Self::Float(whole as f64)),
            ("null", scalar @ Self::Null)
            | ("bool", scalar @ Self::Bool(_))
            | ("int", scalar @ Self::Integer(_))
            | ("float", scalar @ Self::Float(_)) => Ok(scalar),
            ("timestamp", _) if let Some(time) = timestamp(text) => Ok(Self::Text(time.into())),
            ("null" | "bool" | "int" | "float" | "timestamp", _) => Err("value does not fit its tag"),
            _ => Ok(Self::Text(from_text(text))),
        }
    }

    /// What `text` means without quotes or a tag.
    pub fn plain(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "true" | "True" | "TRUE" => Self::Bool(true),
            "false" | "False" | "FALSE" => Self::Bool(false),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            _ => number(text).unwrap_or_else(|| Self::Text(from_text(text))),
        }
    }

    pub fn into_value(self) -> Result<Value, &'static str> {
        match self {
            Self::Null => Ok(Value::Null),
            Self::Bool(truth) => Ok(Value::Bool(truth)),
            Self::Integer(whole) => Ok(Value::from(whole)),
            Self::Float(float) => {
                shortest_decimal(float).as_ref().and_then(from_decimal).ok_or("JSON has no infinity or NaN")
            }
            Self::Text(text) => Ok(text),
        }
    }

    pub fn into_key(self) -> Result<Value, &'static str> {
        Ok(match self {
            Self::Null => return Err("a key cannot be null"),
            Self::Bool(truth) => truth.to_string().into(),
            Self::Integer(whole) => whole.to_string().into(),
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

/// The truth that a word had in YAML 1.1, and no longer has.
pub fn old_boolean(word: &str) -> Option<bool> {
    match word {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

/// Whether only YAML 1.1 could take the text for a number: it has a leading zero, or `_` between digits.
pub fn is_old_number(text: &str) -> bool {
    let after_zero = text.trim_start_matches(['+', '-']).strip_prefix('0').unwrap_or_default();
    text.contains('_') || after_zero.starts_with(|next: char| next.is_ascii_digit())
}

/// A date or a time in RFC 3339's form, which is how OPA shows one that has the tag.
fn timestamp(text: &str) -> Option<String> {
    let pieces = Pieces::parse(text).ok()?;
    let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some(match pieces.to_numeric_offset().filter(|offset| !offset.is_zero()) {
        Some(offset) => offset.to_timestamp(time).ok()?.display_with_offset(offset).to_string(),
        None => format!("{time}Z"),
    })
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

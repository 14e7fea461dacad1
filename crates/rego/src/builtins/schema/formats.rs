//! The values of `format` that OPA checks, as loosely as it checks them.

use std::net::IpAddr;
use std::sync::LazyLock;

use uuid::Uuid;

use crate::builtins::pattern::{Syntax, cached};
use crate::builtins::time::RFC3339;
use crate::builtins::time::read::read;
use crate::builtins::uri::{Uri, unescape};
use crate::builtins::{BuiltinError, Context};
use crate::value::as_str;

const DATE: &str = "2006-01-02";
const TIMES: [&str; 2] = ["15:04:05", "15:04:05Z07:00"];

/// RFC 5322's mailbox, with or without a display name, alone or as a group's only member.
static MAILBOX: LazyLock<String> = LazyLock::new(|| {
    let atom = r#"[^\x00-\x20\x7F()<>\[\]:;@\\,."]+"#;
    let quoted = r#"(?:[^\x00-\x08\x0A-\x1F\x7F"\\]|\\[^\x00-\x08\x0A-\x1F\x7F])"#;
    let gap = r"(?:[ \t]|\((?:[^()\\]|\\.|\([^()]*\))*\))*";
    let dotted = format!(r"{atom}(?:\.{atom})*");
    let address = format!(r#"[ \t]*(?:{dotted}|"{quoted}+")@[ \t]*(?:{dotted}|\[[0-9A-Fa-f:.]+\])"#);
    let word = format!(r#"(?:{atom}|\.|"{quoted}*")"#);
    let name = format!(r"[ \t]*{word}(?:{gap}{word})*{gap}");
    let mailbox = format!(r"(?:{address}|(?:{name}|[ \t]*)<{address}>){gap}");
    format!("^(?:{mailbox}|{name}:{mailbox};{gap})$")
});

pub fn fits(context: &Context, format: &str, text: &str) -> Result<bool, BuiltinError> {
    let is_time = |layouts: &[&str]| layouts.iter().any(|layout| read(layout.as_bytes(), text.as_bytes()).is_some());
    let uri = || Uri::parse(text).filter(|_| !text.contains('\\'));
    Ok(match format {
        "date" => is_time(&[DATE]),
        "time" => is_time(&TIMES),
        "date-time" => is_time(&[RFC3339, DATE]) || is_time(&TIMES),
        "hostname" => text.len() < 256 && text.split('.').all(is_label),
        "email" | "idn-email" => cached(&Syntax::Regex, &MAILBOX)?.is_match(context, text)? && has_sound_literal(text),
        "ipv4" => text.contains('.') && text.parse::<IpAddr>().is_ok(),
        "ipv6" => text.contains(':') && text.parse::<IpAddr>().is_ok(),
        "uri" | "iri" => uri().is_some_and(|uri| !uri.scheme.is_empty()),
        "uri-reference" | "iri-reference" => uri().is_some(),
        "uri-template" => uri().and_then(|uri| unescape(uri.path)).is_some_and(|path| {
            as_str(&path).and_then(|path| path.rsplit_once('{')).is_none_or(|(_, rest)| rest.contains('}'))
        }),
        "uuid" => text.len() == 36 && Uuid::try_parse(text).is_ok(),
        "regex" => Syntax::Regex.accepts(text)?,
        "json-pointer" => is_pointer(text),
        "relative-json-pointer" => {
            let (levels, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
            matches!(levels.as_bytes(), [b'0'] | [b'1'..=b'9', ..]) && (rest == "#" || is_pointer(rest))
        }
        _ => true,
    })
}

fn is_label(label: &str) -> bool {
    (1..64).contains(&label.len())
        && label.trim_matches('-') == label
        && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// A domain in brackets has to be an address.
fn has_sound_literal(mailbox: &str) -> bool {
    let literal =
        mailbox.rsplit_once('@').and_then(|(_, domain)| domain.trim_start().strip_prefix('[')?.split_once(']'));
    literal.is_none_or(|(address, _)| address.parse::<IpAddr>().is_ok())
}

fn is_pointer(text: &str) -> bool {
    (text.is_empty() || text.starts_with('/')) && text.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']))
}

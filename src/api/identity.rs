//! Who a caller says it is, in the form that OPA gives `system.authz`.

use std::sync::Arc;

use axum::http::header;
use axum::http::request::Parts;
use regogate_rego::builtins::Context;
use regogate_rego::value::{as_str, items};
use regogate_rego::{Environment, Value};
use regogate_rego_io::{HOST, memory};
use regogate_runtime::net::ClientChain;

use super::access::Authentication;

/// The attributes of a subject in the order that Go writes them, each with its short name.
const ATTRIBUTES: [(&str, &str); 9] = [
    ("SerialNumber", "SERIALNUMBER"),
    ("CommonName", "CN"),
    ("OrganizationalUnit", "OU"),
    ("Organization", "O"),
    ("PostalCode", "POSTALCODE"),
    ("StreetAddress", "STREET"),
    ("Locality", "L"),
    ("Province", "ST"),
    ("Country", "C"),
];

/// The input's members `identity` and `client_certificates`, where the caller has them.
pub fn members(scheme: Authentication, head: &Parts, environment: &Arc<Environment>) -> Vec<(&'static str, Value)> {
    match scheme {
        Authentication::Off => Vec::new(),
        Authentication::Token => Vec::from_iter(bearer_token(head).map(|token| ("identity", token.into()))),
        Authentication::Tls => {
            let Some(certificates) = certificates(head, environment) else { return Vec::new() };
            let subject = distinguished_name(&certificates[0]["Subject"]);
            vec![("identity", subject.into()), ("client_certificates", certificates)]
        }
    }
}

fn bearer_token(head: &Parts) -> Option<&str> {
    let rest = str::from_utf8(head.headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?.strip_prefix("Bearer")?;
    let token = rest.trim_ascii_start();
    let is_one_word = !token.is_empty() && !token.contains([' ', '\t']);
    (token.len() < rest.len() && is_one_word).then_some(token)
}

/// As `crypto.x509.parse_certificates` gives them.
fn certificates(head: &Parts, environment: &Arc<Environment>) -> Option<Value> {
    let ClientChain(chain) = head.extensions.get::<ClientChain>().filter(|chain| !chain.0.is_empty())?;
    let der: Vec<u8> = chain.iter().flat_map(|certificate| certificate.iter().copied()).collect();
    let parse = HOST.find("crypto.x509.parse_certificates")?;
    let context = Context::new(memory::held_by_thread, environment.clone(), None);
    parse(&context, &[data_encoding::BASE64.encode(&der).into()]).ok()
}

/// In the syntax of RFC 2253, such as `CN=opal,O=Shop\, Inc.`.
fn distinguished_name(subject: &Value) -> String {
    let attribute = |(field, name): (&str, &str)| {
        let values = &subject[field];
        let single = as_str(values).filter(|text| !text.is_empty());
        let texts = single.into_iter().chain(items(values).filter_map(|(_, value)| as_str(value)));
        texts.map(|text| format!("{name}={}", escaped(text))).collect::<Vec<_>>().join("+")
    };
    ATTRIBUTES.into_iter().map(attribute).filter(|text| !text.is_empty()).collect::<Vec<_>>().join(",")
}

fn escaped(text: &str) -> String {
    let mut written = String::new();
    for (at, letter) in text.char_indices() {
        let is_special = match letter {
            ' ' => at == 0 || at + 1 == text.len(),
            '#' => at == 0,
            other => ",+\"\\<>;".contains(other),
        };
        written.extend(is_special.then_some('\\'));
        written.push(letter);
    }
    written
}

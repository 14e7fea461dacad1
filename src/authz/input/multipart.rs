//! `multipart/form-data` as an object of arrays.

use std::collections::BTreeMap;
use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::HeaderMap;

use super::body::{Media, lossy, parse_json};
use super::url::grouped;
use crate::authz::Fault;
use crate::rego::Value;

const MAX_PARTS: usize = 10_000;

pub fn parse(content: &[u8], content_type: &str) -> Result<Value, Fault> {
    // Go allows blanks before each `;`, and multer does not.
    let content_type = content_type.split(';').map(str::trim_end).collect::<Vec<_>>().join(";");
    let boundary = match multer::parse_boundary(content_type) {
        Ok(boundary) => boundary,
        Err(multer::Error::NoBoundary) => return Ok(Value::Null),
        Err(_) => return Err(malformed()),
    };
    let whole = stream::iter([Ok::<_, Infallible>(Bytes::copy_from_slice(content))]);
    // All of the body is there, so nothing waits.
    parts(multer::Multipart::new(whole, boundary)).now_or_never().ok_or_else(malformed)?
}

async fn parts(mut reader: multer::Multipart<'_>) -> Result<Value, Fault> {
    let mut values = BTreeMap::<Value, Vec<Value>>::new();
    while let Some(part) = reader.next_field().await.map_err(|_| malformed())? {
        if part.index() == MAX_PARTS {
            return Err(Fault::request("the multipart body has more than 10,000 parts"));
        }
        let disposition = lower_case(part.headers(), "content-disposition").replace("filename", "");
        // A name that the upstream may read and we cannot would hide a field from the policy.
        if disposition.contains("name*") || part.name().is_none() && disposition.contains("name") {
            return Err(malformed());
        }
        let name = part.name().filter(|name| !name.is_empty() && disposition.starts_with("form-data"));
        let Some(name) = name.map(|name| lossy(name.as_bytes())) else { continue };
        let is_json = Media::of(lower_case(part.headers(), "content-type").as_bytes()) == Some(Media::Json);
        let is_quoted = lower_case(part.headers(), "content-transfer-encoding") == "quoted-printable";
        let mut content = part.bytes().await.map_err(|_| malformed())?;
        if is_quoted {
            content = unquote(&content).into();
        }
        values.entry(name).or_default().push(if is_json { parse_json(&content)? } else { lossy(&content) });
    }
    Ok(grouped(values))
}

fn lower_case(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase()).unwrap_or_default()
}

/// Decodes quoted-printable, as Go's reader does unasked.
fn unquote(mut rest: &[u8]) -> Vec<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut decoded = Vec::with_capacity(rest.len());
    loop {
        rest = match rest {
            [] => return decoded,
            [b'=', b'\r', b'\n', after @ ..] | [b'=', b'\n', after @ ..] => after,
            [b'=', high, low, after @ ..] if let (Some(high), Some(low)) = (digit(*high), digit(*low)) => {
                decoded.push((high * 16 + low) as u8);
                after
            }
            [byte, after @ ..] => {
                decoded.push(*byte);
                after
            }
        };
    }
}

fn malformed() -> Fault {
    Fault::request("the multipart body is malformed")
}

//! `providers.aws.sign_req`: AWS Signature Version 4 on an argument of `http.send`. As in OPA, the path, the query and
//! the headers are signed as they are written, without AWS's normalisation.

use std::collections::BTreeMap;

use aws_lc_rs::{digest, hmac};
use data_encoding::HEXLOWER;
use jiff::Timestamp;
use regogate_rego::builtins::uri::{self, PATH, Uri};
use regogate_rego::builtins::{Args, BuiltinError, BuiltinResult, BuiltinTable, Context, marshal_json, undefined};
use regogate_rego::value::bytes::to_bytes;
use regogate_rego::value::{Value, as_str, object};

use crate::http::is_parameter;

pub(super) const TABLE: BuiltinTable = &[("providers.aws.sign_req", sign_request)];

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// Proxies may change these.
const UNSIGNED_HEADERS: [&str; 3] = ["authorization", "user-agent", "x-amzn-trace-id"];

fn sign_request(context: &Context, args: &[Value]) -> BuiltinResult {
    let parameters = args.object(0)?;
    if !parameters.iter().all(|(name, _)| as_str(name).is_some_and(is_parameter)) {
        return Err(undefined("invalid request parameter"));
    }
    let request = args.value(0);
    let config = args.value(1);
    let service = required(config, "aws_service")?;
    let time = Timestamp::from_nanosecond(args.integer(2)?.into()).map_err(|_| undefined("invalid time"))?;
    let instant = time.strftime("%Y%m%dT%H%M%SZ").to_string();
    let url = Uri::parse(required(request, "url")?).ok_or_else(|| undefined("invalid URL"))?;
    let payload_hash = payload_hash(context, request, config)?;

    let mut added = vec![("host", text_or_empty(&url.host)), ("x-amz-date", &instant)];
    if matches!(service, "s3" | "glacier") {
        added.push(("x-amz-content-sha256", &payload_hash));
    }
    if let Some(token) = as_str(&config["aws_session_token"]).filter(|token| !token.is_empty()) {
        added.push(("x-amz-security-token", token));
    }
    let given = given_headers(request)?;
    let mut signed: BTreeMap<String, &str> = added.iter().map(|(name, value)| ((*name).into(), *value)).collect();
    signed.extend(given.iter().map(|(name, value)| (name.to_lowercase(), *value)));
    signed.retain(|name, _| !UNSIGNED_HEADERS.contains(&name.as_str()));
    let signed_names = signed.keys().map(String::as_str).collect::<Vec<_>>().join(";");

    let canonical_request = [
        required(request, "method")?,
        &escaped_path(url.path),
        url.query.unwrap_or_default(),
        &signed.iter().map(|(name, value)| format!("{name}:{value}\n")).collect::<String>(),
        &signed_names,
        &payload_hash,
    ];
    let day = time.strftime("%Y%m%d").to_string();
    let scope = [day.as_str(), required(config, "aws_region")?, service, "aws4_request"];
    let to_sign = [ALGORITHM, &instant, &scope.join("/"), &sha256(&canonical_request.join("\n"))].join("\n");
    let signature = signature(required(config, "aws_secret_access_key")?, &scope, &to_sign);
    let credential = format!("{}/{}", required(config, "aws_access_key")?, scope.join("/"));
    let authorization =
        format!("{ALGORITHM} Credential={credential},SignedHeaders={signed_names},Signature={signature}");

    let headers = given.into_iter().chain([("Authorization", authorization.as_str())]).chain(added);
    let headers = object(headers.map(|(name, value)| (name, value.into())));
    let kept = parameters.iter().map(|(name, value)| (name.clone(), value.clone()));
    Ok(object(kept.chain([("headers".into(), headers)])))
}

fn required<'a>(members: &'a Value, name: &str) -> Result<&'a str, BuiltinError> {
    as_str(&members[name]).ok_or_else(|| undefined(format!("{name} must be a string")))
}

/// OPA reads what should be a string, and is not, as an empty one.
fn text_or_empty(value: &Value) -> &str {
    as_str(value).unwrap_or_default()
}

fn given_headers(request: &Value) -> Result<Vec<(&str, &str)>, BuiltinError> {
    match &request["headers"] {
        Value::Undefined => Ok(Vec::new()),
        Value::Object(headers) => {
            Ok(headers.iter().map(|(name, value)| (text_or_empty(name), text_or_empty(value))).collect())
        }
        _ => Err(undefined("headers must be an object")),
    }
}

fn payload_hash(context: &Context, request: &Value, config: &Value) -> Result<String, BuiltinError> {
    match config["disable_payload_signing"] {
        Value::Bool(true) => return Ok("UNSIGNED-PAYLOAD".into()),
        Value::Bool(false) | Value::Undefined => {}
        _ => return Err(undefined("disable_payload_signing must be a boolean")),
    }
    let payload = match (&request["raw_body"], &request["body"]) {
        (Value::Undefined, body) if *body != Value::Undefined => marshal_json(context, body)?,
        (raw_body, _) => raw_body.clone(),
    };
    Ok(sha256(text_or_empty(&payload)))
}

/// Go keeps a path as it is written if that is a valid encoding, and otherwise encodes all of it anew.
fn escaped_path(written: &str) -> String {
    if written.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~!$&'()*+,;=:@[]%/".contains(&byte)) {
        return written.into();
    }
    uri::unescape(written).map(|path| uri::escape(text_or_empty(&path), PATH)).unwrap_or_default()
}

fn sha256(text: &str) -> String {
    HEXLOWER.encode(digest::digest(&digest::SHA256, &to_bytes(text)).as_ref())
}

/// The key is derived from the secret by each part of the scope in turn.
fn signature(secret: &str, scope: &[&str], text: &str) -> String {
    let mac = |key: Vec<u8>, message: &&str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), &to_bytes(message)).as_ref().to_vec()
    };
    let key = scope.iter().fold([b"AWS4", &*to_bytes(secret)].concat(), mac);
    HEXLOWER.encode(&mac(key, &text))
}

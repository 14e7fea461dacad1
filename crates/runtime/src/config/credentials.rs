//! A service's `credentials`: a bearer token, or how to get one by OAuth2.

use std::path::PathBuf;

use http::HeaderMap;
use serde_json::{Map, Value};

use super::keys::{ConfiguredKeys, Secret};
use super::section::Section;

const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

#[derive(Debug, Clone, PartialEq)]
pub enum ServiceCredentials {
    Bearer { scheme: String, token: TokenSetting },
    OAuth2(Box<OAuth2>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum TokenSetting {
    Given(Secret),
    /// Read for each use, since it is rotated.
    File(PathBuf),
}

#[derive(Debug, Clone, PartialEq)]
pub struct OAuth2 {
    pub token_url: Secret,
    pub client_id: Option<String>,
    pub scopes: Vec<String>,
    pub headers: HeaderMap,
    pub parameters: Vec<(String, Secret)>,
    pub proof: Proof,
}

/// What the client shows the token endpoint.
#[derive(Debug, Clone, PartialEq)]
pub enum Proof {
    ClientSecret(Secret),
    Assertion {
        kind: String,
        token: TokenSetting,
    },
    /// An assertion that is signed here: the grant itself under `jwt_bearer`, or else the client's proof.
    Signed {
        is_grant: bool,
        kind: String,
        signer: Signer,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Signer {
    pub algorithm: &'static str,
    pub key: Secret,
    pub thumbprint: Option<Vec<u8>>,
    pub claims: Map<String, Value>,
    pub with_jti: bool,
}

/// `section` is refused if it has a key that nothing has read by the end.
pub fn read(mut section: Section, keys: &ConfiguredKeys) -> Option<ServiceCredentials> {
    let bearer = section.section("bearer");
    let oauth2 = section.section("oauth2");
    if bearer.is_given() && oauth2.is_given() {
        section.error("bearer", "and oauth2 cannot both be given");
    }
    // Cloud signers, and misspellings: a request must not go out without the credentials that were meant.
    section.finish_strictly();
    match (bearer.is_given(), oauth2.is_given()) {
        (true, _) => read_bearer(bearer),
        (_, true) => read_oauth2(oauth2, keys).map(|oauth2| ServiceCredentials::OAuth2(oauth2.into())),
        _ => None,
    }
}

fn token(section: &mut Section, given: &'static str, file: &'static str) -> Option<TokenSetting> {
    let text = section.word(given);
    let path = section.text(file);
    if text.is_some() && path.is_some() {
        section.error(given, format!("and {file} cannot both be given"));
    }
    text.map(|text| TokenSetting::Given(text.into())).or(path.map(|path| TokenSetting::File(path.into())))
}

fn read_bearer(mut section: Section) -> Option<ServiceCredentials> {
    let scheme = section.text("scheme").unwrap_or("Bearer");
    let token = token(&mut section, "token", "token_path");
    if token.is_none() {
        section.error("token", "or token_path must be given");
    }
    section.finish();
    Some(ServiceCredentials::Bearer { scheme: scheme.into(), token: token? })
}

fn read_oauth2(mut section: Section, keys: &ConfiguredKeys) -> Option<OAuth2> {
    for signer in ["aws_kms", "aws_signing", "azure_keyvault", "azure_signing"] {
        if section.get(signer).is_some() {
            section.error(signer, "is not supported");
        }
    }
    let token_url = section.url("token_url", &["https"]);
    let client_id = section.word("client_id");
    let scopes = section.texts("scopes");
    let headers = section.headers("additional_headers");
    let parameters = section.pairs("additional_parameters").into_iter().map(|(key, value)| (key, value.into()));
    let proof = proof(&mut section, keys);
    if client_id.is_none() && matches!(proof, Some(Proof::ClientSecret(_) | Proof::Assertion { .. })) {
        section.error("client_id", "must be given");
    }
    section.finish();
    Some(OAuth2 { token_url, client_id, scopes, headers, parameters: parameters.collect(), proof: proof? })
}

fn proof(section: &mut Section, keys: &ConfiguredKeys) -> Option<Proof> {
    let grant = section.text("grant_type").unwrap_or("client_credentials");
    let kind = section.text("client_assertion_type").unwrap_or(JWT_ASSERTION).to_owned();
    let secret = section.word("client_secret");
    let signer = signer(section, keys);
    let (name, problem) = match (grant, signer, secret, token(section, "client_assertion", "client_assertion_path")) {
        ("jwt_bearer", Some(signer), ..) => return Some(Proof::Signed { is_grant: true, kind, signer }),
        ("client_credentials", Some(signer), None, None) => {
            return Some(Proof::Signed { is_grant: false, kind, signer });
        }
        ("client_credentials", None, Some(secret), None) => return Some(Proof::ClientSecret(secret.into())),
        ("client_credentials", None, None, Some(token)) => return Some(Proof::Assertion { kind, token }),
        ("jwt_bearer", ..) => ("signing_key", "must be given for the grant type jwt_bearer"),
        ("client_credentials", ..) => {
            ("client_secret", "or signing_key, client_assertion or client_assertion_path must be given, and only one")
        }
        _ => ("grant_type", "must be client_credentials or jwt_bearer"),
    };
    section.error(name, problem);
    None
}

fn signer(section: &mut Section, keys: &ConfiguredKeys) -> Option<Signer> {
    let thumbprint = section.typed("thumbprint", "hexadecimal digits", |value| {
        data_encoding::HEXLOWER_PERMISSIVE.decode(value.as_str()?.as_bytes()).ok()
    });
    let claims = section.typed("additional_claims", "a mapping", Value::as_object).cloned().unwrap_or_default();
    let with_jti = section.flag("include_jti_claim");
    let id = section.text("signing_key")?;
    let Some((algorithm, key)) = keys.get(id).and_then(|key| Some((key.algorithm, key.signing.clone()?))) else {
        section.error("signing_key", "must name one of `keys` that has a private_key");
        return None;
    };
    Some(Signer { algorithm, key, thumbprint: thumbprint.filter(|bytes| !bytes.is_empty()), claims, with_jti })
}

//! `credentials.oauth2`: how to get a token from an OAuth2 token endpoint.

use http::HeaderMap;
use serde_json::{Map, Value};

use super::{TokenSetting, token};
use crate::config::keys::{ConfiguredKeys, Secret};
use crate::config::section::Section;

const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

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

pub fn read(mut section: Section, keys: &ConfiguredKeys) -> Option<OAuth2> {
    for signer in ["aws_kms", "aws_signing", "azure_keyvault", "azure_signing"] {
        if section.get(signer).is_some() {
            section.error(signer, "is not supported: use signing_key, or client_assertion_path");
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

//! Tokens from an OAuth2 token endpoint.

use aws_lc_rs::hmac;
use data_encoding::{BASE64, BASE64URL, BASE64URL_NOPAD};
use http::{HeaderValue, Method, header};
use regogate_rego_io::jws::{Algorithm, PrivateKey, encoding};
use serde_json::json;
use url::Url;

use super::renewal::{Grant, TokenReply};
use super::transport::{ServiceRequest, Transport, authorization};
use super::{ServiceError, read_token};
use crate::config::credentials::oauth2::{OAuth2, Proof, Signer};

const ASSERTION_SECONDS: i64 = 600;

pub async fn token(oauth2: &OAuth2, transport: &Transport) -> Result<Grant<HeaderValue>, ServiceError> {
    let url = Url::parse(oauth2.token_url.reveal()).map_err(|_| ServiceError::Invalid("token_url is not a URL"))?;
    let mut request = ServiceRequest::for_credentials(Method::POST, url);
    request.private_headers = oauth2.headers.clone();
    if let Proof::ClientSecret(secret) = &oauth2.proof {
        let pair = format!("{}:{}", oauth2.client_id.as_deref().unwrap_or_default(), secret.reveal());
        request.private_headers.insert(header::AUTHORIZATION, authorization("Basic", &BASE64.encode(pair.as_bytes()))?);
    }
    let reply = TokenReply::parse(&transport.ask(request.with_form(form(oauth2).await?)?).await?)?;
    if !reply.text("token_type").is_some_and(|kind| kind.eq_ignore_ascii_case("bearer")) {
        return Err(ServiceError::Invalid("the reply has no bearer token"));
    }
    reply.bearer()
}

async fn form(oauth2: &OAuth2) -> Result<String, ServiceError> {
    let scope = (!oauth2.scopes.is_empty()).then(|| oauth2.scopes.join(" "));
    let by_assertion = |kind: &str, assertion| {
        let fields = [
            ("grant_type", "client_credentials".into()),
            ("client_assertion_type", kind.to_owned()),
            ("client_assertion", assertion),
        ];
        fields.into_iter().chain(oauth2.client_id.clone().map(|id| ("client_id", id))).collect()
    };
    let mut fields: Vec<(&str, String)> = match &oauth2.proof {
        Proof::ClientSecret(_) => vec![("grant_type", "client_credentials".into())],
        Proof::Assertion { kind, token } => by_assertion(kind, read_token(token).await?),
        Proof::Signed { is_grant: false, kind, signer } => by_assertion(kind, assertion(signer, scope.as_deref())?),
        Proof::Signed { is_grant: true, signer, .. } => vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer".into()),
            ("assertion", assertion(signer, scope.as_deref())?),
        ],
    };
    let is_overridden = oauth2.parameters.iter().any(|(name, _)| name == "scope");
    fields.extend(scope.filter(|_| !is_overridden).map(|scope| ("scope", scope)));
    fields.extend(oauth2.parameters.iter().map(|(name, value)| (name.as_str(), value.reveal().into())));
    Ok(form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish())
}

fn assertion(signer: &Signer, scope: Option<&str>) -> Result<String, ServiceError> {
    let now = jiff::Timestamp::now().as_second();
    let mut claims = signer.claims.clone();
    claims.entry("iat").or_insert(now.into());
    claims.entry("exp").or_insert((now + ASSERTION_SECONDS).into());
    claims.extend(scope.map(|scope| ("scope".into(), scope.into())));
    claims.extend(signer.with_jti.then(|| ("jti".into(), uuid::Uuid::new_v4().to_string().into())));
    let header = match &signer.thumbprint {
        Some(thumbprint) => json!({"typ": "JWT", "alg": signer.algorithm, "x5t": BASE64URL.encode(thumbprint)}),
        None => json!({"typ": "JWT", "alg": signer.algorithm}),
    };
    let signed = [header, claims.into()].map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
    let signature = sign(signer, signed.as_bytes());
    let signature =
        signature.ok_or(ServiceError::Invalid("the signing_key is not a PEM private key for its algorithm"))?;
    Ok(format!("{signed}.{}", BASE64URL_NOPAD.encode(&signature)))
}

fn sign(signer: &Signer, message: &[u8]) -> Option<Vec<u8>> {
    let key = signer.key.reveal().as_bytes();
    match Algorithm::named(signer.algorithm)? {
        Algorithm::Hmac(sha) => Some(hmac::sign(&hmac::Key::new(sha.hmac(), key), message).as_ref().to_vec()),
        other => encoding::pem_blocks(key).iter().find_map(PrivateKey::from_block)?.ok()?.sign(other, message).ok(),
    }
}

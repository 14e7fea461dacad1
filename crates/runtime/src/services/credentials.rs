//! The `Authorization` header of a service: a bearer token, or one from an OAuth2 token endpoint.

use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use data_encoding::{BASE64, BASE64URL, BASE64URL_NOPAD};
use http::{HeaderMap, HeaderValue, Method, header};
use regogate_rego_io::jws::{Algorithm, PrivateKey, encoding};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use url::Url;

use super::transport::{ServiceRequest, Transport};
use super::{ServiceError, read_file};
use crate::config::credentials::{OAuth2, Proof, ServiceCredentials, Signer, TokenSetting};
use crate::config::services::ClientTls;

const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TOKEN_BYTES: u64 = 1 << 20;
/// A token is replaced this long before it expires.
const MARGIN: Duration = Duration::from_secs(10);
const ASSERTION_SECONDS: i64 = 600;

pub struct TokenProvider {
    credentials: ServiceCredentials,
    token_endpoint: Transport,
    granted: Mutex<Option<Granted>>,
}

struct Granted {
    header: HeaderValue,
    at: Instant,
    lifetime: Duration,
}

impl TokenProvider {
    pub fn new(credentials: ServiceCredentials, tls: &ClientTls) -> Self {
        // The token endpoint is often a public one, beside a service with a CA of its own.
        let token_endpoint = Transport::new(ClientTls { system_ca_required: true, ..tls.clone() });
        Self { credentials, token_endpoint, granted: Mutex::default() }
    }

    pub async fn header(&self) -> Result<HeaderValue, ServiceError> {
        let oauth2 = match &self.credentials {
            ServiceCredentials::Bearer { scheme, token } => return authorization(scheme, &read(token).await?),
            ServiceCredentials::OAuth2(oauth2) => oauth2,
        };
        let mut granted = self.granted.lock().await;
        if let Some(fresh) = granted.as_ref().filter(|token| token.at.elapsed() + MARGIN < token.lifetime) {
            return Ok(fresh.header.clone());
        }
        let token = self.request_token(oauth2).await.map_err(|cause| ServiceError::Token(cause.into()))?;
        Ok(granted.insert(token).header.clone())
    }

    /// For when the service has refused the token, which may have been revoked before its time.
    pub async fn forget(&self) {
        self.granted.lock().await.take();
    }

    async fn request_token(&self, oauth2: &OAuth2) -> Result<Granted, ServiceError> {
        let mut private_headers = oauth2.headers.clone();
        if let Proof::ClientSecret(secret) = &oauth2.proof {
            let pair = format!("{}:{}", oauth2.client_id.as_deref().unwrap_or_default(), secret.reveal());
            private_headers.insert(header::AUTHORIZATION, authorization("Basic", &BASE64.encode(pair.as_bytes()))?);
        }
        let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        let request = ServiceRequest {
            method: Method::POST,
            url: Url::parse(oauth2.token_url.reveal()).map_err(|_| ServiceError::Invalid("token_url is not a URL"))?,
            private_headers,
            headers: HeaderMap::from_iter([(header::CONTENT_TYPE, form_type)]),
            body: Some(form(oauth2).await?.into()),
            header_timeout: TOKEN_TIMEOUT,
        };
        let at = Instant::now();
        let body = self.token_endpoint.send(request).await?.successful()?.body(MAX_TOKEN_BYTES).await?;
        let reply: Value = serde_json::from_slice(&body).map_err(|_| ServiceError::Invalid("the reply is not JSON"))?;
        let text = |name| reply.get(name).and_then(Value::as_str);
        let is_bearer = text("token_type").is_some_and(|kind| kind.eq_ignore_ascii_case("bearer"));
        let token =
            text("access_token").filter(|_| is_bearer).ok_or(ServiceError::Invalid("the reply has no bearer token"))?;
        let seconds = reply.get("expires_in").and_then(Value::as_u64).or_else(|| text("expires_in")?.parse().ok());
        Ok(Granted { header: authorization("Bearer", token)?, at, lifetime: Duration::from_secs(seconds.unwrap_or(0)) })
    }
}

fn authorization(scheme: &str, token: &str) -> Result<HeaderValue, ServiceError> {
    let header = HeaderValue::try_from(format!("{scheme} {}", token.trim()));
    let mut header = header.map_err(|_| ServiceError::Invalid("the token holds a character that no header can"))?;
    header.set_sensitive(true);
    Ok(header)
}

async fn read(token: &TokenSetting) -> Result<String, ServiceError> {
    Ok(match token {
        TokenSetting::Given(text) => text.reveal().into(),
        TokenSetting::File(path) => read_file(path).await?.trim().into(),
    })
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
        Proof::Assertion { kind, token } => by_assertion(kind, read(token).await?),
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

//! The `services` section: the servers that bundles come from, and that logs and status reports go to.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};
use url::Url;

use super::keys::{Keys, Secret};
use super::section::Section;

const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Services(Vec<Service>);

#[derive(Debug, Clone, PartialEq)]
pub struct Service {
    pub name: String,
    /// It may hold a password or a token.
    pub url: Secret,
    /// Each value is marked sensitive.
    pub headers: HeaderMap,
    /// Zero is no limit.
    pub header_timeout: Duration,
    pub tls: Tls,
    pub credentials: Option<Credentials>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tls {
    pub ca_cert: Option<PathBuf>,
    pub system_ca_required: bool,
    pub insecure: bool,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Credentials {
    Bearer { scheme: String, token: Token },
    OAuth2(Box<OAuth2>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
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
        token: Token,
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

impl Services {
    /// The service that the section's `service` key names, if it has that key.
    pub fn pick(&self, section: &mut Section) -> Option<Service> {
        let name = section.text("service")?;
        let found = self.0.iter().find(|service| service.name == name);
        if found.is_none() {
            section.error("service", format!("is {name:?}, which is not one of `services`"));
        }
        found.cloned()
    }

    /// The one that OPA uses when none is named.
    pub fn first(&self) -> Option<Service> {
        self.0.first().cloned()
    }
}

pub fn read(root: &mut Section, keys: &Keys) -> Services {
    Services(root.named("services").into_iter().map(|(name, section)| service(name, section, keys)).collect())
}

fn service(name: &str, mut section: Section, keys: &Keys) -> Service {
    if section.text("type").is_some_and(|kind| kind.eq_ignore_ascii_case("oci")) {
        section.error("type", "oci is not supported");
    }
    let mut tls = Tls { insecure: section.flag("allow_insecure_tls"), ..Tls::default() };
    let mut authorities = section.section("tls");
    read_authorities(&mut authorities, &mut tls);
    authorities.finish();
    let service = Service {
        name: name.into(),
        url: url(&mut section, "url", &["http", "https"]),
        headers: headers(&mut section, "headers"),
        header_timeout: section.seconds("response_header_timeout_seconds").unwrap_or(Duration::from_secs(10)),
        credentials: credentials(section.section("credentials"), keys, &mut tls),
        tls,
    };
    section.finish();
    service
}

fn read_authorities(section: &mut Section, tls: &mut Tls) {
    let ca_cert = section.text("ca_cert");
    let system_ca_required = section.flag("system_ca_required");
    if tls.ca_cert.is_none() {
        tls.ca_cert = ca_cert.map(PathBuf::from);
        tls.system_ca_required = system_ca_required;
    }
}

fn url(section: &mut Section, name: &'static str, schemes: &[&str]) -> Secret {
    let text = section.text(name).unwrap_or_default().trim();
    if !Url::parse(text).is_ok_and(|url| schemes.contains(&url.scheme())) {
        section.error(name, format!("must be a URL that starts with {}://", schemes.join(":// or ")));
    }
    text.to_owned().into()
}

fn headers(section: &mut Section, name: &'static str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (key, value) in section.pairs(name) {
        match (HeaderName::try_from(&key), HeaderValue::try_from(value.trim())) {
            (Ok(key), Ok(mut value)) => {
                value.set_sensitive(true);
                headers.append(key, value);
            }
            (Ok(_), Err(_)) => section.error(name, format!("gives {key:?} a value that no header can have")),
            (Err(_), _) => section.error(name, "holds a name that no header can have"),
        }
    }
    headers
}

fn credentials(mut section: Section, keys: &Keys, tls: &mut Tls) -> Option<Credentials> {
    let bearer = section.section("bearer");
    let oauth2 = section.section("oauth2");
    if bearer.is_given() && oauth2.is_given() {
        section.error("bearer", "and oauth2 cannot both be given");
    }
    client_tls(section.section("client_tls"), tls);
    // Cloud signers, and misspellings: a request must not go out without the credentials that were meant.
    section.finish_strictly();
    match (bearer.is_given(), oauth2.is_given()) {
        (true, _) => read_bearer(bearer),
        (_, true) => read_oauth2(oauth2, keys).map(|oauth2| Credentials::OAuth2(oauth2.into())),
        _ => None,
    }
}

fn client_tls(mut section: Section, tls: &mut Tls) {
    read_authorities(&mut section, tls);
    match (section.text("cert"), section.text("private_key")) {
        (Some(certificate), Some(key)) => tls.identity = Some((certificate.into(), key.into())),
        _ if section.is_given() => section.error("cert", "and private_key must both be given"),
        _ => {}
    }
    if section.word("private_key_passphrase").is_some() {
        section.error("private_key_passphrase", "is not supported: mount the key unencrypted");
    }
    section.finish();
}

fn token(section: &mut Section, given: &'static str, file: &'static str) -> Option<Token> {
    let text = section.word(given);
    let path = section.text(file);
    if text.is_some() && path.is_some() {
        section.error(given, format!("and {file} cannot both be given"));
    }
    text.map(|text| Token::Given(text.into())).or(path.map(|path| Token::File(path.into())))
}

fn read_bearer(mut section: Section) -> Option<Credentials> {
    let scheme = section.text("scheme").unwrap_or("Bearer");
    let token = token(&mut section, "token", "token_path");
    if token.is_none() {
        section.error("token", "or token_path must be given");
    }
    section.finish();
    Some(Credentials::Bearer { scheme: scheme.into(), token: token? })
}

fn read_oauth2(mut section: Section, keys: &Keys) -> Option<OAuth2> {
    for signer in ["aws_kms", "aws_signing", "azure_keyvault", "azure_signing"] {
        if section.get(signer).is_some() {
            section.error(signer, "is not supported");
        }
    }
    let token_url = url(&mut section, "token_url", &["https"]);
    let client_id = section.word("client_id");
    let scopes = section.texts("scopes");
    let headers = headers(&mut section, "additional_headers");
    let parameters = section.pairs("additional_parameters").into_iter().map(|(key, value)| (key, value.into()));
    let proof = proof(&mut section, keys);
    if client_id.is_none() && matches!(proof, Some(Proof::ClientSecret(_) | Proof::Assertion { .. })) {
        section.error("client_id", "must be given");
    }
    section.finish();
    Some(OAuth2 { token_url, client_id, scopes, headers, parameters: parameters.collect(), proof: proof? })
}

fn proof(section: &mut Section, keys: &Keys) -> Option<Proof> {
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

fn signer(section: &mut Section, keys: &Keys) -> Option<Signer> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{keys, lists};

    fn parse(text: &str) -> Result<(Services, Vec<String>), String> {
        lists::parse(text, |root| {
            let keys = keys::read(root);
            read(root, &keys)
        })
    }

    #[test]
    fn a_list_and_a_mapping_mean_the_same() {
        let settings = "url: 'http://a/', headers: {x-n: 1}, credentials: {bearer: {token: 123}}";
        let mapping = parse(&format!("services: {{a: {{{settings}}}}}")).unwrap();
        assert_eq!(mapping, parse(&format!("services: [{{Name: a, {settings}}}]")).unwrap());
        assert_eq!((mapping.0.0.len(), mapping.1.len()), (1, 0));
    }

    #[test]
    fn refusals_name_the_setting_and_quote_no_secret() {
        for (settings, message) in [
            ("url: 'HUSH@a'", "services.a.url must be a URL that starts with http:// or https://"),
            ("type: oci", "services.a.type oci is not supported"),
            ("headers: {a: \"HUSH\\nb\"}", r#"gives "a" a value that no header can have"#),
            ("credentials: {s3_signing: {environment_credentials: {}}}", "credentials.s3_signing is not supported"),
            ("credentials: {gcp_metadata: {}}", "credentials.gcp_metadata is not supported"),
            ("credentials: {azure_managed_identity: {}}", "credentials.azure_managed_identity is not supported"),
            ("credentials: {plugin: mine}", "credentials.plugin is not supported"),
            ("credentials: {bearer: {token: HUSH, token_path: /t}}", "token and token_path cannot both be given"),
            ("credentials: {oauth2: {aws_kms: {}}}", "oauth2.aws_kms is not supported"),
            ("credentials: {oauth2: {token_url: 'http://a?HUSH'}}", "token_url must be a URL that starts with https"),
            ("credentials: {oauth2: {client_secret: HUSH}}", "oauth2.client_id must be given"),
            ("credentials: {oauth2: {signing_key: HUSH}}", "signing_key must name one of `keys`"),
            ("credentials: {client_tls: {cert: /c}}", "cert and private_key must both be given"),
        ] {
            let error = parse(&format!("services: {{a: {{{settings}}}}}")).unwrap_err();
            assert!(error.contains(message) && !error.contains("HUSH"), "{error}");
        }
    }

    #[test]
    fn debug_output_holds_no_secret() {
        let text = "services:
          a: {url: 'https://u:HUSH@a', headers: {k: HUSH}, credentials: {bearer: {token: HUSH}}}
          b:
            url: https://b
            credentials:
              oauth2: {token_url: 'https://b?HUSH', client_id: i, client_secret: HUSH, additional_parameters: {p: HUSH}}";
        assert!(!format!("{:?}", parse(text).unwrap()).contains("HUSH"));
    }
}

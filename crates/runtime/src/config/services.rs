//! The `services` section: the servers that bundles come from, and that logs and status reports go to.

use std::path::PathBuf;
use std::time::Duration;

use http::HeaderMap;
use oci_spec::image::Digest;
use serde_json::Value;

use super::credentials::{self, ServiceCredentials};
use super::keys::{ConfiguredKeys, Secret};
use super::section::Section;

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
    pub tls: ClientTls,
    pub credentials: Option<ServiceCredentials>,
    /// `type: oci`.
    pub is_registry: bool,
}

impl Service {
    /// For the `section` that uses the service.
    pub fn require_url(&self, section: &Section) {
        if self.url.reveal().is_empty() {
            section.error("service", format!("is {:?}, whose url is not set", self.name));
        }
    }

    /// For its token endpoint, which is often a public one beside a service with a CA of its own.
    pub fn issuer_tls(&self) -> ClientTls {
        ClientTls { system_ca_required: true, ..self.tls.clone() }
    }
}

/// What a bundle's `resource` names in a registry.
#[derive(Debug, Clone, PartialEq)]
pub struct ImageReference {
    pub repository: String,
    /// A tag or a digest.
    pub version: String,
}

impl ImageReference {
    /// `REGISTRY/REPOSITORY[:TAG][@DIGEST]`. As in OPA, the service's `url` says where to go, whatever `REGISTRY` is.
    // oci-spec's own reader keeps a regular expression of several megabytes, and takes `a/b` for Docker Hub's.
    pub fn parse(resource: &str) -> Option<Self> {
        let (_registry, name) = resource.split_once('/')?;
        let (name, digest) = name.split_once('@').map_or((name, None), |(name, digest)| (name, Some(digest)));
        let (repository, tag) = name.split_once(':').unwrap_or((name, "latest"));
        let is_word = |word: &str| {
            let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
            !word.is_empty() && !word.starts_with('.') && word.chars().all(is_allowed)
        };
        let is_valid = repository.split('/').chain([tag]).all(is_word)
            && digest.is_none_or(|digest| digest.parse::<Digest>().is_ok());
        is_valid.then(|| Self { repository: repository.into(), version: digest.unwrap_or(tag).into() })
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClientTls {
    pub ca_cert: Option<PathBuf>,
    pub system_ca_required: bool,
    pub insecure: bool,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Services {
    /// The service that the section's `service` key names, if it has that key.
    pub fn pick(&self, section: &mut Section) -> Option<Service> {
        let name = section.text("service")?;
        let found = self.0.iter().find(|service| service.name == name);
        if found.is_none() {
            section.error("service", format!("is {name:?}, which is not one of `services`"));
        }
        found.inspect(|service| service.require_url(section)).cloned()
    }

    /// The one that OPA uses when none is named.
    pub fn first(&self) -> Option<Service> {
        self.0.first().cloned()
    }
}

pub fn read(root: &mut Section, keys: &ConfiguredKeys) -> Services {
    Services(root.named("services").into_iter().map(|(name, section)| service(name, section, keys)).collect())
}

fn service(name: &str, mut section: Section, keys: &ConfiguredKeys) -> Service {
    let is_registry = section.text("type").is_some_and(|kind| kind.eq_ignore_ascii_case("oci"));
    let mut tls = ClientTls { insecure: section.flag("allow_insecure_tls"), ..ClientTls::default() };
    let mut authorities = section.section("tls");
    read_authorities(&mut authorities, &mut tls);
    authorities.finish();
    let url = url(&mut section);
    let headers = section.headers("headers");
    let header_timeout = section.seconds("response_header_timeout_seconds").unwrap_or(Duration::from_secs(10));
    let mut credentials = section.section("credentials");
    client_tls(credentials.section("client_tls"), &mut tls);
    let credentials = credentials::read(credentials, keys, is_registry);
    let service = Service { name: name.into(), url, headers, header_timeout, tls, credentials, is_registry };
    section.finish();
    service
}

/// Charts render a service whose variable is not set, and then do not use it. Its URL is empty here.
fn url(section: &mut Section) -> Secret {
    let is_unset = |url: &Value| url.as_str().is_some_and(|url| url.is_empty() || url.starts_with("${"));
    if section.get("url").is_none_or(is_unset) {
        section.warn("url", "is not set, so the service cannot be used");
        return String::new().into();
    }
    section.url("url", &["http", "https"])
}

fn read_authorities(section: &mut Section, tls: &mut ClientTls) {
    let ca_cert = section.text("ca_cert");
    let system_ca_required = section.flag("system_ca_required");
    if tls.ca_cert.is_none() {
        tls.ca_cert = ca_cert.map(PathBuf::from);
        tls.system_ca_required = system_ca_required;
    }
}

fn client_tls(mut section: Section, tls: &mut ClientTls) {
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
            ("headers: {a: \"HUSH\\nb\"}", r#"gives "a" a value that no header can have"#),
            ("credentials: {s3_signing: {}}", "s3_signing.environment_credentials or one of"),
            ("credentials: {s3_signing: {sso_credentials: {}}}", "sso_credentials is not supported"),
            ("credentials: {s3_signing: {assume_role_credentials: {}}}", "aws_signing.environment_credentials or one"),
            ("credentials: {s3_signing: {signature_version: 2}}", "signature_version must be 4 or 4a"),
            ("type: oci, credentials: {s3_signing: {service: s3}}", "service must be ecr"),
            ("type: oci, credentials: {azure_managed_identity: {}}", "is not supported for an OCI registry"),
            ("credentials: {gcp_metadata: {}}", "gcp_metadata.audience or scopes must be given"),
            ("credentials: {gcp_metadata: {endpoint: HUSH}}", "gcp_metadata.endpoint must be a URL"),
            ("credentials: {gcp_metadata: {}, bearer: {}}", "bearer and gcp_metadata cannot both be given"),
            ("credentials: {bearer: {tokn: HUSH}}", r#"bearer.tokn is not supported; did you mean "token"?"#),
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
    fn a_reference_names_a_repository_and_a_version() {
        let parts =
            |text: &str| ImageReference::parse(text).map(|image| format!("{} {}", image.repository, image.version));
        let digest = format!("sha256:{}", "a".repeat(64));
        assert_eq!(parts("localhost:5000/a/b-c:1.0").unwrap(), "a/b-c 1.0");
        assert_eq!(parts("registry/a").unwrap(), "a latest");
        assert_eq!(parts(&format!("r.io/a:1@{digest}")).unwrap(), format!("a {digest}"));
        for bad in ["a:1", "r.io/../a:1", "r.io/a:", "r.io/a:1?x", "r.io/a@sha256:1", "https://r.io/a:1"] {
            assert_eq!(parts(bad), None, "{bad}");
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

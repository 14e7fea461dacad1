//! The `services` section: the servers that bundles come from, and that logs and status reports go to.

use std::path::PathBuf;
use std::time::Duration;

use http::HeaderMap;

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
        found.cloned()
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
    if section.text("type").is_some_and(|kind| kind.eq_ignore_ascii_case("oci")) {
        section.error("type", "oci is not supported");
    }
    let mut tls = ClientTls { insecure: section.flag("allow_insecure_tls"), ..ClientTls::default() };
    let mut authorities = section.section("tls");
    read_authorities(&mut authorities, &mut tls);
    authorities.finish();
    let url = section.url("url", &["http", "https"]);
    let headers = section.headers("headers");
    let header_timeout = section.seconds("response_header_timeout_seconds").unwrap_or(Duration::from_secs(10));
    let mut credentials = section.section("credentials");
    client_tls(credentials.section("client_tls"), &mut tls);
    let credentials = credentials::read(credentials, keys);
    let service = Service { name: name.into(), url, headers, header_timeout, tls, credentials };
    section.finish();
    service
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

//! Flags for how the webhook and its callers know each other.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};
use regogate_runtime::net::{TlsFiles, TlsVersion};

use crate::webhook::{Callers, Identity, Managed};

#[derive(Args)]
#[command(next_help_heading = "Certificate", group = ArgGroup::new("configurations").multiple(true))]
pub struct CertificateArgs {
    /// A mounted PEM certificate, reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file", conflicts_with = "certificate_secret")]
    tls_cert_file: Option<PathBuf>,
    /// Its PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// Issue and rotate a certificate, and keep it in this Secret of the webhook's own namespace
    #[arg(long, value_name = "NAME", requires = "configurations")]
    certificate_secret: Option<String>,
    /// A MutatingWebhookConfiguration whose caBundle is to trust that certificate
    #[arg(long, value_name = "NAME", requires = "certificate_secret", group = "configurations")]
    mutating_webhook: Vec<String>,
    /// A ValidatingWebhookConfiguration, likewise
    #[arg(long, value_name = "NAME", requires = "certificate_secret", group = "configurations")]
    validating_webhook: Vec<String>,
    /// How long each issued certificate is valid. It is renewed after two thirds of that
    #[arg(long, value_name = "DURATION", default_value = "2160h", value_parser = lifetime)]
    certificate_lifetime: Duration,
    /// The oldest TLS version to accept
    #[arg(long, value_name = "VERSION", value_enum, default_value_t)]
    pub min_tls_version: TlsVersion,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(10)..=Duration::from_hours(87_600);
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    parsed.filter(|lifetime| allowed.contains(lifetime)).ok_or("write a duration from 10s to 87600h, such as 720h")
}

impl CertificateArgs {
    pub fn identity(self) -> Option<Identity> {
        let mounted = self.tls_cert_file.zip(self.tls_private_key_file);
        let managed = self.certificate_secret.map(|secret| Managed {
            secret,
            mutating_webhooks: self.mutating_webhook,
            validating_webhooks: self.validating_webhook,
            lifetime: self.certificate_lifetime,
        });
        mounted
            .map(|(certificate, key)| Identity::Mounted(TlsFiles { certificate, key, client_ca: None }))
            .or(managed.map(Identity::Managed))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Callers (each needs any one of these; the files reload; /health stays open)")]
pub struct CredentialArgs {
    /// The PEM CAs of client certificates
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
    /// Accept only client certificates with this common or DNS name
    #[arg(long, value_name = "NAME", requires = "client_ca_file")]
    client_name: Vec<String>,
    /// Bearer tokens, one to a line
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// USER:PASSWORD, one to a line
    #[arg(long, value_name = "FILE")]
    basic_auth_file: Option<PathBuf>,
}

impl CredentialArgs {
    pub fn callers(self) -> Callers {
        Callers {
            client_ca: self.client_ca_file,
            client_names: self.client_name,
            tokens: self.token_file,
            passwords: self.basic_auth_file,
        }
    }
}

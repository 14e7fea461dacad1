//! A service's `credentials`: a bearer token, or where to get a token or a signing key.

pub mod aws;
pub mod identity;
pub mod oauth2;

use std::path::PathBuf;

use self::aws::AwsSigning;
use self::identity::{AzureIdentity, GcpIdentity};
use self::oauth2::OAuth2;
use super::keys::{ConfiguredKeys, Secret};
use super::section::Section;

#[derive(Debug, Clone, PartialEq)]
pub enum ServiceCredentials {
    Bearer { scheme: String, token: TokenSetting },
    OAuth2(Box<OAuth2>),
    Aws(AwsSigning),
    Gcp(GcpIdentity),
    Azure(AzureIdentity),
}

#[derive(Debug, Clone, PartialEq)]
pub enum TokenSetting {
    Given(Secret),
    /// Read for each use, since it is rotated.
    File(PathBuf),
}

/// `section` is refused if it has a key that nothing has read by the end.
pub fn read(mut section: Section, keys: &ConfiguredKeys, is_registry: bool) -> Option<ServiceCredentials> {
    if section.get("plugin").is_some() {
        section.error("plugin", "is not supported: have another container write a token for bearer.token_path");
    }
    let kinds = ["bearer", "oauth2", "s3_signing", "gcp_metadata", "azure_managed_identity"];
    let mut given: Vec<_> = kinds.into_iter().map(|kind| (kind, section.section(kind))).collect();
    given.retain(|(_, settings)| settings.is_given());
    if let [(one, _), (other, _), ..] = given.as_slice() {
        section.error(one, format!("and {other} cannot both be given"));
    }
    let credentials = given.pop().and_then(|(kind, settings)| match kind {
        "bearer" => read_bearer(settings),
        "oauth2" => oauth2::read(settings, keys).map(|oauth2| ServiceCredentials::OAuth2(oauth2.into())),
        "s3_signing" => Some(ServiceCredentials::Aws(aws::read(settings, is_registry))),
        "gcp_metadata" => identity::read_gcp(settings).map(ServiceCredentials::Gcp),
        _ if is_registry => {
            section.error(kind, "is not supported for an OCI registry: use a registry token as bearer.token");
            None
        }
        _ => Some(ServiceCredentials::Azure(identity::read_azure(settings))),
    });
    // A request must not go out without the credentials that a misspelt key meant.
    section.finish_strictly();
    credentials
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
    let Some(token) = token(&mut section, "token", "token_path") else {
        // Charts render an empty token for a server that asks for none.
        section.warn("token", "is empty, so requests go without credentials");
        section.finish_strictly();
        return None;
    };
    section.finish();
    Some(ServiceCredentials::Bearer { scheme: scheme.into(), token })
}

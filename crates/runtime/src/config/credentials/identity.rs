//! `credentials.gcp_metadata` and `credentials.azure_managed_identity`: tokens from the machine's own identity.

use url::Url;

use crate::config::section::Section;

const GCP_ENDPOINT: &str = "http://metadata.google.internal";
const GCP_ACCOUNT: &str = "/computeMetadata/v1/instance/service-accounts/default";

#[derive(Debug, Clone, PartialEq)]
pub struct GcpIdentity {
    /// With its query.
    pub url: Url,
    /// The reply is a JWT for an audience, and not an access token in JSON.
    pub is_id_token: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AzureIdentity {
    pub endpoint: Option<String>,
    pub api_version: Option<String>,
    /// The resource, and which of the machine's identities to use.
    pub query: Vec<(&'static str, String)>,
    pub is_app_service: bool,
}

pub fn read_gcp(mut section: Section) -> Option<GcpIdentity> {
    let endpoint = endpoint(&mut section).unwrap_or_else(|| GCP_ENDPOINT.into());
    let access_path = section.word("access_token_path").unwrap_or_else(|| format!("{GCP_ACCOUNT}/token"));
    // OPA reads the first name, and documents the second.
    let id_path = section.word("identity_token_path").or(section.word("id_token_path"));
    let id_path = id_path.unwrap_or_else(|| format!("{GCP_ACCOUNT}/identity"));
    let audience = section.word("audience");
    let scopes = section.texts("scopes");
    if audience.is_some() != scopes.is_empty() {
        section.error("audience", "or scopes must be given, and not both");
    }
    let is_id_token = audience.is_some();
    let (path, parameter) = match audience {
        Some(audience) => (id_path, ("audience", audience)),
        None => (access_path, ("scopes", scopes.join(","))),
    };
    let url = Url::parse_with_params(&format!("{}{path}", endpoint.trim_end_matches('/')), [parameter]);
    if url.is_err() {
        section.error("endpoint", "and the token's path make no URL");
    }
    section.finish();
    Some(GcpIdentity { url: url.ok()?, is_id_token })
}

pub fn read_azure(mut section: Section) -> AzureIdentity {
    let resource = section.word("resource").unwrap_or_else(|| "https://storage.azure.com/".into());
    let chosen = ["object_id", "client_id", "mi_res_id"].into_iter().filter_map(|id| Some((id, section.word(id)?)));
    let query = chosen.chain([("resource", resource)]).collect();
    let identity = AzureIdentity {
        endpoint: endpoint(&mut section),
        api_version: section.word("api_version"),
        query,
        is_app_service: section.flag("use_app_service_msi"),
    };
    section.finish();
    identity
}

fn endpoint(section: &mut Section) -> Option<String> {
    section.text("endpoint")?;
    Some(section.url("endpoint", &["http", "https"]).reveal().into())
}

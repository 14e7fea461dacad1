//! Requests to STS for a role's keys, and its replies.

use std::path::{Path, PathBuf};

use aws_credential_types::Credentials;
use http::Method;
use quick_xml::Reader;
use quick_xml::events::Event;

use super::keys::{domain_of, endpoint, temporary};
use crate::config::credentials::aws::Role;
use crate::services::renewal::Grant;
use crate::services::transport::ServiceRequest;
use crate::services::{ServiceError, read_file, variable};

/// It has yet to be signed.
pub fn assume_role(role: &Role, region: &str) -> Result<ServiceRequest, ServiceError> {
    request(role, region, &[("Action", "AssumeRole")])
}

/// The token is read each time, since the kubelet rotates it.
pub async fn assume_role_with_web_identity(
    role: &Role,
    token_file: Option<&Path>,
    region: &str,
) -> Result<ServiceRequest, ServiceError> {
    let token = read_file(&setting(role, token_file.map(PathBuf::from), "AWS_WEB_IDENTITY_TOKEN_FILE")?).await?;
    request(role, region, &[("Action", "AssumeRoleWithWebIdentity"), ("WebIdentityToken", token.trim())])
}

fn setting<T: From<String>>(role: &Role, given: Option<T>, name: &'static str) -> Result<T, ServiceError> {
    match (given, variable(name)) {
        (Some(given), variable) if variable.is_err() || !role.variables_win => Ok(given),
        (_, variable) => variable.map(T::from),
    }
}

fn request(role: &Role, region: &str, fields: &[(&str, &str)]) -> Result<ServiceRequest, ServiceError> {
    let arn = setting(role, role.arn.clone(), "AWS_ROLE_ARN")?;
    let domain = role.domain.clone().or_else(|| variable("AWS_DOMAIN").ok());
    let domain = domain.as_deref().unwrap_or(domain_of(region));
    let url = endpoint("AWS_ENDPOINT_URL_STS", &format!("https://sts.{region}.{domain}"))?;
    let common = [("RoleArn", arn.as_str()), ("RoleSessionName", &role.session_name), ("Version", "2011-06-15")];
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).extend_pairs(common).finish();
    ServiceRequest::for_credentials(Method::POST, url).with_form(form)
}

pub fn keys_in(reply: &[u8]) -> Result<Grant<Credentials>, ServiceError> {
    let reply = String::from_utf8_lossy(reply);
    temporary(|name| text_of(&reply, name), "SessionToken")
}

/// The text of the first element called `name`.
fn text_of(xml: &str, name: &str) -> Option<String> {
    let mut reader = Reader::from_str(xml);
    loop {
        match reader.read_event().ok()? {
            Event::Start(element) if element.local_name().as_ref() == name => {
                let written = reader.read_text(element.name()).ok()?.into_inner();
                return Some(quick_xml::escape::unescape(&written).ok()?.trim().into());
            }
            Event::Eof => return None,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_gives_keys_and_their_lifetime() {
        let reply = r#"<?xml version="1.0"?><AssumeRoleResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
            <AssumeRoleResult><Credentials><AccessKeyId>id</AccessKeyId><SecretAccessKey>a&#43;b</SecretAccessKey>
            <SessionToken>
                token
            </SessionToken><Expiration>2200-01-01T00:00:00.123Z</Expiration></Credentials></AssumeRoleResult>
            </AssumeRoleResponse>"#;
        let Grant { value: keys, lifetime } = keys_in(reply.as_bytes()).unwrap();
        assert_eq!(
            (keys.access_key_id(), keys.secret_access_key(), keys.session_token()),
            ("id", "a+b", Some("token"))
        );
        assert!(lifetime.as_secs() > 3600);
        assert!(keys_in(&reply.as_bytes()[..190]).is_err() && keys_in("<a>".repeat(100_000).as_bytes()).is_err());
    }
}

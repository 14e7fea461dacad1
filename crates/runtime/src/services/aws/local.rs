//! Keys from variables, and from the shared credentials file.

use std::path::{Path, PathBuf};

use aws_credential_types::Credentials;
use configparser::ini::Ini;

use super::keys::credentials;
use crate::services::{ServiceError, read_file, variable};

pub fn from_environment() -> Result<Credentials, ServiceError> {
    let session_token = variable("AWS_SESSION_TOKEN").or_else(|_| variable("AWS_SECURITY_TOKEN")).ok();
    Ok(credentials(variable("AWS_ACCESS_KEY_ID")?, variable("AWS_SECRET_ACCESS_KEY")?, session_token))
}

pub async fn from_profile(path: Option<&Path>, name: Option<&str>) -> Result<Credentials, ServiceError> {
    let path = match path.map(PathBuf::from).or_else(|| variable("AWS_SHARED_CREDENTIALS_FILE").ok().map(PathBuf::from))
    {
        Some(path) => path,
        None => std::env::home_dir().ok_or(ServiceError::Unset("HOME"))?.join(".aws/credentials"),
    };
    let name = name.map(String::from).or_else(|| variable("AWS_PROFILE").ok()).unwrap_or_else(|| "default".into());
    let text = read_file(&path).await?;
    profile(text, &name).map_err(|problem| ServiceError::File(path, std::io::Error::other(problem)))
}

/// The parser's own messages may quote a line, and so a key.
fn profile(text: String, name: &str) -> Result<Credentials, String> {
    let profiles = Ini::new_cs().read(text).map_err(|_| "it is not an INI file")?;
    let settings = profiles.get(name).ok_or_else(|| format!("it has no profile {name:?}"))?;
    let setting = |wanted: &str| {
        let value =
            settings.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).and_then(|(_, value)| value.as_ref());
        let value = value.map(|value| value.trim_matches(['"', '\'']).to_owned()).filter(|value| !value.is_empty());
        value.ok_or_else(|| format!("its profile {name:?} has no {wanted}"))
    };
    Ok(credentials(setting("aws_access_key_id")?, setting("aws_secret_access_key")?, setting("aws_session_token").ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_read_as_people_write_it() {
        let text = "; mine\r\n[default]\r\naws_access_key_id=no\r\n\r\n[Ops] # team\r\n  AWS_ACCESS_KEY_ID = \"id\"\r\n  \
            aws_secret_access_key = a/b+c # rotated\r\n  aws_session_token = t==";
        let keys = profile(text.into(), "Ops").unwrap();
        assert_eq!(
            (keys.access_key_id(), keys.secret_access_key(), keys.session_token()),
            ("id", "a/b+c", Some("t=="))
        );
        assert_eq!(
            profile(text.into(), "default").unwrap_err(),
            r#"its profile "default" has no aws_secret_access_key"#
        );
        assert_eq!(profile(text.into(), "ops").unwrap_err(), r#"it has no profile "ops""#);
    }
}

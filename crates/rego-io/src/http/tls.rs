//! Whom a request trusts, and who it says it is.

use super::error::SendError;
use crate::client::Trust;

/// The three ways to give PEM. An empty one is not given.
#[derive(Default)]
struct Sources {
    text: String,
    file: String,
    variable: String,
}

#[derive(Default)]
pub struct TlsOptions {
    authority: Sources,
    certificate: Sources,
    key: Sources,
    pub server_name: String,
    pub use_system_roots: Option<bool>,
    pub skip_verification: bool,
}

impl TlsOptions {
    pub fn text_option(&mut self, name: &str) -> Option<&mut String> {
        if name == "tls_server_name" {
            return Some(&mut self.server_name);
        }
        let all = [
            ("tls_ca_cert", &mut self.authority),
            ("tls_client_cert", &mut self.certificate),
            ("tls_client_key", &mut self.key),
        ];
        all.into_iter().find_map(|(start, sources)| match name.strip_prefix(start)? {
            "" => Some(&mut sources.text),
            "_file" => Some(&mut sources.file),
            "_env_variable" => Some(&mut sources.variable),
            _ => None,
        })
    }

    pub async fn load(&self) -> Result<Trust, SendError> {
        let file = async |path: &str| {
            tokio::fs::read(path).await.map_err(|error| SendError::internal(format!("cannot read {path:?}: {error}")))
        };
        let variable = |name: &str| std::env::var(name).unwrap_or_default().into_bytes();
        let Self { authority, certificate, key, .. } = self;
        let mut authorities = Vec::new();
        if !authority.text.is_empty() {
            authorities.push(authority.text.replace("\\n", "\n").into_bytes());
        }
        if !authority.file.is_empty() {
            authorities.push(file(&authority.file).await?);
        }
        if !authority.variable.is_empty() {
            authorities.push(variable(&authority.variable));
        }
        let identity = if !certificate.text.is_empty() && !key.text.is_empty() {
            Some((certificate.text.clone().into(), key.text.clone().into()))
        } else if !certificate.file.is_empty() && !key.file.is_empty() {
            Some((file(&certificate.file).await?, file(&key.file).await?))
        } else if !certificate.variable.is_empty() && !key.variable.is_empty() {
            Some((variable(&certificate.variable), variable(&key.variable)))
        } else {
            None
        };
        let use_system_roots = authorities.is_empty() || self.use_system_roots == Some(true);
        Ok(Trust { authorities, identity, use_system_roots, skip_verification: self.skip_verification })
    }
}

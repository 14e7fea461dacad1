//! Signature Version 4 and 4a, with the keys of the first source that has any.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningParams, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::{v4, v4a};
use futures_util::future::BoxFuture;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::keys::Keys;
use super::{local, metadata, sts};
use crate::config::credentials::aws::{AwsSigning, KeySource, KeySourceKind, SignatureVersion};
use crate::config::services::ClientTls;
use crate::services::renewal::{Grant, Renewed};
use crate::services::transport::{Peer, ServiceRequest, Transport, secret_header};
use crate::services::{ServiceError, variable};

/// What S3 encodes in a key when it checks a signature.
const KEY_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

pub struct AwsSigner {
    service: String,
    version: SignatureVersion,
    providers: Vec<Provider>,
}

struct Provider {
    source: KeySource,
    transport: Transport,
    kept: Renewed<Credentials>,
    /// Signs the request that assumes a role.
    signer: Option<AwsSigner>,
}

impl AwsSigner {
    pub fn new(settings: &AwsSigning) -> Self {
        let providers = settings.sources.iter().map(Provider::new).collect();
        Self { service: settings.service.clone(), version: settings.version, providers }
    }

    /// Boxed, since a role's keys are fetched with other keys.
    pub fn keys(&self) -> BoxFuture<'_, Result<Keys, ServiceError>> {
        Box::pin(async {
            let mut failures = Vec::new();
            for provider in &self.providers {
                match provider.keys().await {
                    Ok(keys) => return Ok(keys),
                    Err(cause) => failures.push(format!("{}: {cause}", provider.name())),
                }
            }
            Err(ServiceError::Credentials("AWS keys", failures.join("; ")))
        })
    }

    pub fn forget(&self) {
        self.providers.iter().for_each(|provider| provider.kept.forget());
    }

    pub fn sign(&self, request: &mut ServiceRequest, keys: &Keys) -> Result<(), ServiceError> {
        let mut settings = SigningSettings::default();
        if matches!(self.service.as_str(), "s3" | "s3-object-lambda" | "s3-outposts") {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
            let key: Vec<u8> = percent_decode_str(request.url.path()).collect();
            request.url.set_path(&percent_encode(&key, KEY_ESCAPES).to_string());
        }
        let signed = self.signed_headers(request, keys, settings);
        for (name, value) in signed.ok_or(ServiceError::Invalid("the request's URL or headers cannot be signed"))? {
            request.private_headers.insert(name, secret_header(&value)?);
        }
        Ok(())
    }

    fn signed_headers(
        &self,
        request: &ServiceRequest,
        keys: &Keys,
        settings: SigningSettings,
    ) -> Option<Vec<(&'static str, String)>> {
        let identity = keys.credentials.clone().into();
        let now = SystemTime::now();
        let parameters: SigningParams = match self.version {
            SignatureVersion::V4 => {
                let builder = v4::SigningParams::builder().region(&keys.region);
                builder.identity(&identity).name(&self.service).time(now).settings(settings).build().ok()?.into()
            }
            SignatureVersion::V4a => {
                let builder = v4a::SigningParams::builder().region_set(&keys.region);
                builder.identity(&identity).name(&self.service).time(now).settings(settings).build().ok()?.into()
            }
        };
        let headers = request.private_headers.iter().map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let headers = headers.collect::<Option<Vec<_>>>()?;
        let body = SignableBody::Bytes(request.body.as_deref().unwrap_or_default());
        let signable = SignableRequest::new(request.method.as_str(), request.url.as_str(), headers.into_iter(), body);
        let (instructions, _) = sign(signable.ok()?, &parameters).ok()?.into_parts();
        Some(instructions.into_parts().0.iter().map(|header| (header.name(), header.value().into())).collect())
    }
}

impl Provider {
    fn new(source: &KeySource) -> Self {
        let peer = if matches!(source.kind, KeySourceKind::Metadata { .. }) { Peer::Metadata } else { Peer::Issuer };
        let signer = match &source.kind {
            KeySourceKind::AssumeRole(_, signing) => Some(AwsSigner::new(signing)),
            _ => None,
        };
        let transport = Transport::new(peer, ClientTls::default());
        Self { source: source.clone(), transport, kept: Renewed::default(), signer }
    }

    fn name(&self) -> &'static str {
        match self.source.kind {
            KeySourceKind::Environment => "environment_credentials",
            KeySourceKind::AssumeRole(..) => "assume_role_credentials",
            KeySourceKind::WebIdentity(..) => "web_identity_credentials",
            KeySourceKind::Profile { .. } => "profile_credentials",
            KeySourceKind::Metadata { .. } => "metadata_credentials",
        }
    }

    async fn keys(&self) -> Result<Keys, ServiceError> {
        let region = self.source.region.clone().map_or_else(|| variable("AWS_REGION"), Ok)?;
        let credentials = self.kept.get(self.fetch(&region)).await?;
        Ok(Keys { credentials, region })
    }

    async fn fetch(&self, region: &str) -> Result<Grant<Credentials>, ServiceError> {
        // These are read again for each request.
        let unkept = |value| Grant { value, lifetime: Duration::ZERO };
        let mut request = match &self.source.kind {
            KeySourceKind::Environment => return local::from_environment().map(unkept),
            KeySourceKind::Profile { path, name } => {
                return local::from_profile(path.as_deref(), name.as_deref()).await.map(unkept);
            }
            KeySourceKind::Metadata { role } => return metadata::from_metadata(role.as_deref(), &self.transport).await,
            KeySourceKind::AssumeRole(role, _) => sts::assume_role(role, region)?,
            KeySourceKind::WebIdentity(role, token_file) => {
                sts::assume_role_with_web_identity(role, token_file.as_deref(), region).await?
            }
        };
        if let Some(signer) = &self.signer {
            // STS wants the signature for its own region, whichever the signing keys came with.
            signer.sign(&mut request, &Keys { region: region.into(), ..signer.keys().await? })?;
        }
        let reply = self.transport.ask(request).await.inspect_err(|_| self.signer.iter().for_each(AwsSigner::forget));
        sts::keys_in(&reply?)
    }
}

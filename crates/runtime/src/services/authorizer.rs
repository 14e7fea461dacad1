//! Puts a service's credentials on its requests.

use data_encoding::BASE64;
use http::{HeaderValue, StatusCode, header};

use super::aws::{AwsSigner, ecr_token};
use super::renewal::{Grant, Renewed};
use super::transport::{Peer, ServiceRequest, Transport, authorization};
use super::{ServiceError, identity, oauth2, read_token};
use crate::config::credentials::identity::{AzureIdentity, GcpIdentity};
use crate::config::credentials::oauth2::OAuth2;
use crate::config::credentials::{ServiceCredentials, TokenSetting};
use crate::config::services::{ClientTls, Service};

pub enum Authorizer {
    /// As in OPA, a registry gets the token in base64, so that `USER:PASSWORD` can be written as it is.
    Given {
        scheme: String,
        token: TokenSetting,
        is_encoded: bool,
    },
    Issued(Box<IssuedToken>),
    Signed(AwsSigner),
}

pub struct IssuedToken {
    issuer: Issuer,
    transport: Transport,
    token: Renewed<HeaderValue>,
}

enum Issuer {
    OAuth2(Box<OAuth2>),
    Gcp(GcpIdentity),
    Azure(AzureIdentity),
    Ecr(AwsSigner),
}

impl Authorizer {
    pub fn of(service: &Service) -> Option<Self> {
        let issued = |issuer, peer, tls| {
            Self::Issued(IssuedToken { issuer, transport: Transport::new(peer, tls), token: Renewed::default() }.into())
        };
        Some(match service.credentials.clone()? {
            ServiceCredentials::Bearer { scheme, token } => {
                Self::Given { scheme, token, is_encoded: service.is_registry }
            }
            ServiceCredentials::OAuth2(settings) => {
                issued(Issuer::OAuth2(settings), Peer::Issuer, service.issuer_tls())
            }
            ServiceCredentials::Gcp(settings) => issued(Issuer::Gcp(settings), Peer::Metadata, ClientTls::default()),
            ServiceCredentials::Azure(settings) => {
                issued(Issuer::Azure(settings), Peer::Metadata, ClientTls::default())
            }
            ServiceCredentials::Aws(settings) if service.is_registry => {
                issued(Issuer::Ecr(AwsSigner::new(&settings)), Peer::Issuer, ClientTls::default())
            }
            ServiceCredentials::Aws(settings) => Self::Signed(AwsSigner::new(&settings)),
        })
    }

    pub async fn authorize(&self, request: &mut ServiceRequest) -> Result<(), ServiceError> {
        let header = match self {
            Self::Given { scheme, token, is_encoded } => {
                let token = read_token(token).await?;
                authorization(scheme, &if *is_encoded { BASE64.encode(token.as_bytes()) } else { token })?
            }
            Self::Issued(issued) => issued.header().await?,
            Self::Signed(signer) => return signer.sign(request, &signer.keys().await?),
        };
        request.private_headers.insert(header::AUTHORIZATION, header);
        Ok(())
    }

    /// Drops what the service has refused. AWS answers an expired or revoked credential with 400 or 403.
    pub fn note_status(&self, status: StatusCode) {
        match (self, status.as_u16()) {
            (Self::Signed(signer), 400 | 401 | 403) => signer.forget(),
            (Self::Issued(issued), 401) => issued.token.forget(),
            (Self::Issued(issued), 403) if matches!(issued.issuer, Issuer::Ecr(_)) => issued.token.forget(),
            _ => {}
        }
    }
}

impl IssuedToken {
    async fn header(&self) -> Result<HeaderValue, ServiceError> {
        let what = match self.issuer {
            Issuer::OAuth2(_) => "OAuth2 token",
            Issuer::Gcp(_) => "token from GCP's metadata server",
            Issuer::Azure(_) => "token for Azure's managed identity",
            Issuer::Ecr(_) => "ECR token",
        };
        self.token.get(self.fetch()).await.map_err(|cause| ServiceError::Credentials(what, cause.to_string()))
    }

    async fn fetch(&self) -> Result<Grant<HeaderValue>, ServiceError> {
        match &self.issuer {
            Issuer::OAuth2(settings) => oauth2::token(settings, &self.transport).await,
            Issuer::Gcp(settings) => identity::gcp_token(settings, &self.transport).await,
            Issuer::Azure(settings) => identity::azure_token(settings, &self.transport).await,
            Issuer::Ecr(signer) => ecr_token(signer, &self.transport).await,
        }
    }
}

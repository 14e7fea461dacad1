//! Client certificates. The handshake proves only that the client holds its certificate's key. The chain is judged
//! for each request, so that health needs none, and a CA that is removed stops counting on open connections too.

use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::extensions::GeneralName;

pub struct Authorities(Arc<dyn ClientCertVerifier>);

impl Authorities {
    pub fn parse(pem: &str) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
            roots.add(certificate?)?;
        }
        ensure!(!roots.is_empty(), "it holds no PEM certificate");
        let provider = Arc::new(aws_lc_rs::default_provider());
        Ok(Self(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?))
    }

    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        allowed_names: &[String],
    ) -> anyhow::Result<()> {
        self.0.verify_client_cert(leaf, intermediates, UnixTime::now()).context("its certificate is not trusted")?;
        if allowed_names.is_empty() {
            return Ok(());
        }
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf)?;
        let mut names: Vec<_> = leaf.subject().iter_common_name().filter_map(|name| name.as_str().ok()).collect();
        for name in leaf.subject_alternative_name()?.iter().flat_map(|found| &found.value.general_names) {
            if let GeneralName::DNSName(name) = name {
                names.push(name);
            }
        }
        let is_allowed = allowed_names.iter().any(|allowed| names.contains(&allowed.as_str()));
        ensure!(is_allowed, "its certificate is for {names:?}, which --client-name does not list");
        Ok(())
    }
}

/// Lets the handshake go on with any certificate or none.
#[derive(Debug)]
pub struct AskForCertificate(WebPkiSupportedAlgorithms);

impl Default for AskForCertificate {
    fn default() -> Self {
        Self(aws_lc_rs::default_provider().signature_verification_algorithms)
    }
}

impl ClientCertVerifier for AskForCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

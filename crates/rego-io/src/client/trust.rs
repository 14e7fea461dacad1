//! Whom a request trusts, and who it says it is.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;

/// Read from disk at the first `https` request that needs them.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// rustls's cryptography, with only these cipher suites of TLS 1.2 if any are named. Those of TLS 1.3 all stay.
pub fn provider_with(cipher_suites: Option<&[String]>) -> CryptoProvider {
    let mut provider = aws_lc_rs::default_provider();
    if let Some(names) = cipher_suites {
        let is_named = |name: &str| names.iter().any(|named| named == name);
        provider.cipher_suites.retain(|suite| suite.tls13().is_some() || suite.suite().as_str().is_some_and(is_named));
    }
    provider
}

/// PEM text and not paths, so that a rotated certificate gets a client of its own.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Trust {
    /// The certificate authorities to trust.
    pub authorities: Vec<Vec<u8>>,
    /// A certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// Whether the system's authorities are trusted too.
    pub use_system_roots: bool,
    /// Accepts any server's certificate.
    pub skip_verification: bool,
}

impl Trust {
    /// May read the system's roots, so it must not run on a serving thread.
    pub fn config(&self, is_https: bool) -> Result<ClientConfig, String> {
        self.config_with(is_https, provider_with(None))
    }

    pub(super) fn config_with(&self, is_https: bool, provider: CryptoProvider) -> Result<ClientConfig, String> {
        let certificates = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect::<Vec<_>>();
        let needs_system_roots = is_https && self.use_system_roots && !self.skip_verification;
        let mut roots = if needs_system_roots { SYSTEM_ROOTS.clone() } else { Arc::new(RootCertStore::empty()) };
        let mut pinned = Vec::new();
        for pem in &self.authorities {
            let authorities = certificates(pem);
            if Arc::make_mut(&mut roots).add_parsable_certificates(authorities.clone()).0 == 0 {
                return Err("could not append certificates".into());
            }
            pinned.extend(authorities);
        }
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { roots: (!self.skip_verification).then_some(roots), pinned, algorithms };
        let refused = |error: rustls::Error| format!("tls: {error}");
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let builder = builder.map_err(refused)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "tls: the client key is not a PEM key")?;
        builder.with_client_auth_cert(certificates(chain), key).map_err(refused)
    }
}

/// rustls's checks, except that a server may present the very certificate that was given as its CA.
/// Go allows that, and it is what `openssl req -x509` makes.
#[derive(Debug)]
struct Verifier {
    /// `None` when verification is off.
    roots: Option<Arc<RootCertStore>>,
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn is_pinned(&self, leaf: &CertificateDer, now: UnixTime) -> bool {
        let is_fit = || {
            let (_, parsed) = parse_x509_certificate(leaf).ok()?;
            let serves =
                parsed.extended_key_usage().ok()?.is_none_or(|usage| usage.value.any || usage.value.server_auth);
            Some(serves && parsed.validity.is_valid_at(ASN1Time::from_timestamp(now.as_secs().try_into().ok()?).ok()?))
        };
        self.pinned.iter().any(|pinned| pinned == leaf) && is_fit() == Some(true)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(leaf)?;
            if !self.is_pinned(leaf, now) {
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

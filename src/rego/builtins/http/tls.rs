//! Whom a request trusts, and who it says it is.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;

use super::Fault;

/// Read from disk at the first `https` request that needs them.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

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

/// The options with their files read, so that a rotated certificate gets a client of its own.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Trust {
    authorities: Vec<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
    use_system_roots: bool,
    skip_verification: bool,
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

    pub async fn load(&self) -> Result<Trust, Fault> {
        let file = async |path: &str| {
            tokio::fs::read(path).await.map_err(|error| Fault::internal(format!("cannot read {path:?}: {error}")))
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

impl Trust {
    /// May read the system's roots, so it must not run on a serving thread.
    pub fn config(&self, is_https: bool) -> Result<ClientConfig, Fault> {
        let certificates = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect::<Vec<_>>();
        let needs_system_roots = is_https && self.use_system_roots && !self.skip_verification;
        let mut roots = if needs_system_roots { SYSTEM_ROOTS.clone() } else { Arc::new(RootCertStore::empty()) };
        let mut pinned = Vec::new();
        for pem in &self.authorities {
            let authorities = certificates(pem);
            if Arc::make_mut(&mut roots).add_parsable_certificates(authorities.clone()).0 == 0 {
                return Err(Fault::internal("could not append certificates"));
            }
            pinned.extend(authorities);
        }
        let provider = aws_lc_rs::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { roots: (!self.skip_verification).then_some(roots), pinned, algorithms };
        let refused = |error: rustls::Error| Fault::internal(format!("tls: {error}"));
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let builder = builder.map_err(refused)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key =
            PrivateKeyDer::from_pem_slice(key).map_err(|_| Fault::internal("tls: the client key is not a PEM key"))?;
        builder.with_client_auth_cert(certificates(chain), key).map_err(refused)
    }
}

/// rustls's checks, except that a server may present the very certificate that the policy gave as its CA.
/// Go allows that, and it is what `openssl req -x509` makes.
#[derive(Debug)]
struct Verifier {
    /// `None` under `tls_insecure_skip_verify`.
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

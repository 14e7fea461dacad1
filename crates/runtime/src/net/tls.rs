//! A server's TLS identity, which can be replaced while it serves.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use regogate_rego_io::client::provider_with;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig, version};
use tokio_rustls::server::TlsStream;

use super::Stream;
use crate::opa_flags::allowed_cipher_suites;
use crate::text::decode_lossy;
use crate::watch::{Active, Generation, ReadError, WatchRoot, Watched};

/// The oldest version of TLS that a listener accepts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
#[expect(missing_docs, reason = "clap would print a value's doc comment in --help")]
pub enum TlsVersion {
    #[default]
    // Nothing older is ever accepted, so OPA's older values come to the same.
    #[value(name = "1.2", alias = "1.0", alias = "1.1")]
    V1_2,
    #[value(name = "1.3")]
    V1_3,
}

/// Mounted PEM files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlsFiles {
    /// The chain, with the server's own certificate first.
    pub certificate: PathBuf,
    /// Its private key, unencrypted.
    pub key: PathBuf,
    /// If set, every client must show a certificate signed by one of these.
    pub client_ca: Option<PathBuf>,
}

/// Why an identity cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// A file could not be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// Which part is not usable, and why.
    #[error("the TLS {0} is not usable: {1}")]
    Invalid(&'static str, String),
}

/// `None` until there is a certificate.
type ServerIdentity = Option<Arc<ServerConfig>>;

/// A listener's TLS settings. Cheap to clone; clones share one identity.
#[derive(Clone)]
pub struct ServerTls {
    config: Active<ServerIdentity>,
    min_version: TlsVersion,
    verifier: Option<Arc<dyn ClientCertVerifier>>,
    _watching: Option<Watched<ServerIdentity>>,
}

impl ServerTls {
    /// Refuses every handshake until [`ServerTls::set_identity`] is called.
    pub fn new(min_version: TlsVersion) -> Self {
        Self { config: Active::new(None), min_version, verifier: None, _watching: None }
    }

    /// Has `verifier` judge client certificates where no client CA is given. Call it before setting an identity.
    pub fn with_verifier(self, verifier: Arc<dyn ClientCertVerifier>) -> Self {
        Self { verifier: Some(verifier), ..self }
    }

    /// [`ServerTls::new`], then [`ServerTls::follow`].
    pub fn from_files(files: &TlsFiles, min_version: TlsVersion) -> Result<Self, TlsError> {
        Self::new(min_version).follow(files)
    }

    /// Serves the files, and follows them when they are swapped. A bad set leaves the last good one serving.
    pub fn follow(self, files: &TlsFiles) -> Result<Self, TlsError> {
        let paths = [&files.certificate, &files.key].into_iter().chain(&files.client_ca);
        let settings = self.clone();
        let watched = Watched::start(
            paths.map(WatchRoot::file).collect(),
            move |generation| settings.load(generation),
            |_, _| tracing::info!("Reloaded the TLS certificate."),
            || None,
            |error| tracing::error!(err = %error, "The TLS files did not load; the last good ones keep serving."),
        )?;
        Ok(Self { config: watched.active(), _watching: Some(watched), ..self })
    }

    fn load(&self, generation: Generation) -> Result<ServerIdentity, TlsError> {
        let roots = generation.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut pems = roots.iter().flatten().map(|file| file.bytes.as_slice());
        let chain = pems.next().unwrap_or_default();
        let key = pems.next().unwrap_or_default();
        self.build(chain, key, pems.next()).map(Some)
    }

    /// Takes PEM text. New connections get the new identity, and open ones go on.
    pub fn set_identity(&self, chain: &[u8], key: &[u8], client_ca: Option<&[u8]>) -> Result<(), TlsError> {
        self.config.replace(Some(self.build(chain, key, client_ca)?));
        Ok(())
    }

    fn build(&self, chain: &[u8], key: &[u8], client_ca: Option<&[u8]>) -> Result<Arc<ServerConfig>, TlsError> {
        let provider = Arc::new(provider_with(allowed_cipher_suites()));
        let versions: &[_] = match self.min_version {
            TlsVersion::V1_2 => &[&version::TLS13, &version::TLS12],
            TlsVersion::V1_3 => &[&version::TLS13],
        };
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .map_err(invalid("version"))?;
        let builder = match client_ca {
            None => match &self.verifier {
                Some(verifier) => builder.with_client_cert_verifier(verifier.clone()),
                None => builder.with_no_client_auth(),
            },
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                for certificate in certificates(pem, "client CA")? {
                    roots.add(certificate).map_err(invalid("client CA"))?;
                }
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
                builder.with_client_cert_verifier(verifier.map_err(invalid("client CA"))?)
            }
        };
        let key = PrivateKeyDer::from_pem_slice(decode_lossy(key).as_bytes())
            .map_err(|_| invalid("private key")("it holds no unencrypted PEM key"))?;
        let mut config =
            builder.with_single_cert(certificates(chain, "certificate")?, key).map_err(invalid("key pair"))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }

    pub(super) async fn accept(&self, stream: Stream) -> io::Result<Box<TlsStream<Stream>>> {
        let config =
            Option::clone(&self.config.get()).ok_or_else(|| io::Error::other("there is no certificate yet"))?;
        Ok(Box::new(tokio_rustls::TlsAcceptor::from(config).accept(stream).await?))
    }
}

fn certificates(pem: &[u8], what: &'static str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(decode_lossy(pem).as_bytes())
        .collect::<Result<_, _>>()
        .map_err(invalid(what))?;
    if found.is_empty() { Err(invalid(what)("it holds no PEM certificate")) } else { Ok(found) }
}

fn invalid<E: ToString>(what: &'static str) -> impl Fn(E) -> TlsError {
    move |cause| TlsError::Invalid(what, cause.to_string())
}

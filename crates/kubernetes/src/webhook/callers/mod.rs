//! Who may call: the three kinds of credential that the API server's kubeconfig for a webhook can hold.

mod certificate;
mod file;
mod secrets;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use regogate_runtime::net::ClientChain;
use regogate_runtime::telemetry::Throttle;

pub use self::certificate::AskForCertificate;
use self::certificate::Authorities;
use self::file::CredentialFile;
use self::secrets::SecretDigests;

/// A caller needs any one of the credentials that are configured. With none configured, anyone may call.
pub struct Callers {
    pub client_ca: Option<PathBuf>,
    /// Common or DNS names. With none, any certificate from the CAs will do.
    pub client_names: Vec<String>,
    pub tokens: Option<PathBuf>,
    pub passwords: Option<PathBuf>,
}

struct CallerGuard {
    authorities: Option<CredentialFile<Authorities>>,
    client_names: Vec<String>,
    tokens: Option<CredentialFile<SecretDigests>>,
    passwords: Option<CredentialFile<SecretDigests>>,
    log: Throttle,
}

impl Callers {
    /// Refuses other callers on every route that `router` has now, before their body is read.
    pub fn guard(self, router: Router) -> anyhow::Result<Router> {
        if self.client_ca.is_none() && self.tokens.is_none() && self.passwords.is_none() {
            return Ok(router);
        }
        let guard = CallerGuard {
            authorities: self.client_ca.map(|path| CredentialFile::start(path, Authorities::parse)).transpose()?,
            client_names: self.client_names,
            tokens: self.tokens.map(|path| CredentialFile::start(path, SecretDigests::tokens)).transpose()?,
            passwords: self.passwords.map(|path| CredentialFile::start(path, SecretDigests::passwords)).transpose()?,
            log: Throttle::default(),
        };
        Ok(router.route_layer(middleware::from_fn_with_state(Arc::new(guard), admit)))
    }
}

async fn admit(State(guard): State<Arc<CallerGuard>>, request: Request, next: Next) -> Response {
    let Err(cause) = guard.authenticate(&request) else { return next.run(request).await };
    if let Some(suppressed) = guard.log.admit() {
        tracing::warn!(path = request.uri().path(), cause, suppressed, "Refused a caller.");
    }
    let only_basic = guard.tokens.is_none() && guard.passwords.is_some();
    let challenge = if only_basic { r#"Basic realm="regogate""# } else { r#"Bearer realm="regogate""# };
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, challenge)], "this webhook does not know the caller").into_response()
}

impl CallerGuard {
    /// The error is for the log, and holds no secret.
    fn authenticate(&self, request: &Request) -> Result<(), String> {
        let mut causes = Vec::new();
        if let Some(header) = request.headers().get(AUTHORIZATION) {
            let (scheme, shown) = header.to_str().ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
            let shown = shown.trim().as_bytes();
            let (known, shown) = match scheme.to_ascii_lowercase().as_str() {
                "bearer" => (self.tokens.as_ref(), shown.to_vec()),
                "basic" => (self.passwords.as_ref(), data_encoding::BASE64.decode(shown).unwrap_or_default()),
                _ => (None, Vec::new()),
            };
            match known.and_then(CredentialFile::current) {
                Some(known) if known.contains(&shown) => return Ok(()),
                Some(_) => causes.push("its token or password is not in the file".into()),
                None => causes.push("no file is loaded for its Authorization scheme".into()),
            }
        }
        if let Some(ClientChain(chain)) = request.extensions().get()
            && let Some((leaf, intermediates)) = chain.split_first()
        {
            let authorities = self.authorities.as_ref().and_then(CredentialFile::current);
            match authorities.map(|authorities| authorities.verify(leaf, intermediates, &self.client_names)) {
                Some(Ok(())) => return Ok(()),
                Some(Err(error)) => causes.push(format!("{error:#}")),
                None => causes.push("no client CA is loaded".into()),
            }
        }
        Err(if causes.is_empty() { "it showed no credential".into() } else { causes.join("; ") })
    }
}

//! Puts the webhooks, their certificate and their listeners together.

use std::sync::Arc;

use anyhow::ensure;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use serde_json::json;

use super::certificate::{self, Managed};
use super::inject::{self, Injection};
use crate::lifecycle::{Lifecycle, Readiness};
use crate::net::{Address, Listener, Tls, TlsFiles, TlsVersion, serve_http};
use crate::policy::Paths;
use crate::rego::Environment;

/// A review holds an object and its old version, and the API server takes 3 MiB for each.
const MAX_BODY: usize = 8 << 20;

/// Where the serving certificate comes from.
pub enum Identity {
    Mounted(TlsFiles),
    Managed(Managed),
}

pub struct Settings {
    pub addresses: Vec<Address>,
    /// These serve only `/health`.
    pub diagnostic_addresses: Vec<Address>,
    pub identity: Option<Identity>,
    pub min_tls_version: TlsVersion,
    pub injection_policy: Paths,
    pub injection: Injection,
    pub environment: Environment,
}

/// Loads the policy and binds every address. Call it on a large stack.
pub async fn start(settings: Settings) -> anyhow::Result<Lifecycle> {
    for address in settings.addresses.iter().chain(&settings.diagnostic_addresses) {
        // The API server speaks only HTTPS, so a review address is plain only when it says so.
        ensure!(
            settings.identity.is_some() || !address.wants_tls(settings.addresses.contains(address)),
            "{address} needs a certificate: give --tls-cert-file and --tls-private-key-file, or --certificate-secret"
        );
    }
    let mut lifecycle = Lifecycle::default();
    let diagnostics = Router::new().route("/health", get(health)).with_state(lifecycle.readiness.clone());
    let reviews = inject::router(settings.injection_policy, &settings.injection, Arc::new(settings.environment))?
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .merge(diagnostics.clone());

    let tls = match settings.identity {
        None => None,
        Some(Identity::Mounted(files)) => Some(Tls::from_files(&files, settings.min_tls_version)?),
        Some(Identity::Managed(managed)) => {
            let tls = Tls::new(settings.min_tls_version);
            let waiting = lifecycle.readiness.wait_for("a certificate that the API server trusts");
            let keeper = certificate::Keeper::connect(managed, tls.clone(), waiting).await?;
            lifecycle.spawn_vital("the certificate keeper", keeper.run());
            Some(tls)
        }
    };

    for (addresses, router) in [(settings.addresses, reviews), (settings.diagnostic_addresses, diagnostics)] {
        for address in addresses {
            let listener = Listener::bind(&address).await?;
            let name = format!("the listener on {}", listener.address());
            tracing::info!(addr = %listener.address(), "Listening.");
            let tls = tls.clone().filter(|_| address.wants_tls(true));
            lifecycle.spawn_vital(name, serve_http(listener, router.clone(), tls, lifecycle.drain.clone()));
        }
    }
    Ok(lifecycle)
}

async fn health(State(readiness): State<Readiness>) -> (StatusCode, Json<serde_json::Value>) {
    match readiness.check() {
        Ok(()) => (StatusCode::OK, Json(json!({}))),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({"error": error}))),
    }
}

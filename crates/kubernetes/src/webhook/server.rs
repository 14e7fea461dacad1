//! Puts the webhooks, their certificate and their listeners together.

use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::get;
use axum::{Json, Router, middleware};
use http::StatusCode;
use regogate_rego::Environment;
use regogate_runtime::lifecycle::{Lifecycle, Readiness};
use regogate_runtime::net::{Address, Listener, ServerTls, TlsFiles, TlsVersion, serve_http};
use regogate_runtime::policy::PolicyPaths;
use regogate_runtime::telemetry::Metrics;
use serde_json::json;

use super::callers::{AskForCertificate, Callers};
use super::certificate::{self, Managed};
use super::configmap::{self, ConfigMaps};
use super::inject::{self, Injection};
use super::labels::{self, ExemptNamespaces};
use super::metrics::ReviewMetrics;
use super::validate::{self, Validation};
use super::{authorize, gatekeeper, lock, room};
use crate::controller::{self, ControllerSettings};
use crate::mesh::Installation;

/// Where the serving certificate comes from.
pub enum Identity {
    Mounted(TlsFiles),
    Managed(Managed),
}

pub struct WebhookSettings {
    pub addresses: Vec<Address>,
    /// These serve only `/health` and `/metrics`.
    pub diagnostic_addresses: Vec<Address>,
    pub identity: Option<Identity>,
    pub min_tls_version: TlsVersion,
    pub callers: Callers,
    pub webhooks: Webhooks,
    pub environment: Environment,
    pub installation: Installation,
    pub controller: Option<ControllerSettings>,
}

/// Each has a policy of its own, which cannot see the others' rules or data. One that is `None` has no path.
pub struct Webhooks {
    pub injection_policy: PolicyPaths,
    pub injection: Injection,
    pub configmaps: Option<ConfigMaps>,
    pub validation: Option<Validation>,
    pub gatekeeper: Option<crate::gatekeeper::ConstraintSources>,
    pub exempt_namespaces: ExemptNamespaces,
    pub authorization: Option<PolicyPaths>,
}

impl Webhooks {
    async fn router(
        self,
        installation: Installation,
        environment: &Arc<Environment>,
        metrics: &mut ReviewMetrics,
    ) -> anyhow::Result<Router> {
        let mut webhooks = vec![
            ("injection", inject::router(self.injection_policy, &self.injection, environment)?),
            ("pod_label", labels::pod_router()),
            ("lock", lock::router(installation)),
        ];
        if self.validation.is_some() || self.gatekeeper.is_some() {
            webhooks.push(("namespace_label", labels::namespace_router(self.exempt_namespaces)));
        }
        if let Some(configmaps) = self.configmaps {
            webhooks.push(("configmap", configmap::router(configmaps).await.context("--validate-configmaps")?));
        }
        if let Some(validation) = self.validation {
            webhooks.push(("admission", validate::router(validation, environment).context("--admission-policy")?));
        }
        if let Some(sources) = self.gatekeeper {
            let router = gatekeeper::router(sources, environment).await.context("--gatekeeper-policy")?;
            webhooks.push(("gatekeeper", router));
        }
        if let Some(paths) = self.authorization {
            webhooks.push(("authorization", authorize::router(paths, environment).context("--authorization-policy")?));
        }
        let with_room = |router: Router| router.route_layer(middleware::from_fn(room::reserve));
        let counted = webhooks.into_iter().map(|(name, router)| metrics.count(name, with_room(router)));
        Ok(counted.fold(Router::new(), Router::merge).layer(DefaultBodyLimit::max(room::MAX_BODY)))
    }
}

/// Loads the policies and binds every address. Call it on a large stack.
pub async fn start(settings: WebhookSettings) -> anyhow::Result<Lifecycle> {
    for address in settings.addresses.iter().chain(&settings.diagnostic_addresses) {
        // The API server speaks only HTTPS, so a review address is plain only when it says so.
        let serves_reviews = settings.addresses.contains(address);
        ensure!(
            settings.identity.is_some() || !address.wants_tls(serves_reviews),
            "{address} needs a certificate: give --tls-cert-file and --tls-private-key-file, or --certificate-secret"
        );
    }
    let mut tls = ServerTls::new(settings.min_tls_version);
    if settings.callers.client_ca.is_some() {
        ensure!(settings.addresses.iter().all(|address| address.wants_tls(true)), "--client-ca-file needs HTTPS");
        tls = tls.with_verifier(Arc::new(AskForCertificate::default()));
    }
    let mut lifecycle = Lifecycle::default();
    let mut metrics = ReviewMetrics::default();
    let reviews =
        settings.webhooks.router(settings.installation, &Arc::new(settings.environment), &mut metrics).await?;
    let mut page = Metrics::of_process();
    if let Some(settings) = settings.controller {
        controller::start(settings, &mut lifecycle, &mut page).await?;
    }
    let metrics = metrics.router(page);
    let health = Router::new().route("/health", get(health)).with_state(lifecycle.readiness.clone());
    let reviews = settings.callers.guard(reviews.merge(metrics.clone()))?.merge(health.clone());
    let diagnostics = health.merge(metrics);

    let tls = match settings.identity {
        None => None,
        Some(Identity::Mounted(files)) => Some(tls.follow(&files)?),
        Some(Identity::Managed(managed)) => {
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
    match readiness.status() {
        Ok(()) => (StatusCode::OK, Json(json!({}))),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({"error": error}))),
    }
}

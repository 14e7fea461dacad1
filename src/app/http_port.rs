//! The HTTP listeners, which the flags alone describe.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::Request;
use regogate_runtime::lifecycle::Lifecycle;
use regogate_runtime::net::{self, Address, Listener, ServerTls};
use tower::ServiceExt;

use super::{Instance, SidecarSettings, Switch};

pub fn tls(settings: &SidecarSettings) -> anyhow::Result<Option<ServerTls>> {
    let tls = settings.tls.as_ref().map(|files| settings.server_tls(files)).transpose()?;
    for address in settings.addresses.iter().chain(&settings.diagnostic_addresses) {
        let has_what_it_needs = tls.is_some() || !address.wants_tls(false);
        ensure!(has_what_it_needs, "https://{address} needs --tls-cert-file and --tls-private-key-file");
    }
    Ok(tls)
}

/// Binds each address, and gives them as they were bound.
pub async fn serve(
    switch: &Arc<Switch>,
    tls: Option<ServerTls>,
    lifecycle: &mut Lifecycle,
) -> anyhow::Result<Vec<Address>> {
    let settings = &switch.shared.settings;
    let full = settings.addresses.iter().map(|address| (address, following(switch, |instance| &instance.router)));
    let diagnostic = settings.diagnostic_addresses.iter();
    let diagnostic = diagnostic.map(|address| (address, following(switch, |instance| &instance.diagnostic_router)));
    let limits = switch.current().config.limits.listener;
    let mut bound = Vec::new();
    for (address, router) in full.chain(diagnostic) {
        let listener = Listener::bind(address).await?.limited(limits);
        if let (Address::Unix(path), Some(mode)) = (address, settings.socket_mode) {
            std::fs::set_permissions(path, Permissions::from_mode(mode)).context("--unix-socket-perm")?;
        }
        bound.push(listener.address().clone());
        let tls = tls.clone().filter(|_| address.wants_tls(true));
        let serving = net::serve_http(listener, router, tls, lifecycle.drain.clone());
        lifecycle.spawn_vital(format!("the HTTP listener on {address}"), serving);
    }
    Ok(bound)
}

/// Hands each request to the instance that serves when it arrives.
fn following(switch: &Arc<Switch>, router_of: fn(&Instance) -> &Router) -> Router {
    let switch = switch.clone();
    Router::new().fallback_service(tower::service_fn(move |request: Request| {
        router_of(&switch.current()).clone().oneshot(request)
    }))
}

//! What the HTTP port serves to whom: the flags and settings that decide it, and the checks of a caller's address.

use std::sync::Arc;

use anyhow::ensure;
use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use clap::{Args, ValueEnum};
use regogate_runtime::config::HttpSettings;
use regogate_runtime::net::ConnectionInfo;

use super::{Api, ApiError};

const BY_POLICY: &str = "--authentication=token --authorization=basic and a system.authz policy";

/// How the HTTP port knows its callers, and decides what they may do.
#[derive(Args, Debug, Clone, Copy, Default)]
pub struct AccessFlags {
    /// How HTTP clients say who they are: by a bearer token, or by a certificate, which they must then show
    #[arg(long, value_enum, default_value_t, value_name = "SCHEME")]
    pub(crate) authentication: Authentication,
    /// With basic, data.system.authz.allow decides each HTTP request. With --authentication too, it may allow writes
    #[arg(long, value_enum, default_value_t, value_name = "SCHEME")]
    pub(crate) authorization: Authorization,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Authentication {
    #[default]
    Off,
    Token,
    Tls,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Authorization {
    #[default]
    Off,
    Basic,
}

/// The addresses at which something is served.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Reach {
    Nowhere,
    /// Loopback and Unix addresses.
    Local,
    Everywhere,
}

#[derive(Debug, Clone, Copy)]
pub struct Access {
    pub flags: AccessFlags,
    queries: Reach,
    writes: Reach,
}

impl Access {
    pub fn new(flags: AccessFlags, settings: &HttpSettings) -> anyhow::Result<Self> {
        let is_by_policy = flags.authorization == Authorization::Basic && flags.authentication != Authentication::Off;
        let queries = if is_by_policy || settings.allow_remote_queries { Reach::Everywhere } else { Reach::Local };
        let writes = match settings.allow_writes {
            Some(false) => Reach::Nowhere,
            _ if is_by_policy || settings.allow_remote_writes => Reach::Everywhere,
            Some(true) => Reach::Local,
            None => Reach::Nowhere,
        };
        ensure!(
            writes == Reach::Nowhere || !settings.asks_for_disk,
            "storage.disk would not keep what is written through the API, since data stays in memory: remove it and \
             have the client write again after each start, or set server.allow_writes=false if nothing is written"
        );
        Ok(Self { flags, queries, writes })
    }

    pub fn takes_writes(&self) -> bool {
        self.writes != Reach::Nowhere
    }

    pub fn asks_policy(&self) -> bool {
        self.flags.authorization == Authorization::Basic
    }

    pub fn log_warnings(&self) {
        if self.flags.authentication == Authentication::Token && !self.asks_policy() {
            tracing::warn!("--authentication=token checks no token without --authorization=basic.");
        }
        if self.writes == Reach::Everywhere && !self.asks_policy() && self.flags.authentication != Authentication::Tls {
            tracing::warn!("With server.allow_remote_writes, anyone who reaches the HTTP port can replace the policy.");
        }
    }
}

/// A proxy in the pod may have a route to this port, and would connect to a loopback address.
pub fn is_from_the_pod(connection: &ConnectionInfo, headers: &HeaderMap) -> bool {
    let is_added_by_proxy =
        |name: &str| name == "forwarded" || name.starts_with("x-forwarded-") || name.starts_with("x-envoy-");
    connection.local && !headers.keys().any(|name| is_added_by_proxy(name.as_str()))
}

pub async fn guard_queries(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ConnectionInfo>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if is_from_the_pod(&connection, request.headers()) || api.access.queries == Reach::Everywhere {
        return Ok(next.run(request).await);
    }
    Err(ApiError::forbidden(
        "this is served only at a loopback or Unix address, and to no proxy, unless server.allow_remote_queries is set",
    ))
}

pub async fn guard_writes(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ConnectionInfo>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let writes_are_off = |remedy: &str| {
        let message = format!("nothing can be written through this API: {remedy}");
        ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "invalid_operation", message)
    };
    match api.access.writes {
        Reach::Everywhere => Ok(next.run(request).await),
        Reach::Local if is_from_the_pod(&connection, request.headers()) => Ok(next.run(request).await),
        Reach::Local => Err(ApiError::forbidden(&format!(
            "server.allow_writes takes writes only at a loopback or Unix address, and from no proxy: \
             for other callers, use {BY_POLICY}, or set server.allow_remote_writes=true"
        ))),
        Reach::Nowhere if api.settings.asks_for_disk => Err(writes_are_off(&format!(
            "storage.disk would not keep it, since data stays in memory: \
             remove that, and use {BY_POLICY}, or set server.allow_writes=true"
        ))),
        Reach::Nowhere if api.settings.allow_writes.is_some() => Err(writes_are_off("server.allow_writes is false")),
        Reach::Nowhere => {
            Err(writes_are_off(&format!("to turn writes on, use {BY_POLICY}, or set server.allow_writes=true")))
        }
    }
}

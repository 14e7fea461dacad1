//! regogate: the authorization sidecar for Envoy and Istio, and its Kubernetes webhook.
//!
//! `docs/architecture.md` describes the layers. A module imports only from the layers under it.

pub mod api;
pub mod app;
pub mod audit;
pub mod authz;
pub mod bundle;
pub mod cli;
pub mod config;
pub mod gatekeeper;
pub mod jws;
pub mod lifecycle;
pub mod memory;
pub mod net;
pub mod policy;
pub mod rego;
pub mod replay;
pub mod services;
pub mod shadow;
pub mod telemetry;
pub mod watch;
pub mod webhook;

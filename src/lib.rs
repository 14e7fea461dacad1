//! regogate: the authorization sidecar for Envoy and Istio, and its Kubernetes webhook.
//!
//! `docs/architecture.md` describes the layers. A module imports only from the layers under it.

pub mod memory;
pub mod rego;

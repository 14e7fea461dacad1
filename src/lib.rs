//! regogate: the authorization sidecar for Envoy and Istio, and the commands of a policy's author.
//!
//! This is the top of the workspace. `docs/architecture.md` describes the crates under it.

pub mod api;
pub mod app;
pub mod authz;
pub mod cli;
pub mod replay;
pub mod shadow;

//! `regogate-webhook`: sidecar injection, validating admission, Gatekeeper's constraints and authorization for
//! the Kubernetes API server, with the certificates that they need, and the controller that delivers policy.
//! Also `kubectl-regogate`. Only this crate talks to Kubernetes.

#![warn(missing_docs)]

mod cli;
mod controller;
mod gatekeeper;
mod mesh;
mod plugin;
mod status;
mod webhook;

pub use cli::main;
pub use plugin::kubectl_main;

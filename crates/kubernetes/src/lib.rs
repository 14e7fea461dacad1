//! `regogate-webhook`: sidecar injection, validating admission, Gatekeeper's constraints and authorization for
//! the Kubernetes API server, with the certificates that they need. Only this crate talks to Kubernetes.

#![warn(missing_docs)]

mod cli;
mod gatekeeper;
mod webhook;

pub use cli::main;

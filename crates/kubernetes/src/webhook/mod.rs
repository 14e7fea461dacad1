//! The Kubernetes API server's webhooks. Each is a [`axum::Router`] that `server` mounts.

mod admission;
mod authorize;
mod callers;
mod certificate;
mod configmap;
mod document;
mod evaluator;
mod gatekeeper;
mod inject;
mod labels;
mod lock;
mod lookup;
mod metrics;
mod room;
mod server;
mod validate;

pub use callers::Callers;
pub use certificate::Managed;
pub use configmap::{CheckLimits, ConfigMaps, Mounts, check_standard_input};
pub use inject::{BUILT_IN_POLICY, Gateway, Injection};
pub use labels::ExemptNamespaces;
pub use server::{Identity, WebhookSettings, Webhooks, start};
pub use validate::Validation;

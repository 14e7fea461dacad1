//! The Kubernetes API server's webhooks. Each is a [`axum::Router`] that `server` mounts.

mod admission;
mod certificate;
mod inject;
mod server;

pub use certificate::Managed;
pub use inject::{BUILT_IN_POLICY, Injection};
pub use server::{Identity, Settings, start};

//! The certificate that the webhook issues to itself, shared by its replicas through a Secret.
//!
//! There is no leader. Every write names the version that it read, so of two racing replicas one loses and
//! reads again. A new certificate is served only after its CA has been in `caBundle` for a while, and the old
//! CA is dropped only long after that.

mod cluster;
mod keeper;
mod keyring;
mod secret;

use std::time::Duration;

pub use keeper::Keeper;

#[derive(Debug, Clone)]
pub struct Managed {
    /// In the webhook's own namespace.
    pub secret: String,
    /// The MutatingWebhookConfigurations that call this server. They give the certificate its names.
    pub mutating_webhooks: Vec<String>,
    /// The ValidatingWebhookConfigurations, likewise.
    pub validating_webhooks: Vec<String>,
    pub lifetime: Duration,
}

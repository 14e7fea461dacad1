//! Why a bundle is refused.

/// Names from the bundle are quoted.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BundleError(pub(super) String);

//! Why a bundle is refused.

use std::fmt::Display;
use std::path::Path;

/// Names from the bundle are quoted.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BundleError(pub(super) String);

impl BundleError {
    pub(super) fn in_file(path: impl AsRef<Path>, cause: impl Display) -> Self {
        let name = format!("{:.200}", path.as_ref().to_string_lossy());
        Self(format!("{name:?}: {cause}"))
    }
}

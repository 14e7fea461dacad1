//! Why a configuration is refused.

/// Every bad setting that was found, one to a line.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct ConfigError(pub(super) Vec<String>);

impl ConfigError {
    pub(super) fn one(message: impl ToString) -> Self {
        Self(vec![message.to_string()])
    }
}

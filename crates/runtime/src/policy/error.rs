//! Why a policy does not load.

use std::panic::{AssertUnwindSafe, catch_unwind};

use regogate_rego::{LoadErrors, Policy};

use super::gate::FailedTestsError;
use crate::watch::ReadError;

/// Why a version of the policy is refused.
#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    /// A file could not be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// A file does not hold what its name says, or its data clashes with another's.
    #[error("{file}: {cause}")]
    File {
        /// Its path, perhaps with a line.
        file: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A bundle could not be fetched, verified, unpacked or kept.
    #[error("bundle {name}: {cause}")]
    Bundle {
        /// Its key under `bundles`, or its path.
        name: String,
        /// What went wrong.
        cause: String,
    },
    /// A glob of `--ignore` is not valid.
    #[error("--ignore: {0}")]
    Ignore(#[from] globset::Error),
    /// The Rego does not compile.
    #[error(transparent)]
    Compile(#[from] LoadErrors),
    /// The policy's own tests hold it back.
    #[error("{failed}")]
    Tests {
        /// Those that hold it back.
        failed: FailedTestsError,
        /// The policy that has them.
        refused: Policy,
        /// Its data is served, with the last good Rego.
        is_data_served: bool,
    },
    /// The [`Planner`](super::Planner) refused the policy.
    #[error("{0:#}")]
    Plan(anyhow::Error),
    /// Loading panicked.
    #[error("the compiler panicked")]
    Panic,
}

impl PolicyError {
    pub(super) fn bundle(name: &str, cause: impl ToString) -> Self {
        Self::Bundle { name: name.into(), cause: cause.to_string() }
    }
}

pub(super) fn surviving_panics<T>(work: impl FnOnce() -> Result<T, PolicyError>) -> Result<T, PolicyError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(PolicyError::Panic))
}

//! The one load path: files and bundles → a compiled policy that passes its tests → a snapshot that is swapped in.

mod bundles;
mod feed;
mod files;
mod gate;
mod holding;
mod live;
mod loader;
mod reports;
mod retire;
mod sources;
mod status;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use files::{Files, Paths};
pub use gate::{FailedTest, FailedTests, Gate};
pub use live::{Live, Planner, Snapshot};
use regogate_rego::{LoadErrors, Policy};
pub use sources::{Loading, Sources};
pub use status::{BundleStatus, Failure, Status};

use crate::watch::ReadError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{file}: {cause}")]
    File { file: String, cause: String },
    #[error("bundle {name}: {cause}")]
    Bundle { name: String, cause: String },
    #[error("--ignore: {0}")]
    Ignore(#[from] globset::Error),
    #[error(transparent)]
    Compile(#[from] LoadErrors),
    /// `refused` is the policy that has them.
    #[error("{failed}")]
    Tests { failed: FailedTests, refused: Policy },
    #[error("{0:#}")]
    Plan(anyhow::Error),
    #[error("the compiler panicked")]
    Panic,
}

impl Error {
    fn bundle(name: &str, cause: impl ToString) -> Self {
        Self::Bundle { name: name.into(), cause: cause.to_string() }
    }
}

fn surviving_panics<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Error::Panic))
}

#[cfg(test)]
mod holding_tests;
#[cfg(test)]
mod tests;

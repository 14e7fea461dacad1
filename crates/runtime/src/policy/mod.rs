//! The one load path: files and bundles → a compiled policy that passes its tests → a snapshot that is swapped in.

mod baseline;
mod baseline_feed;
mod bundles;
mod delta;
mod documents;
mod error;
mod feed;
mod files;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod gate;
mod holding;
mod live;
mod loader;
mod management;
mod patch;
mod paths;
mod reports;
mod restructured;
mod snapshot;
mod sources;
mod status;
mod versions;
mod writes;

pub use baseline::Baseline;
pub use error::PolicyError;
pub use files::Files;
pub use gate::{FailedTest, FailedTestsError, Gate};
pub use live::LivePolicy;
pub use loader::Inheritance;
pub use management::Management;
pub use paths::PolicyPaths;
pub use snapshot::{Planner, Snapshot};
pub use sources::{LoadOptions, PolicySources};
pub use status::{BundleStatus, Failure, PolicyStatus};
pub use writes::{Module, Write, WriteError, Written};

#[cfg(test)]
mod holding_tests;
#[cfg(test)]
mod tests;

//! The one load path: paths → a generation of files → a compiled policy → a snapshot that is swapped in.

mod files;
mod live;

pub use files::{Files, Paths};
pub use live::{Live, Planner, Snapshot, Sources};

use crate::rego::LoadErrors;
use crate::watch::ReadError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{file}: {cause}")]
    File { file: String, cause: String },
    #[error("--ignore: {0}")]
    Ignore(#[from] globset::Error),
    #[error(transparent)]
    Compile(#[from] LoadErrors),
    #[error("{0:#}")]
    Plan(anyhow::Error),
    #[error("the compiler panicked")]
    Panic,
}

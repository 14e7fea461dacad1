//! Policy and data that are written through the API. They lie over the loose files, and last as long as the process.

mod change;
mod pushed;
mod rebase;
mod writer;

use bytes::Bytes;
pub(super) use change::{Change, Scope};
pub(super) use pushed::{Pushed, module_id};
use regogate_rego::LoadErrors;
pub(super) use writer::Writer;

use super::PolicyError;
use super::patch::PatchError;

/// One request to change the policy or its data, as it arrived.
#[derive(Debug, Clone)]
pub enum Write {
    /// Sets a document, and makes the objects that lead to it.
    PutData {
        /// Under `data`.
        path: Vec<String>,
        /// JSON.
        body: Bytes,
        /// Leaves a document that is there already.
        only_if_absent: bool,
    },
    /// Applies all of a JSON Patch, or none of it.
    PatchData {
        /// What the paths of its operations are relative to.
        path: Vec<String>,
        /// JSON.
        body: Bytes,
    },
    /// Removes a document.
    DeleteData {
        /// Under `data`.
        path: Vec<String>,
    },
    /// Adds or replaces a module.
    PutPolicy {
        /// Any text.
        id: String,
        /// Rego.
        body: Bytes,
    },
    /// Removes a module.
    DeletePolicy {
        /// As it was put or listed.
        id: String,
    },
}

/// What became of a write that was not refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Written {
    /// Every request from now on sees it.
    Done,
    /// It was only for a place that is empty.
    AlreadyThere,
}

/// One Rego file of the policy.
#[derive(Debug, Clone)]
pub struct Module {
    /// What it was put as, or its path.
    pub id: String,
    /// Its source.
    pub text: String,
}

/// Why a write changed nothing, or a module is not shown.
#[derive(Debug, Clone, thiserror::Error)]
pub enum WriteError {
    /// There is nothing at its path or id.
    #[error("{0}")]
    NotFound(String),
    /// Its path leads through a value that is not an object.
    #[error("{0}")]
    Conflict(String),
    /// It is malformed, or touches what it may not.
    #[error("{0}")]
    Invalid(String),
    /// The policy would not compile with it.
    #[error(transparent)]
    Compile(LoadErrors),
    /// The policy would not compile without the module.
    #[error(transparent)]
    StillNeeded(LoadErrors),
    /// It does not fit in memory.
    #[error("{0}")]
    TooLarge(String),
    /// It may be taken later.
    #[error("{0}")]
    Unavailable(&'static str),
}

impl From<PatchError> for WriteError {
    fn from(error: PatchError) -> Self {
        let message = error.to_string();
        match error {
            PatchError::NotFound(_) => Self::NotFound(message),
            PatchError::Conflict(_) => Self::Conflict(message),
            PatchError::Invalid(..) => Self::Invalid(message),
            PatchError::TooLarge(_) => Self::TooLarge(message),
        }
    }
}

impl Write {
    /// Why it is refused, if the policy does not load after it.
    pub(super) fn refusal(&self, error: PolicyError) -> WriteError {
        match (self, error) {
            (Self::DeletePolicy { .. }, PolicyError::Compile(errors)) => WriteError::StillNeeded(errors),
            (Self::PutPolicy { .. }, PolicyError::Compile(errors)) => WriteError::Compile(errors),
            (_, other) => WriteError::Invalid(other.to_string()),
        }
    }
}

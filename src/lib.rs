//! regogate: the authorization sidecar for Envoy and Istio, and the commands of a policy's author.
//!
//! [`main`] is the command line. [`App`] is the sidecar, which it and the tests start in the same way.
//! This is the top of the workspace. `docs/architecture.md` describes the crates under it.

#![warn(missing_docs)]

mod api;
mod app;
mod authz;
mod cli;
mod denials;
mod replay;
mod shadow;

pub use api::AccessFlags;
pub use app::{App, SidecarSettings};
pub use authz::PlatformFiles;
pub use authz::mistakes::envoy_contract;
pub use cli::main;

/// The parts of a Check that `tests/sidecar` and `fuzz` put together by themselves. They may change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::authz::input::{InputBuilder, InputOptions, has_principal, header};
    pub use crate::authz::response::is_allowed;
    pub use crate::authz::{CheckCounters, CheckHandler, CheckPlanner, DESCRIPTORS, GrpcServices, Question};
}

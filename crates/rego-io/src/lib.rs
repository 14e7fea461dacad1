//! What the Rego engine leaves to its host: the builtins that need keys (`io.jwt.*`, `crypto.*`, AWS) or the
//! network (`http.send`, DNS), the memory budget, and the scheduler that evaluates for a server.
//!
//! Policies are compiled for [`HOST`], and servers evaluate them with [`evaluate`]. The HTTP client and the
//! signature checks are also those of bundles and services.

#![warn(missing_docs)]

mod aws;
pub mod client;
mod crypto;
mod host;
mod http;
pub mod jws;
mod jwt;
pub mod memory;
pub mod scheduler;
#[cfg(test)]
mod tests;

pub use host::{HOST, cache_stats, trusted_environment};
pub use scheduler::evaluate;

pub use self::http::{HttpCache, network};

//! What the Rego engine leaves to its host: the builtins that need keys (`io.jwt.*`, `crypto.*`, AWS) or the
//! network (`http.send`, DNS), the allocator behind the memory limit, and evaluation on a tokio runtime.
//!
//! Policies are compiled for [`HOST`], and servers evaluate them with [`evaluate`]. The HTTP client and the
//! signature checks are also those of bundles and services.

#![warn(missing_docs)]

mod aws;
pub mod client;
mod crypto;
mod evaluate;
mod host;
mod http;
pub mod jws;
mod jwt;
pub mod memory;
#[cfg(test)]
mod tests;

pub use evaluate::{evaluate, evaluate_observed};
pub use host::{HOST, cache_stats, trusted_environment};

pub use self::http::{HttpCache, network};

//! What both servers stand on: settings, files and bundles, the active policy and its swap, decision logs,
//! telemetry and listeners. It knows neither Envoy's protocol nor the API server's.
//!
//! A server reads its [`config`], starts a [`policy::LivePolicy`], binds its listeners with [`net`], and runs under a
//! [`lifecycle::Lifecycle`]. Each request takes one [`policy::Snapshot`], and is offered to [`audit`] when it ends.

#![warn(missing_docs)]

pub mod audit;
mod bundle;
pub mod config;
pub mod lifecycle;
pub mod net;
pub mod opa_flags;
pub mod policy;
mod services;
pub mod telemetry;
mod text;
pub mod watch;

pub use bundle::BundleVerifier;
pub use text::decode_lossy;

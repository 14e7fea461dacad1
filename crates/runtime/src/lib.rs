//! What both servers stand on: settings, files and bundles, the active policy and its swap, decision logs,
//! telemetry and listeners. It knows neither Envoy's protocol nor the API server's.

pub mod audit;
pub mod bundle;
pub mod config;
pub mod lifecycle;
pub mod net;
pub mod opa_flags;
pub mod policy;
pub mod services;
pub mod telemetry;
pub mod watch;

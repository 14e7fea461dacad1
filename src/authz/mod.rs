//! Envoy's external authorization: CheckRequest → input → decision → CheckResponse.

mod change;
mod client;
mod codec;
mod error;
mod evaluate;
mod explain;
mod handler;
pub mod input;
mod metadata;
mod metrics;
pub mod mistakes;
mod plan;
mod platform;
mod principal;
mod record;
pub mod response;
mod service;

pub use change::{Change, Outcome};
pub use client::{Question, ask};
pub use error::CheckError;
use evaluate::Evaluation;
pub use handler::CheckHandler;
pub use metrics::CheckCounters;
pub use plan::{CheckPlan, CheckPlanner};
pub use platform::{BaselineDenial, Enforcement, Platform, PlatformFiles, PlatformFollower, register_enforcement};
pub use record::{CheckRecord, Observer};
pub use service::GrpcServices;

/// `proto/`, compiled.
pub const DESCRIPTORS: &[u8] = include_bytes!("../../proto/external_auth.binpb");

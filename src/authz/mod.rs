//! Envoy's external authorization: CheckRequest → input → decision → CheckResponse.

mod change;
mod check;
mod checked;
mod client;
mod codec;
mod decide;
pub mod decision;
mod fault;
pub mod input;
mod metadata;
mod metrics;
mod plan;
mod principal;
mod service;
mod tcp;

pub use change::{Change, Outcome};
pub use check::{Answer, Checker};
pub use checked::{Checked, Observer};
pub use client::{Question, Verdict, ask};
pub use decide::Decided;
pub use fault::Fault;
pub use metrics::Counts;
pub use plan::{Plan, Planner};
pub use service::Services;

/// `proto/`, compiled.
const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

//! Envoy's external authorization: CheckRequest → input → decision → CheckResponse.

mod check;
mod client;
mod codec;
pub mod decision;
mod fault;
pub mod input;
mod metadata;
mod plan;
mod service;

pub use check::{Answer, Checker};
pub use client::{Question, Verdict, ask};
pub use fault::Fault;
pub use plan::{Plan, Planner};
pub use service::Services;

/// `proto/`, compiled.
const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

//! What all outgoing HTTP shares.

mod backoff;
mod trust;

pub use backoff::Backoff;
pub use trust::Trust;

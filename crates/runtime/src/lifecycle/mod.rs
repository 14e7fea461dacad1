//! A server's life: its runtime, what it waits for before it is ready, and how it stops.

mod background;
mod readiness;
mod runtime;
mod shutdown;

pub use background::Background;
pub use readiness::{Readiness, Wait};
pub use regogate_rego_io::scheduler::{STACK_BYTES, yield_to_requests};
pub use runtime::{on_large_stack, runtime};
pub use shutdown::{Drain, Lifecycle, Periods, Signals};

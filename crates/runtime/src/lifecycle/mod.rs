//! A server's life: its runtime, what it waits for before it is ready, and how it stops.

mod background;
mod priority;
mod readiness;
mod runtime;
mod shutdown;

pub use background::Background;
pub use priority::yield_to_requests;
pub use readiness::{Readiness, Wait};
pub use runtime::{STACK_BYTES, on_large_stack, runtime};
pub use shutdown::{Drain, Lifecycle, Periods, Signals};

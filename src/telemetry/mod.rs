//! What the process tells its operator.

mod log;
mod output;
mod throttle;

pub use log::{LogFormat, LogGuard, LogLevel, init_logs};
pub use output::{dropped_lines, write_line};
pub use throttle::Throttle;

//! What the process tells its operator.

mod cpu;
mod log;
mod metrics;
mod output;
mod process;
mod queue;
mod span;
mod throttle;

pub use cpu::process_cpu_time;
pub use log::{LogFormat, LogGuard, LogLevel, init_logs};
pub(crate) use log::{log_time, set_time_layout};
pub use metrics::{Counter, Histogram, Labels, Metrics, Scrape};
pub use output::{dropped_lines, offer_lines, write_line};
pub use queue::{Bounds, Queue};
pub use span::SpanIds;
pub use throttle::Throttle;

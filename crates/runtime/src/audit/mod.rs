//! What is recorded of each decision: its log event and its span, with no credential in either.

mod calls;
mod console;
mod counters;
mod event;
mod excerpt;
mod log;
mod mask;
mod otlp;
mod print;
mod secrets;
mod spans;
#[cfg(test)]
mod tests;
mod upload;
mod writer;

pub use calls::{CALLS_MEMBER, call_key, observed_bytes};
pub use console::console_line;
pub use event::{EventFields, EventFormatter, LoggedDecision};
pub use log::DecisionLog;
pub use mask::LogRules;
pub use print::{printer, printing};
pub use secrets::SecretDetector;
pub use spans::{DecisionSpan, Tracer};
pub use writer::{EventWriter, ValueKind};

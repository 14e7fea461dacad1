//! What is recorded of each decision: its log event and its span, with no credential in either.

mod console;
mod event;
mod log;
mod mask;
mod print;
mod secrets;
mod spans;
#[cfg(test)]
mod tests;
mod upload;
mod writer;

pub use console::console_line;
pub use event::{Decision, Facts, Scribe};
pub use log::DecisionLog;
pub use mask::Rules;
pub use print::{printer, printing};
pub use secrets::Secrets;
pub use spans::{Span, Tracer};
pub use writer::{Holds, Writer};

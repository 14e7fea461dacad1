//! `tracing` events as log lines, in OPA's levels and formats.

use std::collections::BTreeMap;
use std::fmt::{Debug, Write};
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use regogate_rego::builtins::format_time;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

use super::output;

const FLUSH_LIMIT: Duration = Duration::from_secs(2);

static TIME_LAYOUT: OnceLock<String> = OnceLock::new();

/// Has each line's `time` written by one of Go's layouts, such as `2006-01-02 15:04:05.000`. Only the first call counts.
pub fn set_time_layout(layout: String) {
    _ = TIME_LAYOUT.set(layout);
}

/// The `time` of a line that is written now, in UTC.
pub fn log_time() -> String {
    let now = jiff::Timestamp::now();
    TIME_LAYOUT.get().map_or_else(|| format!("{now:.0}"), |layout| format_time(now, layout))
}

/// The least severe lines to log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
#[expect(missing_docs, reason = "clap would print a value's doc comment in --help")]
pub enum LogLevel {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}

/// How log lines are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
#[expect(missing_docs, reason = "clap would print a value's doc comment in --help")]
pub enum LogFormat {
    #[default]
    Json,
    Text,
    JsonPretty,
}

/// Flushes the log when dropped. It gives up on a blocked standard error, so that the process still exits.
#[must_use]
pub struct LogGuard(());

impl Drop for LogGuard {
    fn drop(&mut self) {
        output::flush(FLUSH_LIMIT);
    }
}

/// Sends `tracing` events and panic messages to standard error. Call it once.
pub fn init_logs(level: LogLevel, format: LogFormat) -> io::Result<LogGuard> {
    let level = match level {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    tracing::subscriber::set_global_default(Logger { level, format }).map_err(io::Error::other)?;
    std::thread::Builder::new().name("log".into()).spawn(output::write_forever)?;
    // A panic's own message can quote a request, so only its place is logged.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(place = panic.location().map(tracing::field::display), "A thread panicked.");
    }));
    Ok(LogGuard(()))
}

struct Logger {
    level: Level,
    format: LogFormat,
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // Libraries' debug events hold headers, and so credentials.
        let level = if metadata.target().starts_with("regogate") { self.level } else { self.level.min(Level::WARN) };
        metadata.is_event() && *metadata.level() <= level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level.into())
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = LogFields::default();
        event.record(&mut fields);
        output::write_line(fields.render(*event.metadata().level(), self.format).as_bytes());
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[derive(Default)]
struct LogFields(BTreeMap<&'static str, Value>);

impl LogFields {
    fn render(self, level: Level, format: LogFormat) -> String {
        let Self(mut fields) = self;
        let message = fields.remove("message").unwrap_or_default();
        let level = match level {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "info",
            _ => "debug",
        };
        if format == LogFormat::Text {
            let mut line = format!("[{}] ", level.to_uppercase());
            for letter in message.as_str().unwrap_or_default().chars() {
                if letter.is_control() { line.extend(letter.escape_default()) } else { line.push(letter) }
            }
            for (name, value) in fields {
                _ = write!(line, " {name}={value}");
            }
            return line;
        }
        fields.extend([("level", level.into()), ("msg", message), ("time", log_time().into())]);
        let write = if format == LogFormat::Json { serde_json::to_string } else { serde_json::to_string_pretty };
        write(&fields).unwrap_or_default()
    }
}

impl Visit for LogFields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.insert(field.name(), format!("{value:?}").into());
    }
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.into());
    }
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.insert(field.name(), value.into());
    }
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name(), value.into());
    }
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name(), value.into());
    }
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.insert(field.name(), value.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newline_in_an_event_cannot_start_a_line() {
        let fields = || LogFields([("message", "a\nb".into()), ("err", "c\nd".into())].into());
        assert_eq!(fields().render(Level::WARN, LogFormat::Text), r#"[WARNING] a\nb err="c\nd""#);
        let json = fields().render(Level::WARN, LogFormat::Json);
        assert!(json.starts_with(r#"{"err":"c\nd","level":"warning","msg":"a\nb","time":"2"#), "{json}");
    }
}

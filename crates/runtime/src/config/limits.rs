//! The sections `limits` and `server`.

use std::time::Duration;

use super::section::Section;
use crate::net;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LimitSettings {
    pub evaluation_time: Option<Duration>,
    pub evaluation_memory: Option<usize>,
    pub listener: net::ListenerLimits,
}

/// The HTTP port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HttpSettings {
    /// Whether the Data API and the status are served beyond loopback and Unix addresses.
    pub allow_remote_queries: bool,
    /// Of a body as it arrives.
    pub max_body_bytes: usize,
    /// Of a gzipped body once it is unpacked.
    pub max_unzipped_bytes: usize,
}

pub fn read(mut section: Section) -> LimitSettings {
    let evaluation_time = section.seconds("evaluation_seconds");
    if evaluation_time.is_some_and(|time| time.is_zero()) {
        section.error("evaluation_seconds", "must be above 0");
    }
    let connections = section.size("connections").unwrap_or(net::ListenerLimits::default().connections);
    let listener = net::ListenerLimits { connections };
    let evaluation_memory = section.size("evaluation_memory_bytes");
    section.finish();
    LimitSettings { evaluation_time, evaluation_memory, listener }
}

pub fn read_server(mut section: Section) -> HttpSettings {
    let mut decoding = section.section("decoding");
    let mut gzip = decoding.section("gzip");
    let max_body_bytes = decoding.size("max_length").unwrap_or(16 << 20);
    let server = HttpSettings {
        allow_remote_queries: section.flag("allow_remote_queries"),
        max_unzipped_bytes: gzip.size("max_length").unwrap_or(max_body_bytes),
        max_body_bytes,
    };
    // These tune a compression and a histogram that are not here, and change no answer.
    section.get("encoding");
    section.get("metrics");
    // This guards the API that writes policies, which is not here either.
    section.get("apis");
    [gzip, decoding, section].into_iter().for_each(Section::finish);
    server
}

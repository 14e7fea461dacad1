//! The `limits` section.

use std::time::Duration;

use super::section::Section;
use crate::net;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LimitSettings {
    pub evaluation_time: Option<Duration>,
    pub evaluation_memory: Option<usize>,
    pub listener: net::ListenerLimits,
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

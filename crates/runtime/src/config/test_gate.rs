//! The `test_gate` section.

use std::time::Duration;

use super::section::Section;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TestGate {
    pub enabled: bool,
    /// For all of a policy's tests together.
    pub time: Option<Duration>,
}

pub fn read(root: &mut Section) -> TestGate {
    let mut section = root.section("test_gate");
    let gate = TestGate {
        enabled: section.typed("enabled", "true or false", super::section::truth).unwrap_or(true),
        time: section.seconds("timeout_seconds"),
    };
    if gate.time.is_some_and(|time| time.is_zero()) {
        section.error("timeout_seconds", "must be above 0");
    }
    section.finish();
    gate
}

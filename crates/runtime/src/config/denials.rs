//! The `denials` section.

use super::section::{Section, truth};

/// What is said of a denial, in the log and to the caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DenialSettings {
    /// Whether a policy's denial is logged, with its reason. A fault is logged in any case.
    pub log: bool,
    /// Once a burst has been used up.
    pub lines_per_second: usize,
    /// Whether the response names the decision's id.
    pub decision_id_header: bool,
}

pub fn read(mut section: Section) -> DenialSettings {
    let settings = DenialSettings {
        log: section.typed("log", "true or false", truth).unwrap_or(true),
        lines_per_second: section.size("lines_per_second").unwrap_or(2),
        decision_id_header: section.flag("decision_id_header"),
    };
    section.finish();
    settings
}

//! The `shadow` section.

use super::section::Section;

/// Which candidate policy is asked about live requests, and how often.
#[derive(Debug, Clone, PartialEq)]
pub struct ShadowSettings {
    /// The candidate's files and folders. With none, nothing is shadowed.
    pub paths: Vec<String>,
    /// The share of Checks that the candidate is asked about, from 0 to 1.
    pub sample: f64,
    /// Whether the candidate may call `http.send` and look up names.
    pub allow_network: bool,
}

pub fn read(root: &mut Section) -> ShadowSettings {
    let mut section = root.section("shadow");
    let percentage = section.typed("sample_percentage", "a number from 0 to 100", |value| {
        value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| (0.0..=100.0).contains(number))
    });
    let shadow = ShadowSettings {
        paths: section.texts("paths"),
        sample: percentage.unwrap_or(100.0) / 100.0,
        allow_network: section.flag("allow_network"),
    };
    section.finish();
    shadow
}

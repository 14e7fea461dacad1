//! The `source_principal` section: what a shared authorizer makes of a Check that names no caller.

use super::section::Section;

/// Each gateway is written `NAMESPACE/SERVICE_ACCOUNT`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SourcePrincipal {
    /// Such a Check is denied if the policy reads the principal, unless it comes from a gateway below.
    pub required: bool,
    /// Gateways whose callers may be anonymous.
    pub optional_from: Vec<String>,
    /// Waypoints, which name the caller in `x-forwarded-client-cert`.
    pub forwarded_by: Vec<String>,
}

pub fn read(mut section: Section) -> SourcePrincipal {
    let settings = SourcePrincipal {
        required: section.flag("required"),
        optional_from: gateways(&mut section, "optional_from"),
        forwarded_by: gateways(&mut section, "forwarded_by"),
    };
    if !settings.required && !settings.forwarded_by.is_empty() {
        section.error("forwarded_by", "needs `required: true`");
    }
    section.finish_strictly();
    settings
}

fn gateways(section: &mut Section, name: &'static str) -> Vec<String> {
    let gateways = section.texts(name);
    if gateways.iter().any(|gateway| gateway.split('/').count() != 2) {
        section.error(name, "must list each gateway as NAMESPACE/SERVICE_ACCOUNT");
    }
    gateways
}

//! The `redaction` section: what logs leave out, beyond or short of the defaults.

use super::section::Section;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Redaction {
    pub headers: RedactedNames,
    pub query_parameters: RedactedNames,
    pub keep_bodies: bool,
}

/// Names in any letter case, in which `*` stands for any text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RedactedNames {
    pub erase: Vec<String>,
    pub keep: Vec<String>,
}

pub fn read(mut section: Section) -> Redaction {
    let mut names = |erase, keep| RedactedNames { erase: list(&mut section, erase), keep: list(&mut section, keep) };
    let headers = names("headers", "keep_headers");
    let query_parameters = names("query_parameters", "keep_query_parameters");
    let keep_bodies = section.flag("keep_bodies");
    // A misspelt key would let into the log what it was meant to keep out.
    section.finish_strictly();
    Redaction { headers, query_parameters, keep_bodies }
}

/// `a, b` is two names, as whoever wrote it meant.
fn list(section: &mut Section, name: &'static str) -> Vec<String> {
    section.texts(name).iter().flat_map(|text| text.split(',')).map(|name| name.trim().to_owned()).collect()
}

//! The `decision_logs` section.

use std::time::Duration;

use super::keys::Secret;
use super::section::Section;
use super::services::{Service, Services};

/// The sinks and rules of the decision log.
#[derive(Debug, Clone, PartialEq)]
pub struct DecisionLogs {
    pub(crate) console: bool,
    pub(crate) upload: Option<Upload>,
    /// Places under `data`.
    pub(crate) mask_path: Vec<String>,
    pub(crate) drop_path: Vec<String>,
}

impl DecisionLogs {
    /// Whether decisions are logged at all.
    pub fn has_sink(&self) -> bool {
        self.console || self.upload.is_some()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Upload {
    pub service: Service,
    pub resource: Secret,
    pub min_delay: Duration,
    pub max_delay: Duration,
    /// Of one request's body, gzipped.
    pub chunk_bytes: usize,
    /// Of all that waits to be sent, gzipped.
    pub buffer_bytes: usize,
    pub buffer_events: usize,
    pub per_second: Option<f64>,
}

pub fn read(mut section: Section, services: &Services) -> DecisionLogs {
    section.unsupported("plugin");
    section.unsupported("nd_builtin_cache");
    section.unsupported("request_context");
    let console = section.flag("console");
    let by_default = section.is_given() && !console;
    let service = services.pick(&mut section).or_else(|| services.first().filter(|_| by_default));
    let mut path = |name, default| {
        let segments = section.text(name).unwrap_or(default).split('/');
        segments.filter(|segment| !segment.is_empty()).map(String::from).collect()
    };
    let mask_path = path("mask_decision", "system/log/mask");
    let drop_path = path("drop_decision", "system/log/drop");
    let upload = upload(&mut section, service);
    section.finish();
    DecisionLogs { console, upload, mask_path, drop_path }
}

fn upload(section: &mut Section, service: Option<Service>) -> Option<Upload> {
    let resource = section.text("resource").unwrap_or("logs").to_owned();
    let resource = section.word("partition_name").map_or(resource, |partition| format!("logs/{partition}"));
    let mut reporting = section.section("reporting");
    if reporting.text("trigger").is_some_and(|trigger| trigger != "periodic") {
        reporting.error("trigger", "is not supported, other than periodic");
    }
    // The one buffer here has both of OPA's limits.
    reporting.text("buffer_type");
    let min = reporting.seconds("min_delay_seconds");
    let max = reporting.seconds("max_delay_seconds");
    let min_delay = min.unwrap_or(Duration::from_secs(300).min(max.unwrap_or(Duration::MAX)));
    let max_delay = max.unwrap_or(Duration::from_secs(600).max(min_delay));
    if min_delay > max_delay {
        reporting.error("max_delay_seconds", "must be at least min_delay_seconds");
    }
    let chunk_bytes = reporting.size("upload_size_limit_bytes").unwrap_or(32 << 10);
    let buffer_bytes = reporting.size("buffer_size_limit_bytes").unwrap_or(8 << 20);
    let buffer_events = reporting.size("buffer_size_limit_events").unwrap_or(usize::MAX);
    let per_second = reporting.number("max_decisions_per_second", "a number above 0", |rate| rate > 0.0);
    reporting.finish();
    let service = service?;
    let resource = resource.into();
    Some(Upload { service, resource, min_delay, max_delay, chunk_bytes, buffer_bytes, buffer_events, per_second })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ConfigSource;

    fn parse(section: &str) -> Result<DecisionLogs, String> {
        let config = ConfigSource::default().parse(&format!("services: [{{name: s, url: 'http://s'}}]\n{section}"));
        config.map(|config| config.decision_logs).map_err(|error| error.to_string())
    }

    #[test]
    fn the_first_service_is_used_as_opa_uses_it() {
        let sinks = |section| parse(section).map(|logs| (logs.console, logs.upload.is_some())).unwrap();
        assert_eq!(sinks(""), (false, false));
        assert_eq!(sinks("decision_logs: {}"), (false, true));
        assert_eq!(sinks("decision_logs: {console: true}"), (true, false));
        assert_eq!(sinks("decision_logs: {console: true, service: s}"), (true, true));
    }

    #[test]
    fn refusals_name_the_setting() {
        for (section, message) in [
            ("{service: t}", r#"decision_logs.service is "t""#),
            ("{plugin: mine}", "decision_logs.plugin is not supported"),
            ("{reporting: {min_delay_seconds: 2, max_delay_seconds: 1}}", "must be at least min_delay_seconds"),
            ("{reporting: {max_decisions_per_second: 0}}", "max_decisions_per_second must be a number above 0"),
        ] {
            let error = parse(&format!("decision_logs: {section}")).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }
}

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
    /// `nd_builtin_cache`.
    pub(crate) logs_calls: bool,
    /// Of the Data API's requests, as `request_context` spells them.
    pub(crate) request_headers: Vec<String>,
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
    /// A request's worth of events is sent as soon as there is one.
    pub is_immediate: bool,
    /// Of one request's body, gzipped.
    pub chunk_bytes: usize,
    /// Of all that waits to be sent, gzipped.
    pub buffer_bytes: usize,
    pub buffer_events: usize,
    pub per_second: Option<f64>,
}

pub fn read(root: &mut Section, services: &Services) -> DecisionLogs {
    let logs_calls = root.flag("nd_builtin_cache");
    let mut section = root.section("decision_logs");
    if section.text("plugin").is_some() {
        section.error("plugin", "is not supported: use decision_logs.service or decision_logs.console");
    }
    if section.flag("nd_builtin_cache") && !logs_calls {
        section.warn("nd_builtin_cache", "has no effect here, as in OPA: set nd_builtin_cache at the top level");
    }
    let request_headers = request_headers(section.section("request_context"));
    let console = section.flag("console");
    let by_default = section.is_given() && !console;
    let service = services.pick(&mut section).or_else(|| services.first().filter(|_| by_default));
    let mask_path = section.decision("mask_decision", "system/log/mask");
    let drop_path = section.decision("drop_decision", "system/log/drop");
    let upload = upload(&mut section, service);
    section.finish();
    DecisionLogs { console, upload, mask_path, drop_path, logs_calls, request_headers }
}

fn request_headers(mut context: Section) -> Vec<String> {
    let mut http = context.section("http");
    let headers = http.texts("headers");
    [http, context].into_iter().for_each(Section::finish);
    headers
}

fn upload(section: &mut Section, service: Option<Service>) -> Option<Upload> {
    let resource = section.text("resource").unwrap_or("logs").to_owned();
    let resource = section.word("partition_name").map_or(resource, |partition| format!("logs/{partition}"));
    let mut reporting = section.section("reporting");
    let trigger = reporting.text("trigger").unwrap_or("periodic");
    if !matches!(trigger, "periodic" | "immediate") {
        reporting.error("trigger", "is not supported, other than periodic or immediate: leave it out");
    }
    let is_immediate = trigger == "immediate";
    // The one buffer here has both of OPA's limits.
    reporting.text("buffer_type");
    let min = reporting.seconds("min_delay_seconds");
    let max = reporting.seconds("max_delay_seconds");
    let min_delay = min.unwrap_or(Duration::from_secs(300).min(max.unwrap_or(Duration::MAX)));
    let max_delay = max.unwrap_or(Duration::from_secs(600).max(min_delay));
    if min_delay > max_delay {
        reporting.error("max_delay_seconds", "must be at least min_delay_seconds");
    }
    // OPA writes "no limit" as 0.
    let mut limit = |name| if reporting.get(name).is_some_and(|size| size == 0) { None } else { reporting.size(name) };
    let chunk_bytes = limit("upload_size_limit_bytes").unwrap_or(32 << 10);
    let buffer_bytes = limit("buffer_size_limit_bytes").unwrap_or(8 << 20);
    let buffer_events = limit("buffer_size_limit_events").unwrap_or(usize::MAX);
    let per_second = reporting.number("max_decisions_per_second", "a number above 0", |rate| rate > 0.0);
    reporting.finish();
    let service = service?;
    let resource = resource.into();
    Some(Upload {
        service,
        resource,
        min_delay,
        max_delay,
        is_immediate,
        chunk_bytes,
        buffer_bytes,
        buffer_events,
        per_second,
    })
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

//! The `distributed_tracing` section, and OpenTelemetry's variables for what it leaves out.

use std::path::PathBuf;
use std::time::Duration;

use url::Url;

use super::keys::Secret;
use super::section::Section;
use super::services::ClientTls;

#[derive(Debug, Clone, PartialEq)]
pub struct Traces {
    pub protocol: Protocol,
    /// A URL. Over HTTP, with its whole path.
    pub endpoint: Secret,
    pub tls: ClientTls,
    /// Attributes of the process, over those of `OTEL_RESOURCE_ATTRIBUTES`.
    pub resource: Vec<(&'static str, String)>,
    pub sampling: Sampling,
    pub queue_spans: usize,
    pub batch_spans: usize,
    pub batch_delay: Duration,
    pub export_timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    Http,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sampling {
    /// From 0 to 1.
    pub share: f64,
    /// Whether a parent's choice goes before the share.
    pub follows_parent: bool,
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

struct TraceSettingsReader<'a> {
    section: Section<'a>,
    variables: Variables<'a>,
}

/// `None` if nothing asks for traces.
pub fn read<'a>(section: Section<'a>, variables: Variables<'a>) -> Option<Traces> {
    let mut reader = TraceSettingsReader { section, variables };
    let protocol = reader.protocol();
    let traces = reader.traces(protocol);
    reader.section.finish();
    traces
}

impl TraceSettingsReader<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        (self.variables)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn word(&self, name: &str) -> Option<String> {
        self.variable(name).map(|word| word.to_ascii_lowercase())
    }

    fn exporter(&self, name: &str) -> Option<String> {
        let for_traces = self.variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
        for_traces.or_else(|| self.variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    }

    fn refuse(&self, variable: &str, wanted: &str) {
        self.section.findings.refuse(format!("{variable} must be {wanted}"));
    }

    fn protocol(&mut self) -> Option<Protocol> {
        let named = self.section.typed("type", "grpc or http", |value| match &*value.as_str()?.to_ascii_lowercase() {
            "grpc" => Some(Some(Protocol::Grpc)),
            "http" => Some(Some(Protocol::Http)),
            "" => Some(None),
            _ => None,
        });
        if self.word("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return None;
        }
        named.flatten().or_else(|| {
            let is_chosen = |exporters: String| exporters.split(',').any(|name| name.trim() == "otlp");
            let has_endpoint = self.exporter("ENDPOINT").is_some();
            let is_wanted = self.word("OTEL_TRACES_EXPORTER").map_or(has_endpoint, is_chosen);
            if !is_wanted {
                return None;
            }
            match self.exporter("PROTOCOL").map(|name| name.to_ascii_lowercase()).as_deref() {
                Some("grpc") => return Some(Protocol::Grpc),
                None | Some("http/protobuf") => return Some(Protocol::Http),
                Some(_) => self.refuse("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc or http/protobuf"),
            }
            None
        })
    }

    fn traces(&mut self, protocol: Option<Protocol>) -> Option<Traces> {
        let address = self.section.text("address");
        let tls = self.tls();
        let resource = self.resource();
        let is_encrypted = self.section.typed("encryption", "off, tls or mtls", |value| match value.as_str() {
            Some("tls") => Some(true),
            Some("mtls") => Some(true).filter(|_| tls.identity.is_some()),
            // YAML 1.1 tools rewrite a bare `off` as false.
            _ => super::section::truth(value).filter(|truth| !truth),
        });
        let percentage = self.section.number("sample_percentage", "from 0 to 100", |n| (0.0..=100.0).contains(&n));
        // Health and metrics, which is what users leave out, are never traced.
        let is_untraced = |glob: &String| glob.starts_with("/health") || glob.starts_with("/metrics");
        if !self.section.texts("exclude_paths").iter().all(is_untraced) {
            self.section.warn("exclude_paths", "has no effect: only /health and /metrics are left out");
        }
        let mut batching = self.section.section("batch_span_processor_options");
        if batching.flag("blocking") {
            batching.warn("blocking", "has no effect: a request never waits for a span, so raise max_queue_size");
        }
        let mut count = |name, variable| batching.size(name).or_else(|| self.variable(variable)?.parse().ok());
        let milliseconds = |count: usize| Duration::from_millis(count.min(3_600_000) as u64);
        let queue_spans = count("max_queue_size", "OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(8192);
        let batch_spans = count("max_export_batch_size", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE").unwrap_or(512).max(1);
        let batch_delay = milliseconds(count("batch_timeout_ms", "OTEL_BSP_SCHEDULE_DELAY").unwrap_or(5000));
        let export_timeout = count("export_timeout_ms", "OTEL_BSP_EXPORT_TIMEOUT").map(milliseconds);
        batching.finish();

        let protocol = protocol?;
        let endpoint = self.endpoint(protocol, address, is_encrypted)?.into();
        let sampling = match percentage {
            Some(percentage) => Sampling { share: percentage / 100.0, follows_parent: true },
            None => self.sampler()?,
        };
        Some(Traces {
            protocol,
            endpoint,
            tls,
            resource,
            sampling,
            queue_spans,
            batch_spans,
            batch_delay,
            export_timeout,
        })
    }

    fn endpoint(&self, protocol: Protocol, address: Option<&str>, is_encrypted: Option<bool>) -> Option<String> {
        let from_variable = self.exporter("ENDPOINT").filter(|_| address.is_none());
        let is_encrypted = is_encrypted.unwrap_or_else(|| {
            from_variable.is_some() && self.exporter("INSECURE").is_none_or(|flag| !flag.eq_ignore_ascii_case("true"))
        });
        let (default, path) = match protocol {
            Protocol::Grpc => ("localhost:4317", ""),
            Protocol::Http => ("localhost:4318", "/v1/traces"),
        };
        let given = address.or(from_variable.as_deref()).unwrap_or(default);
        let scheme = if is_encrypted { "https" } else { "http" };
        let text = if given.contains("://") { given.into() } else { format!("{scheme}://{given}") };
        let Some(mut url) = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
            let name = if address.is_some() { "distributed_tracing.address" } else { "OTEL_EXPORTER_OTLP_ENDPOINT" };
            self.refuse(name, "HOST:PORT, or a URL that starts with http:// or https://");
            return None;
        };
        let is_whole = address.is_none() && self.variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").is_some();
        if !is_whole && !url.path().ends_with(path) {
            url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        }
        Some(url.into())
    }

    fn tls(&mut self) -> ClientTls {
        let mut file = |name, variable| {
            self.section.text(name).map(String::from).or_else(|| self.exporter(variable)).map(PathBuf::from)
        };
        let ca_cert = file("tls_ca_cert_file", "CERTIFICATE");
        let chain = file("tls_cert_file", "CLIENT_CERTIFICATE");
        let key = file("tls_private_key_file", "CLIENT_KEY");
        if chain.is_some() != key.is_some() {
            self.section.error("tls_cert_file", "and tls_private_key_file must both be given");
        }
        ClientTls {
            ca_cert,
            identity: chain.zip(key),
            insecure: self.section.flag("allow_insecure_tls"),
            ..ClientTls::default()
        }
    }

    fn resource(&mut self) -> Vec<(&'static str, String)> {
        let is_named = self.variable("OTEL_SERVICE_NAME").is_some()
            || self.variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|list| list.contains("service.name="));
        let name = self.section.word("service_name").or_else(|| (!is_named).then(|| "opa".into()));
        let mut section = self.section.section("resource");
        let attributes = [
            ("service.name", name),
            ("service.version", section.word("service_version")),
            ("service.instance.id", section.word("service_instance_id")),
            ("service.namespace", section.word("service_namespace")),
            ("deployment.environment", section.word("deployment_environment")),
        ];
        section.finish();
        attributes.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    fn sampler(&self) -> Option<Sampling> {
        let name = self.word("OTEL_TRACES_SAMPLER").unwrap_or_else(|| "parentbased_always_on".into());
        let share = match name.trim_start_matches("parentbased_") {
            "always_on" => Some(1.0),
            "always_off" => Some(0.0),
            "traceidratio" => self.variable("OTEL_TRACES_SAMPLER_ARG").map_or(Some(1.0), |share| share.parse().ok()),
            _ => None,
        };
        let Some(share) = share.filter(|share| (0.0..=1.0).contains(share)) else {
            let wanted = "always_on, always_off or traceidratio (with an argument from 0 to 1), or a parentbased_ form";
            self.refuse("OTEL_TRACES_SAMPLER", wanted);
            return None;
        };
        Some(Sampling { share, follows_parent: name.starts_with("parentbased_") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::section::Findings;

    /// `variables` are `NAME=VALUE`, each without its `OTEL_`.
    fn parse(text: &str, variables: &[&str]) -> Result<Option<Traces>, String> {
        let variable = |name: &str| {
            let prefix = format!("{}=", name.strip_prefix("OTEL_")?);
            variables.iter().find_map(|pair| pair.strip_prefix(&prefix)).map(String::from)
        };
        let document = crate::config::yaml::parse(text).unwrap();
        let findings = Findings::default();
        let traces = read(Section::root(&document, &findings), &variable);
        findings.into_warnings().map(|_| traces).map_err(|error| error.to_string())
    }

    #[test]
    fn finds_the_collector() {
        for (text, variables, endpoint) in [
            ("{}", &[][..], None),
            ("type: grpc", &["SDK_DISABLED=TRUE"], None),
            ("{}", &["EXPORTER_OTLP_ENDPOINT=http://c", "TRACES_EXPORTER=none"], None),
            ("type: grpc", &[], Some("http://localhost:4317/")),
            ("{type: http, address: 'c:1', encryption: tls}", &[], Some("https://c:1/v1/traces")),
            ("{type: grpc, address: 'c:1', encryption: off}", &["EXPORTER_OTLP_ENDPOINT=x"], Some("http://c:1/")),
            ("{}", &["EXPORTER_OTLP_ENDPOINT=http://c:1/a/"], Some("http://c:1/a/v1/traces")),
            ("{}", &["EXPORTER_OTLP_TRACES_ENDPOINT=http://c:1/a"], Some("http://c:1/a")),
            ("{}", &["EXPORTER_OTLP_ENDPOINT=c:1", "EXPORTER_OTLP_PROTOCOL=grpc"], Some("https://c:1/")),
        ] {
            let traces = parse(text, variables).unwrap();
            assert_eq!(traces.as_ref().map(|traces| traces.endpoint.reveal()), endpoint, "{text} {variables:?}");
        }
    }

    #[test]
    fn reads_the_sampler() {
        let variables = ["TRACES_EXPORTER=otlp", "TRACES_SAMPLER=traceidratio", "TRACES_SAMPLER_ARG=0.25"];
        let sampling = |text| parse(text, &variables).unwrap().unwrap().sampling;
        assert_eq!(sampling("{}"), Sampling { share: 0.25, follows_parent: false });
        assert_eq!(sampling("sample_percentage: 50"), Sampling { share: 0.5, follows_parent: true });
    }

    #[test]
    fn refusals_name_the_setting_and_quote_no_url() {
        for (text, variable, message) in [
            ("type: zipkin", "", "type must be grpc or http"),
            ("{type: grpc, encryption: mtls}", "", "encryption must be"),
            ("type: grpc", "TRACES_SAMPLER=xray", "OTEL_TRACES_SAMPLER must be"),
            ("{}", "EXPORTER_OTLP_ENDPOINT=ftp://u:HUSH@c", "OTEL_EXPORTER_OTLP_ENDPOINT must be"),
        ] {
            let error = parse(text, &[variable]).unwrap_err();
            assert!(error.contains(message) && !error.contains("HUSH"), "{error}");
        }
    }
}

//! The sections `bundles`, `bundle`, `persistence_directory` and `status`.

use std::path::PathBuf;
use std::time::Duration;

use url::Url;

use super::keys::{ConfiguredKeys, Secret};
use super::section::Section;
use super::services::{ImageReference, Service, Services};

pub const DEFAULT_SIZE_LIMIT: u64 = 1 << 30;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bundles {
    pub sources: Vec<BundleSource>,
    pub reports: Option<Reports>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct BundleSource {
    pub name: String,
    pub location: Location,
    pub signing: Signing,
    pub polling: Polling,
    /// Of each file in the bundle.
    pub size_limit: u64,
    /// With `persist`, the `persistence_directory`.
    pub persist_in: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Location {
    /// The resource may end in a signed query.
    Service(Box<Service>, Secret),
    Path(PathBuf),
}

/// What a bundle's signature is checked against.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Signing {
    /// Those that can verify. With any, a bundle must be signed.
    pub keys: ConfiguredKeys,
    /// The keys are there for another bundle, so this one is checked only if it is signed.
    pub is_optional: bool,
    /// The key to use, whichever one the signature names.
    pub key_id: Option<String>,
    /// The scope that the signature must have, in place of its key's.
    pub scope: Option<String>,
    /// Globs of files that a signature need not cover.
    pub exclude_files: Vec<String>,
    /// A delta bundle, which cannot be signed, is taken although there are keys.
    pub allows_unsigned_deltas: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Polling {
    pub min_delay: Duration,
    pub max_delay: Duration,
    pub long: Option<Duration>,
    /// How long the `ETag` of a replaced bundle is still sent.
    pub superseded_ttl: Duration,
}

/// Where status reports go.
#[derive(Debug, Clone, PartialEq)]
pub struct Reports {
    pub service: Option<Service>,
    pub partition: String,
    pub console: bool,
    /// The bundle of the older `bundle` section, whose status has a member of its own.
    pub older_bundle: Option<String>,
}

pub fn read(root: &mut Section, services: &Services, keys: &ConfiguredKeys) -> Bundles {
    let folder = root.text("persistence_directory").unwrap_or(".opa");
    let keys_are_discoverys = are_only_for_discovery(keys, root);
    let named = |(name, mut section): (&str, Section)| {
        let mut source = source(name, format!("bundles/{name}"), &mut section, folder, services, keys);
        if let Some(source) = source.as_mut().filter(|_| keys_are_discoverys && section.get("signing").is_none()) {
            source.signing.is_optional = true;
        }
        section.finish();
        source
    };
    let mut sources: Vec<_> = root.named("bundles").into_iter().filter_map(named).collect();
    let older = older_source(root.section("bundle"), folder, services, keys);
    let older_bundle = older.as_ref().map(|source| source.name.clone());
    if let Some(older) = older {
        if !sources.is_empty() {
            root.warn("bundles", "has no effect beside `bundle`, as in OPA: move that one into `bundles`");
        }
        sources = vec![older];
    }
    let reports = reports(root.section("status"), services).map(|reports| Reports { older_bundle, ..reports });
    Bundles { sources, reports }
}

/// Whether just one key can verify, and `discovery.signing` uses it.
fn are_only_for_discovery(keys: &ConfiguredKeys, root: &mut Section) -> bool {
    let mut signing = root.section("discovery").section("signing");
    let key_id = signing.word("keyid");
    let verifying: Vec<_> = keys.iter().filter(|(_, key)| key.verifying.is_some()).map(|(id, _)| id).collect();
    signing.is_given() && matches!(verifying.as_slice(), [only] if key_id.is_none_or(|used| used == **only))
}

/// One bundle. `resource` is its default, and `folder` is the `persistence_directory`.
pub(super) fn source(
    name: &str,
    resource: String,
    section: &mut Section,
    folder: &str,
    services: &Services,
    keys: &ConfiguredKeys,
) -> Option<BundleSource> {
    periodic_only(section);
    let resource = section.text("resource").map_or(resource, String::from);
    let location = location(resource, section, services);
    let signing = signing(section, keys);
    let polling = polling(section.section("polling"));
    let is_zero = section.get("size_limit_bytes").is_some_and(|size| size == 0);
    let size_limit = if is_zero { None } else { section.size("size_limit_bytes") };
    let size_limit = size_limit.map_or(DEFAULT_SIZE_LIMIT, |bytes| bytes as u64);
    let persist_in = section.flag("persist").then(|| folder.into());
    Some(BundleSource { name: name.into(), location: location?, signing, polling, size_limit, persist_in })
}

/// The section `bundle`, whose resource is `PREFIX/NAME`.
fn older_source(
    mut section: Section,
    folder: &str,
    services: &Services,
    keys: &ConfiguredKeys,
) -> Option<BundleSource> {
    if !section.is_given() {
        return None;
    }
    let Some(name) = section.word("name") else {
        section.error("name", "must be given");
        return None;
    };
    // Here an empty prefix is not the same as none.
    let prefix = section.typed("prefix", "a string", serde_json::Value::as_str).unwrap_or("bundles");
    let parts: Vec<_> = prefix.split('/').chain(name.split('/')).filter(|part| !part.is_empty()).collect();
    let resource = parts.join("/");
    let source = source(&name, resource.clone(), &mut section, folder, services, keys);
    let location = source.as_ref().and_then(|_| location(resource, &mut section, services));
    if section.text("resource").is_some() {
        section.warn("resource", "has no effect, as in OPA: the bundle is at PREFIX/NAME");
    }
    section.finish();
    Some(BundleSource { location: location?, ..source? })
}

fn periodic_only(section: &mut Section) {
    if section.text("trigger").is_some_and(|trigger| trigger != "periodic") {
        section.error(
            "trigger",
            "is not supported, other than periodic: only a Go program can trigger OPA, so leave it out",
        );
    }
}

fn location(resource: String, section: &mut Section, services: &Services) -> Option<Location> {
    let service = services.pick(section);
    if resource.starts_with("file://") {
        let path = Url::parse(&resource).ok().and_then(|url| url.to_file_path().ok());
        if path.is_none() {
            section.error("resource", "must be file:// and then an absolute path");
        }
        return path.map(Location::Path);
    }
    let service = service.or_else(|| services.first().inspect(|first| first.require_url(section)));
    if service.is_none() {
        section.error("service", "is needed, and `services` is empty");
    }
    if service.as_ref().is_some_and(|service| service.is_registry) && ImageReference::parse(&resource).is_none() {
        section.error("resource", "must be REGISTRY/REPOSITORY:TAG or REGISTRY/REPOSITORY@DIGEST for an OCI registry");
    }
    Some(Location::Service(service?.into(), resource.into()))
}

fn signing(bundle: &mut Section, keys: &ConfiguredKeys) -> Signing {
    let mut section = bundle.section("signing");
    let mut signing = Signing {
        keys: keys.clone(),
        is_optional: false,
        key_id: section.word("keyid"),
        scope: section.word("scope"),
        exclude_files: section.texts("exclude_files"),
        allows_unsigned_deltas: section.flag("allow_unsigned_delta_bundles"),
    };
    signing.keys.retain(|_, key| key.verifying.is_some());
    if signing.key_id.as_ref().is_some_and(|id| !signing.keys.contains_key(id)) {
        section.error("keyid", "must name one of `keys` that has a key");
    } else if signing.keys.is_empty() && section.is_given() {
        bundle.error("signing", "calls for a signature, but `keys` has no key to check one with");
    }
    section.finish_strictly();
    signing
}

fn polling(mut section: Section) -> Polling {
    let min = Duration::from_secs(60);
    let max = Duration::from_secs(120);
    let (min_delay, max_delay) = match (section.seconds("min_delay_seconds"), section.seconds("max_delay_seconds")) {
        (Some(given), None) => (given, given.max(max)),
        (None, Some(given)) => (given.min(min), given),
        (least, most) => (least.unwrap_or(min), most.unwrap_or(max)),
    };
    if min_delay > max_delay {
        section.error("max_delay_seconds", "must be at least min_delay_seconds");
    }
    let superseded_ttl = section.seconds("superseded_etag_ttl_seconds").unwrap_or_default();
    let long = section.seconds("long_polling_timeout_seconds");
    if long.is_some_and(|wait| wait.as_secs() == 0) {
        section.error("long_polling_timeout_seconds", "must be at least 1");
    }
    section.finish();
    Polling { min_delay, max_delay, long, superseded_ttl }
}

fn reports(mut section: Section, services: &Services) -> Option<Reports> {
    periodic_only(&mut section);
    if section.text("plugin").is_some() {
        section.error("plugin", "is not supported: use status.service or status.console");
    }
    // It tunes a histogram of OPA's that is not here.
    section.get("prometheus_config");
    let console = section.flag("console");
    let prometheus = section.flag("prometheus");
    if prometheus {
        section.warn("prometheus", "adds none of OPA's series: /metrics has the bundles' state as regogate_bundle_*");
    }
    let by_default = section.is_given() && !console && !prometheus;
    let service = services.pick(&mut section).or_else(|| services.first().filter(|_| by_default));
    let partition = section.word("partition_name").unwrap_or_default();
    section.finish();
    (console || service.is_some()).then_some(Reports { service, partition, console, older_bundle: None })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{keys, lists, services};

    fn parse(text: &str) -> Result<Bundles, String> {
        let read = |root: &mut Section| {
            let keys = keys::read(root);
            let services = services::read(root, &keys);
            read(root, &services, &keys)
        };
        let (bundles, warnings) = lists::parse(&format!("services: [{{name: s, url: 'http://s'}}]\n{text}"), read)?;
        assert_eq!(warnings, [""; 0]);
        Ok(bundles)
    }

    #[test]
    fn defaults_are_opas() {
        let bundles = parse("bundles: {a: {persist: true}}\nstatus: {}").unwrap();
        let source = &bundles.sources[0];
        let Location::Service(service, resource) = &source.location else { panic!() };
        assert_eq!((service.name.as_str(), resource.reveal()), ("s", "bundles/a"));
        assert_eq!((source.polling.min_delay.as_secs(), source.polling.max_delay.as_secs()), (60, 120));
        assert_eq!(source.persist_in, Some(".opa".into()));
        assert!(bundles.reports.unwrap().service.is_some());
        assert!(parse("status: {console: true}").unwrap().reports.unwrap().service.is_none());
    }

    #[test]
    fn the_older_section_joins_its_prefix_and_name() {
        for (settings, wanted) in
            [("name: a/b", "bundles/a/b"), ("name: /a, prefix: ''", "a"), ("name: a, prefix: /p/", "p/a")]
        {
            let sources = parse(&format!("bundle: {{{settings}}}")).unwrap().sources;
            assert!(matches!(&sources[0].location, Location::Service(_, resource) if resource.reveal() == wanted));
        }
    }

    #[test]
    fn a_key_that_only_signs_does_not_call_for_signed_bundles() {
        assert!(parse("bundles: {a: {}}\nkeys: {k: {private_key: x}}").unwrap().sources[0].signing.keys.is_empty());
    }

    #[test]
    fn refusals_name_the_setting() {
        for (text, message) in [
            ("bundle: {service: s}", "bundle.name must be given"),
            ("bundles: {a: {service: t}}", r#"bundles.a.service is "t", which is not one of `services`"#),
            ("bundles: {a: {trigger: manual}}", "bundles.a.trigger is not supported"),
            ("bundles: {a: {signing: {keyid: k}}}", "bundles.a.signing.keyid must name one of `keys`"),
            ("bundles: {a: {signing: {key_id: k}}}", r#"key_id is not supported; did you mean "keyid"?"#),
            ("bundles: {a: {signing: {}}}", "bundles.a.signing calls for a signature"),
            ("bundles: {a: {polling: {min_delay_seconds: 2, max_delay_seconds: 1}}}", "must be at least min_delay"),
            ("bundles: {a: {polling: {min_delay_seconds: -1}}}", "must be a number of seconds"),
            ("keys: {k: {key: x, algorithm: none}}", "keys.k.algorithm must be one of"),
            ("status: {plugin: mine}", "status.plugin is not supported"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }
}

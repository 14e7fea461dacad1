//! The `discovery` section, and how the configuration that it finds joins the local one.

use serde_json::{Map, Value};

use super::bundles::{self, BundleSource, Location};
use super::document::expand_variables;
use super::keys::{self, ConfiguredKeys};
use super::plugin::{OLDER_NAME, PLUGIN_NAME};
use super::section::{Findings, Section};
use super::services::{self, Services};

/// The sections whose members go by name, in a mapping or in a list.
const NAMED: [&str; 3] = ["bundles", "keys", "services"];

/// A bundle whose Rego gives the rest of the configuration.
#[derive(Debug, Clone, PartialEq)]
pub struct Discovery {
    /// Where it comes from, and how it is checked and kept.
    pub source: BundleSource,
    /// The configuration's place under `data`.
    pub decision: Vec<String>,
}

pub fn read(root: &mut Section, services: &Services, keys: &ConfiguredKeys) -> Option<Discovery> {
    let folder = root.text("persistence_directory").unwrap_or(".opa");
    let service_count = root.named("services").len();
    let mut section = root.section("discovery");
    if !section.is_given() {
        return None;
    }
    let name = section.text("name").map(|name| name.trim_matches('/'));
    let prefix = section.text("prefix").unwrap_or("bundles").trim_matches('/');
    if name.is_none() && section.text("resource").is_none() {
        section.error("resource", "is needed: it is the path of the discovery bundle at its service");
    }
    let resource = format!("{prefix}/{}", name.unwrap_or_default());
    let source = bundles::source(name.unwrap_or("discovery"), resource, &mut section, folder, services, keys);
    if source.as_ref().is_some_and(|source| matches!(source.location, Location::Path(_))) {
        section.error("resource", "must be a path at a service, and not a file");
    }
    if service_count > 1 && section.get("service").is_none() {
        section.error("service", "is needed, since there is more than one of `services`");
    }
    // OPA makes a query of it, in which a dot parts keys as a slash does.
    let written = section.decision("decision", name.unwrap_or_default());
    let decision = written.iter().flat_map(|keys| keys.split('.')).map(String::from).collect();
    section.finish();
    Some(Discovery { source: source?, decision })
}

/// Adds to the `local` configuration what only the `discovered` one says.
pub fn add_discovered(local: &mut Value, discovered: &Value) -> Result<(), String> {
    let Value::Object(mut discovered) = with_variables(discovered) else {
        return Err("the discovered configuration must be an object".into());
    };
    // A mistake in this section could never be put right.
    discovered.retain(|name, _| !name.eq_ignore_ascii_case("discovery"));
    if changes_discovery(local, &discovered) {
        return Err("the discovered configuration changes the service or the keys that discovery itself uses".into());
    }
    // Discovery need not name its service if that is the only one, which it may now cease to be.
    if let Some(Location::Service(service, _)) = read_alone(local).map(|discovery| discovery.source.location) {
        discovered.insert("discovery".into(), serde_json::json!({"service": service.name}));
    }
    let Value::Object(local) = local else { return Ok(()) };
    for (name, section) in discovered {
        let known = key_in(local, &name).and_then(|key| local.get_mut(&key)).filter(|known| !known.is_null());
        match known {
            Some(known) if NAMED.contains(&&*name.to_ascii_lowercase()) => add_named(known, &section),
            // Labels are names of the user's, in which letter case counts.
            Some(known) if name.eq_ignore_ascii_case("labels") => add_missing(known, section, exact_key_in),
            Some(known) => add_missing(known, section, key_in),
            None => _ = local.insert(key_in(local, &name).unwrap_or(name), section),
        }
    }
    Ok(())
}

/// Takes out of `--default-config` the settings that the discovered configuration has. Its services, keys and bundles
/// count as local ones, since discovery itself may use them.
pub fn remove_discovered(default: &mut Value, discovered: &Value) {
    let (Value::Object(default), Value::Object(discovered)) = (default, discovered) else { return };
    for (name, section) in discovered.iter().filter(|(_, section)| !section.is_null()) {
        match name.to_ascii_lowercase().as_str() {
            "discovery" | "bundles" | "keys" | "services" => {}
            // As with a file, the section is taken whole, so that it names its own decision.
            "plugins" => default.retain(|name, _| !name.eq_ignore_ascii_case("plugins")),
            _ => remove_setting(default, name, section),
        }
    }
}

fn remove_setting(default: &mut Map<String, Value>, name: &str, discovered: &Value) {
    let Some(key) = key_in(default, name) else { return };
    match (default.get_mut(&key), discovered) {
        (Some(Value::Object(inner)), Value::Object(members)) => {
            members.iter().for_each(|(name, member)| remove_setting(inner, name, member));
        }
        _ => _ = default.remove(&key),
    }
}

/// With `${NAME}` replaced in each string.
fn with_variables(value: &Value) -> Value {
    match value {
        Value::String(text) => expand_variables(text).into(),
        Value::Array(items) => items.iter().map(with_variables).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (expand_variables(key), with_variables(member))).collect()
        }
        other => other.clone(),
    }
}

/// How `members` spells `name`, whose letter case does not matter, and which may be either name of the plugin.
fn key_in(members: &Map<String, Value>, name: &str) -> Option<String> {
    let is_plugin = |name: &str| [PLUGIN_NAME, OLDER_NAME].iter().any(|plugin| name.eq_ignore_ascii_case(plugin));
    members.keys().find(|key| key.eq_ignore_ascii_case(name) || is_plugin(key) && is_plugin(name)).cloned()
}

fn exact_key_in(members: &Map<String, Value>, name: &str) -> Option<String> {
    members.contains_key(name).then(|| name.into())
}

fn add_missing(known: &mut Value, added: Value, find: fn(&Map<String, Value>, &str) -> Option<String>) {
    match (known, added) {
        (known @ Value::Null, added) => *known = added,
        (Value::Object(known), Value::Object(added)) => {
            for (name, member) in added {
                let key = find(known, &name).unwrap_or(name);
                add_missing(known.entry(key).or_insert(Value::Null), member, find);
            }
        }
        _ => {}
    }
}

/// The members of a section of [`NAMED`], each with its name. `None` if it has neither form.
fn named(section: &Value) -> Option<Vec<(String, Value)>> {
    let with_name = |item: &Value| {
        let members = item.as_object()?;
        Some((members.get(&key_in(members, "name")?)?.as_str()?.to_owned(), item.clone()))
    };
    match section {
        Value::Object(members) => Some(members.clone().into_iter().collect()),
        Value::Array(items) => items.iter().map(with_name).collect(),
        Value::Null => Some(Vec::new()),
        _ => None,
    }
}

/// As a list, so that a local service stays the first.
fn listed(members: Vec<(String, Value)>) -> Value {
    let with_name = |(name, mut member): (String, Value)| {
        add_missing(&mut member, serde_json::json!({"name": name}), key_in);
        member
    };
    members.into_iter().map(with_name).collect()
}

fn add_named(known: &mut Value, added: &Value) {
    let Some(mut members) = named(known) else { return };
    // What is malformed takes the section's place, to be refused by name.
    let Some(added) = named(added) else { return known.clone_from(added) };
    for (name, member) in added {
        match members.iter_mut().find(|(other, _)| *other == name) {
            Some((_, known)) => add_missing(known, member, key_in),
            None => members.push((name, member)),
        }
    }
    *known = listed(members);
}

/// Whether discovery would work differently if the discovered services and keys replaced the local ones of their names.
fn changes_discovery(local: &Value, discovered: &Map<String, Value>) -> bool {
    let Value::Object(sections) = local else { return false };
    let mut replaced = sections.clone();
    for section in ["services", "keys"] {
        let members = |of: &Map<String, Value>| named(of.get(&key_in(of, section)?)?);
        let (Some(mut known), Some(added)) = (members(sections), members(discovered)) else { continue };
        for (name, member) in &mut known {
            if let Some((_, other)) = added.iter().find(|(other, _)| other == name) {
                member.clone_from(other);
            }
        }
        replaced.extend(key_in(sections, section).map(|key| (key, listed(known))));
    }
    read_alone(&replaced.into()) != read_alone(local)
}

fn read_alone(document: &Value) -> Option<Discovery> {
    let findings = Findings::default();
    let mut root = Section::root(document, &findings);
    let keys = keys::read(&mut root);
    let services = services::read(&mut root, &keys);
    read(&mut root, &services, &keys)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::{Config, ConfigSource};

    const DEFAULT: &str = "plugins: {envoy_ext_authz_grpc: {path: by/default}}\ndecision_logs: {console: true}";
    const LOCAL: &str = "services: {control: {url: 'http://control'}}\nkeys: {k: {algorithm: HS256, key: a}}\n\
        discovery: {resource: d}\nlabels: {zone: a}";

    fn discover(set: &[&str], discovered: Value) -> Result<Config, String> {
        let source = ConfigSource {
            set: set.iter().map(ToString::to_string).collect(),
            default: Some(DEFAULT.into()),
            discovered: Some(discovered),
            ..ConfigSource::default()
        };
        source.parse(LOCAL).map_err(|error| error.to_string())
    }

    #[test]
    fn flags_win_however_the_discovered_configuration_spells_their_keys() {
        let set = ["plugins.envoy_ext_authz_grpc.dry-run=false,plugins.envoy_ext_authz_grpc.addr=:1"];
        for plugins in [
            json!({"plugins": {"envoy_ext_authz_grpc": {"dry-run": true, "addr": ":2", "path": "found"}}}),
            json!({"PLUGINS": {"Envoy.Ext_Authz.grpc": {"Dry-Run": true, "ADDR": ":2", "path": "found"}}}),
        ] {
            let config = discover(&set, plugins).unwrap();
            assert_eq!((config.deciding.dry_run, config.serving.address.to_string()), (false, ":1".into()));
            assert_eq!(config.deciding.path, ["found"]);
        }
    }

    #[test]
    fn the_default_holds_where_nothing_is_discovered() {
        let config = discover(&[], json!({"decision_logs": {"mask_decision": "m"}})).unwrap();
        assert_eq!((config.deciding.path.join("/"), config.decision_logs.console), ("by/default".into(), true));
        assert!(!discover(&[], json!({"decision_logs": {"Console": false}})).unwrap().decision_logs.console);
    }

    #[test]
    fn services_and_labels_are_added_to_the_local_ones() {
        let services = json!([{"name": "a", "url": "http://a"}, {"name": "control", "url": "http://control"}]);
        let bundles = json!({"first": null, "second": {"service": "a"}});
        let labels = json!({"zone": "b", "Zone": "c", "package": "${CARGO_PKG_NAME}"});
        let config = discover(&[], json!({"services": services, "bundles": bundles, "labels": labels})).unwrap();
        let service_of = |source: &BundleSource| match &source.location {
            Location::Service(service, _) => service.name.clone(),
            Location::Path(_) => String::new(),
        };
        assert_eq!(config.bundles.sources.iter().map(service_of).collect::<Vec<_>>(), ["control", "a"]);
        assert_eq!(["zone", "Zone", "package"].map(|name| &config.labels[name]), ["a", "c", "regogate-runtime"]);
        assert_eq!(config.warnings, [""; 0]);
    }

    #[test]
    fn what_discovery_itself_uses_cannot_be_changed() {
        for discovered in [
            json!({"services": {"control": {"url": "http://other"}}}),
            json!({"Services": [{"name": "control", "url": "http://control", "allow_insecure_tls": true}]}),
            json!({"keys": {"k": {"algorithm": "HS256", "key": "b"}}}),
        ] {
            assert!(discover(&[], discovered).unwrap_err().contains("that discovery itself uses"));
        }
        assert!(discover(&[], json!({"discovery": {"trigger": "manual"}})).is_ok());
        assert!(discover(&[], json!({"services": 1})).unwrap_err().contains("services must be"));
        assert!(discover(&[], json!([])).unwrap_err().contains("must be an object"));
    }

    #[test]
    fn the_older_name_gives_the_resource_and_the_decision() {
        let parse =
            |text: &str| ConfigSource::default().parse(&format!("services: {{s: {{url: 'http://s'}}}}\n{text}"));
        let Discovery { source, decision } = parse("discovery: {name: /a/b, prefix: p}").unwrap().discovery.unwrap();
        assert!(matches!(source.location, Location::Service(_, resource) if resource.reveal() == "p/a/b"));
        assert_eq!(decision, ["a", "b"]);
        let dotted = parse("discovery: {resource: r, decision: a.b/c}").unwrap().discovery.unwrap();
        assert_eq!(dotted.decision, ["a", "b", "c"]);
        assert!(parse("discovery: {}").unwrap_err().to_string().contains("discovery.resource is needed"));
    }
}

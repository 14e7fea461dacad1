//! The configuration as one document: the file, with variables expanded and overrides merged in.

use std::path::PathBuf;

use regogate_rego::decode_text;
use serde_json::{Map, Value};

use super::defaults::add_missing;
use super::plugin::{OLDER_NAME, PLUGIN_NAME};
use super::{Config, ConfigError, discovery, overrides, yaml};
use crate::watch::{self, LoadedFile, ReadError, WatchRoot};

/// Where the configuration comes from.
#[derive(Debug, Clone, Default)]
pub struct ConfigSource {
    /// The value of `--config-file`.
    pub file: Option<PathBuf>,
    /// YAML, for the settings that the file lacks. With it, there need be no file at the start.
    pub default: Option<String>,
    /// The values of `--set`.
    pub set: Vec<String>,
    /// The values of `--set-file`.
    pub set_file: Vec<String>,
    /// What discovery has found. It gives way to the file and the flags.
    pub discovered: Option<Value>,
}

impl ConfigSource {
    /// Reads the file once, and applies the default and the overrides.
    pub fn load(&self) -> Result<Config, ConfigError> {
        if self.does_without_file() {
            return self.parse("");
        }
        let roots: Vec<WatchRoot> = self.file.iter().map(WatchRoot::file).collect();
        self.interpret(&watch::read(&roots).pop().unwrap_or(Ok(Vec::new())))
    }

    /// Whether the file is missing and there is a default to use in its place.
    pub fn does_without_file(&self) -> bool {
        self.default.is_some() && self.file.as_ref().is_some_and(|file| matches!(file.try_exists(), Ok(false)))
    }

    /// `files` is the configuration file, if there is one.
    pub fn interpret(&self, files: &Result<Vec<LoadedFile>, ReadError>) -> Result<Config, ConfigError> {
        let file = files.as_ref().map_err(ConfigError::one)?.first();
        self.parse(file.map_or(Ok(""), LoadedFile::text).map_err(ConfigError::one)?)
    }

    pub(super) fn parse(&self, text: &str) -> Result<Config, ConfigError> {
        let name = self.file.clone().unwrap_or_default();
        let mut document = yaml::parse(&expand_variables(text))
            .map_err(|cause| ConfigError::one(format!("{}: {cause}", name.display())))?;
        let mut default = yaml::parse(&expand_variables(self.default.as_deref().unwrap_or_default()))
            .map_err(|cause| ConfigError::one(format!("--default-config: {cause}")))?;
        if let Some(discovered) = &self.discovered {
            discovery::remove_discovered(&mut default, discovered);
        }
        add_missing(&mut document, default);
        let mut overriding = Value::Object(Map::new());
        for list in &self.set {
            overrides::apply(&expand_variables(list), &mut overriding, |text| Ok(overrides::typed(text)))
                .map_err(|cause| ConfigError::one(format!("--set: {cause}")))?;
        }
        for list in &self.set_file {
            overrides::apply(&expand_variables(list), &mut overriding, read_setting)
                .map_err(|cause| ConfigError::one(format!("--set-file: {cause}")))?;
        }
        spell_plugin_alike(&document, &mut overriding);
        merge(&mut document, overriding);
        if let Some(discovered) = &self.discovered {
            discovery::add_discovered(&mut document, discovered).map_err(ConfigError::one)?;
        }
        Config::from_document(document)
    }
}

/// The value that `--set-file` takes from a file.
fn read_setting(path: &str) -> Result<Value, String> {
    let bytes = std::fs::read(path).map_err(|cause| format!("{path}: {cause}"))?;
    let text = decode_text(&bytes).map_err(|_| format!("{path}: it is not UTF-8 text; save the file as UTF-8"))?;
    Ok(text.trim().into())
}

/// Replaces `${NAME}`. As in OPA, one that is not set stays as written.
pub(super) fn expand_variables(text: &str) -> String {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some((std::env::var(name).ok()?, rest))) {
            Some((value, rest)) => expanded.extend([&value, rest]),
            None => expanded.extend(["${", piece]),
        }
    }
    expanded
}

/// An override of the plugin applies whichever of its two names the file uses.
fn spell_plugin_alike(document: &Value, overriding: &mut Value) {
    let Some(plugins) = overriding.get_mut("plugins").and_then(Value::as_object_mut) else { return };
    for (used, other) in [(OLDER_NAME, PLUGIN_NAME), (PLUGIN_NAME, OLDER_NAME)] {
        if document.get("plugins").is_some_and(|given| given.get(used).is_some())
            && let Some(settings) = plugins.remove(other)
        {
            merge(plugins.entry(used).or_insert(Value::Null), settings);
        }
    }
}

fn merge(base: &mut Value, overriding: Value) {
    match (base, overriding) {
        (Value::Object(base), Value::Object(overriding)) => {
            for (key, value) in overriding {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, overriding) => *base = overriding,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn set_file_takes_a_file_as_an_editor_saves_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let load = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            let set_file = vec![format!("labels.team={}", file.path().display())];
            super::ConfigSource { set_file, ..Default::default() }.load()
        };
        assert_eq!(load("\u{feff}shop\r\n".as_bytes()).unwrap().labels["team"], "shop");
        assert!(load(b"\xFF\xFEs\0").unwrap_err().to_string().contains("not UTF-8"));
    }

    #[test]
    fn only_variables_that_are_set_expand() {
        assert_eq!(
            super::expand_variables("${CARGO_PKG_NAME}/${NOT_SET_1}/${}/${x"),
            "regogate-runtime/${NOT_SET_1}/${}/${x"
        );
    }
}

//! The configuration as one document: the file, with variables expanded and overrides merged in.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Config, ConfigError, overrides};
use crate::watch::{self, File, ReadError, Root};

/// Where the configuration comes from.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    pub file: Option<PathBuf>,
    /// The text to start with if the file does not exist.
    pub default: Option<String>,
    /// The values of `--set`.
    pub set: Vec<String>,
    /// The values of `--set-file`.
    pub set_file: Vec<String>,
}

impl Origin {
    pub fn load(&self) -> Result<Config, ConfigError> {
        if let Some(text) = self.stand_in() {
            return self.parse(text);
        }
        let roots: Vec<Root> = self.file.iter().map(Root::file).collect();
        self.interpret(&watch::read(&roots).pop().unwrap_or(Ok(Vec::new())))
    }

    /// The default text, while there is no file.
    pub fn stand_in(&self) -> Option<&str> {
        self.default
            .as_deref()
            .filter(|_| self.file.as_ref().is_some_and(|file| matches!(file.try_exists(), Ok(false))))
    }

    /// `files` is the configuration file, if there is one.
    pub fn interpret(&self, files: &Result<Vec<File>, ReadError>) -> Result<Config, ConfigError> {
        let file = files.as_ref().map_err(ConfigError::one)?.first();
        self.parse(file.map_or(Ok(""), File::text).map_err(ConfigError::one)?)
    }

    pub(super) fn parse(&self, text: &str) -> Result<Config, ConfigError> {
        let name = self.file.clone().unwrap_or_default();
        let mut document = parse_yaml(&expand_variables(text))
            .map_err(|cause| ConfigError::one(format!("{}: {cause}", name.display())))?;
        let mut overriding = Value::Object(Map::new());
        for list in &self.set {
            overrides::apply(&expand_variables(list), &mut overriding, |text| Ok(overrides::typed(text)))
                .map_err(|cause| ConfigError::one(format!("--set: {cause}")))?;
        }
        let content = |path: &str| match std::fs::read_to_string(path) {
            Ok(text) => Ok(text.trim().into()),
            Err(cause) => Err(format!("{path}: {cause}")),
        };
        for list in &self.set_file {
            overrides::apply(&expand_variables(list), &mut overriding, content)
                .map_err(|cause| ConfigError::one(format!("--set-file: {cause}")))?;
        }
        merge(&mut document, overriding);
        Config::from_document(document)
    }
}

fn parse_yaml(text: &str) -> anyhow::Result<Value> {
    let mut documents = Vec::new();
    for document in yaml_serde::Deserializer::from_str(text) {
        let mut value = yaml_serde::Value::deserialize(document)?;
        value.apply_merge()?;
        documents.extend((!value.is_null()).then_some(value));
    }
    match documents.as_slice() {
        [] => Ok(Value::Object(Map::new())),
        [only] if only.is_mapping() => Ok(serde_json::to_value(only)?),
        [_] => anyhow::bail!("expected a mapping of settings, such as `plugins:`"),
        _ => anyhow::bail!("expected one YAML document, but found {}", documents.len()),
    }
}

/// Replaces `${NAME}`. As in OPA, one that is not set stays as written.
fn expand_variables(text: &str) -> String {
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
    fn only_variables_that_are_set_expand() {
        assert_eq!(super::expand_variables("${CARGO_PKG_NAME}/${NOT_SET_1}/${}/${x"), "regogate/${NOT_SET_1}/${}/${x");
    }
}

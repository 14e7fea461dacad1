//! The Kubernetes objects in a YAML or JSON file.

use std::fmt;

use anyhow::{Context, anyhow, ensure};
use regogate_rego::Value;
use regogate_rego::value::json::{self, Json};
use regogate_rego::value::{as_str, yaml};
use regogate_rego_io::memory;
use regogate_runtime::watch::LoadedFile;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

/// A file of up to this many bytes loads however busy the process is.
const ALWAYS_ALLOWED: usize = 64 << 10;
/// How many bytes a byte of a manifest comes to as values, with a margin.
const PARSED_BYTES: usize = 16;

/// One object of a file. It displays as messages name it: `file: Kind name`.
#[derive(Debug, Clone)]
pub struct Document {
    pub file: String,
    pub value: Value,
}

/// A string's text. As in Kubernetes, one that is missing is empty.
pub fn text(value: &Value) -> &str {
    as_str(value).unwrap_or_default()
}

/// An `apiVersion`'s group and version.
pub fn group_and_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// For `deserialize_with`: Kubernetes reads a key with nothing after it as if it were not there.
pub fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl Document {
    /// Each document of the file, with a List's items in its place.
    pub fn all_in(file: &LoadedFile) -> anyhow::Result<Vec<Self>> {
        let name = file.path.display().to_string();
        let content = file.text()?;
        let size = content.len();
        let headroom = (size > ALWAYS_ALLOWED).then(|| memory::make_room(size * PARSED_BYTES)).transpose();
        let _headroom = headroom.with_context(|| format!("{name}: its {size} bytes do not fit in memory"))?;
        let values = if file.path.extension().is_some_and(|extension| extension == "json") {
            vec![json::parse(content.as_bytes()).context(name.clone())?]
        } else {
            yaml::parse_manifests(content).context(name.clone())?
        };
        // YAML lets a repeated key win, so two objects run together would lose the first without a word.
        ensure!(
            content.lines().filter(|line| line.starts_with("kind:")).count() <= values.len(),
            "{name}: a document has `kind` twice; put a line of `---` between objects"
        );
        let items = |value: Value| match &value["items"] {
            Value::Array(items) if text(&value["kind"]).ends_with("List") => items.as_slice().to_vec(),
            _ => vec![value],
        };
        Ok(values.into_iter().flat_map(items).map(|value| Self { file: name.clone(), value }).collect())
    }

    pub fn api_version(&self) -> &str {
        text(&self.value["apiVersion"])
    }

    pub fn group(&self) -> &str {
        group_and_version(self.api_version()).0
    }

    pub fn kind(&self) -> &str {
        text(&self.value["kind"])
    }

    pub fn name(&self) -> &str {
        text(&self.value["metadata"]["name"])
    }

    /// Checks that this is a named object of `group`, in a version that Gatekeeper has had.
    pub fn expect_group(&self, group: &str) -> anyhow::Result<()> {
        ensure!(
            matches!(group_and_version(self.api_version()), (found, "v1" | "v1beta1" | "v1alpha1") if found == group),
            "apiVersion is {:?}, and must be {group}/v1 or {group}/v1beta1",
            self.api_version()
        );
        ensure!(!self.name().is_empty(), "metadata.name is missing");
        Ok(())
    }

    /// The object as a `T`. An error names the field.
    pub fn read<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        serde_path_to_error::deserialize(serde_json::to_value(Json(&self.value))?).map_err(|error| anyhow!("{error}"))
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind(), self.name()) {
            ("", _) => write!(f, "{}", self.file),
            (kind, "") => write!(f, "{}: {kind}", self.file),
            (kind, name) => write!(f, "{}: {kind} {name}", self.file),
        }
    }
}

//! `.manifest`: a bundle's revision, and the parts of `data` that it owns.

use std::collections::BTreeMap;
use std::fmt;

use regogate_rego::Value;
use regogate_rego::value::{self, as_str, json, object};

use super::BundleError;
use crate::watch::LoadedFile;

/// A path under `data`. The empty one is all of it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BundleRoot(pub Vec<String>);

impl BundleRoot {
    fn parse(text: &str) -> Self {
        Self(text.trim_matches('/').split_terminator('/').map(String::from).collect())
    }

    pub fn holds(&self, path: &[String]) -> bool {
        path.starts_with(&self.0)
    }

    /// Two of `roots` of which one holds the other, each with what it came with.
    pub fn overlap<'a, T: Copy>(roots: impl Iterator<Item = (&'a Self, T)>) -> Option<[(&'a Self, T); 2]> {
        let mut roots: Vec<_> = roots.collect();
        roots.sort_by_key(|(root, _)| *root);
        roots.array_windows().copied().find(|[(outer, _), (inner, _)]| outer.holds(&inner.0))
    }
}

impl fmt::Display for BundleRoot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0.join("/"))
    }
}

#[derive(Debug, Clone)]
pub struct Manifest {
    pub revision: String,
    pub roots: Vec<BundleRoot>,
    /// As a policy sees it, in `data.system.bundles[NAME].manifest`.
    pub document: Value,
}

impl Default for Manifest {
    fn default() -> Self {
        let document = object([("revision", "".into()), ("roots", vec![Value::from("")].into())]);
        Self { revision: String::new(), roots: vec![BundleRoot(Vec::new())], document }
    }
}

impl Manifest {
    pub(super) fn parse(file: &LoadedFile) -> Result<Self, BundleError> {
        let refuse = |problem: &dyn fmt::Display| BundleError(format!(".manifest: {problem}"));
        let parsed = json::parse(file.text().map_err(|error| refuse(&error.cause))?.as_bytes());
        let parsed @ Value::Object(_) = parsed.map_err(|error| refuse(&error))? else {
            return Err(refuse(&"it must hold an object"));
        };
        let defaults = Self::default().document;
        // As in OPA, letter case does not matter, and `null` is the same as leaving a key out.
        let given = value::items(&defaults).chain(value::items(&parsed)).filter(|(_, value)| **value != Value::Null);
        let members: BTreeMap<String, Value> =
            given.filter_map(|(key, value)| Some((as_str(&key)?.to_lowercase(), value.clone()))).collect();

        if members.get("wasm").is_some_and(|modules| value::items(modules).next().is_some()) {
            return Err(refuse(&"Wasm bundles are not supported: build with `opa build -t rego`"));
        }
        let revision = members.get("revision").and_then(as_str).ok_or_else(|| refuse(&"revision must be a string"))?;
        let roots: Option<Vec<BundleRoot>> = match members.get("roots") {
            Some(Value::Array(roots)) => roots.iter().map(|root| as_str(root).map(BundleRoot::parse)).collect(),
            _ => None,
        };
        let roots = roots.ok_or_else(|| refuse(&"roots must be a list of strings"))?;
        if let Some([(one, ()), (other, ())]) = BundleRoot::overlap(roots.iter().map(|root| (root, ()))) {
            return Err(refuse(&format!("the roots {one} and {other} overlap")));
        }
        Ok(Self { revision: revision.into(), roots, document: object(members) })
    }
}

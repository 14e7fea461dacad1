//! The loose files, with all that has been written to them.

use std::sync::Arc;

use regogate_rego::Source;
use regogate_rego::value::Data;
use regogate_rego::value::bytes::from_text;

use super::{Change, WriteError, rebase};
use crate::policy::sources::SourceVersion;
use crate::policy::{Files, PolicyError, patch};
use crate::watch::Allowance;

/// Cheap to clone.
#[derive(Clone)]
pub struct Pushed {
    /// The files that the writes were made to, and the digest of their version.
    base: Arc<(Files, String)>,
    sources: Arc<Vec<Source>>,
    data: Data,
    /// Of every write so far, in order.
    pub digest: String,
}

/// As in OPA, a file's id is its path with no slash before it.
pub fn module_id(source: &Source) -> &str {
    source.name.trim_start_matches('/')
}

impl Pushed {
    /// With nothing written yet.
    pub fn to(disk: &SourceVersion) -> Self {
        Self {
            base: Arc::new((disk.loose.clone(), disk.digest.clone())),
            sources: disk.loose.sources.clone().into(),
            data: disk.loose.data.clone(),
            digest: String::new(),
        }
    }

    /// The same writes over this version of the files. Where the files have changed since, they win.
    pub fn over(&self, disk: &SourceVersion) -> Result<Self, PolicyError> {
        let (base, version) = &*self.base;
        if *version == disk.digest {
            return Ok(self.clone());
        }
        let data = rebase::data(&base.data, &self.data, &disk.loose.data)
            .map_err(|cause| PolicyError::File { file: "the written data".into(), cause: cause.to_string() })?;
        let sources = rebase::modules(&base.sources, &self.sources, &disk.loose.sources).into();
        Ok(Self { sources, data, digest: self.digest.clone(), ..Self::to(disk) })
    }

    pub fn files(&self) -> Files {
        Files { sources: self.sources.to_vec(), data: self.data.clone() }
    }

    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// Whether there is a document at `path`, whose keys may be positions in arrays.
    pub fn has(&self, path: &[String]) -> bool {
        let member = |node: Data, key: &String| match node.is_array() {
            true => node.entry(key.parse().ok()?).map(|(_, item)| item),
            false => node.get(&from_text(key)),
        };
        path.iter().try_fold(self.data.clone(), member).is_some()
    }

    /// All of `change` or, with an error, none of it. False if it leaves everything as it was.
    pub fn apply(&mut self, change: Change) -> Result<bool, WriteError> {
        let position_of = |id: &str| self.sources.iter().position(|source| module_id(source) == id);
        match change {
            Change::Data(operations) if operations.is_empty() => return Ok(false),
            Change::Data(operations) => {
                self.data = patch::apply(&self.data, operations, &mut Allowance::default())?;
            }
            Change::PutModule(source) => {
                let position = position_of(&source.name);
                let sources = Arc::make_mut(&mut self.sources);
                match position.and_then(|position| sources.get_mut(position)) {
                    Some(known) if known.text == source.text => return Ok(false),
                    Some(known) => *known = source,
                    None => sources.push(source),
                }
            }
            Change::RemoveModule(id) => {
                let position = position_of(&id).ok_or_else(|| WriteError::no_module(&id))?;
                Arc::make_mut(&mut self.sources).remove(position);
            }
        }
        Ok(true)
    }
}

impl WriteError {
    pub(in crate::policy) fn no_module(id: &str) -> Self {
        Self::NotFound(format!("no policy has the id {id:.200?}"))
    }
}

//! A write once it has been read, and the places that it may not touch.

use regogate_rego::value::{Data, PackError, as_str};
use regogate_rego::{Source, Value, decode_text, package_of};
use regogate_rego_io::memory;

use super::{Write, WriteError, module_id};
use crate::config::ProtectedPackages;
use crate::decode_lossy;
use crate::policy::Baseline;
use crate::policy::bundles::Bundled;
use crate::policy::patch::{Action, Operation, parse_pointer};
use crate::policy::sources::digest_of;
use crate::watch::{Allowance, share_of_limit_in_use};

/// Past this share of the memory limit, nothing is added. The rest is needed to compile and to answer requests.
const FULL_SHARE: f64 = 0.75;

#[derive(Debug, Clone)]
pub enum Change {
    Data(Vec<Operation>),
    PutModule(Source),
    RemoveModule(String),
}

impl Write {
    pub(in crate::policy) fn parse(&self) -> Result<Change, WriteError> {
        let one = |path: &[String], action| Change::Data(vec![Operation { path: path.into(), action }]);
        let change = match self {
            Self::PutData { path, body, .. } => one(path, Action::Put(read_json(body)?)),
            Self::PatchData { path, body } => Change::Data(read_patch(path, &read_json(body)?)?),
            Self::DeleteData { path } => one(path, Action::Remove),
            Self::PutPolicy { id, body } => Change::PutModule(read_module(id, body)?),
            Self::DeletePolicy { id } => Change::RemoveModule(id.clone()),
        };
        // Each stage of a load is granted a little without asking, which many small writes would add up.
        if change.adds() && is_memory_full() {
            return Err(WriteError::Unavailable(
                "the memory budget has no room for more policy or data: delete some, or raise the memory limit",
            ));
        }
        Ok(change)
    }

    /// Of all that came before, and then this.
    pub(in crate::policy) fn digest_after(&self, before: &str) -> String {
        let (kind, place, body): (_, &[String], &[u8]) = match self {
            Self::PutData { path, body, .. } => ("put", path, body),
            Self::PatchData { path, body } => ("patch", path, body),
            Self::DeleteData { path } => ("delete", path, b""),
            Self::PutPolicy { id, body } => ("put module", std::slice::from_ref(id), body),
            Self::DeletePolicy { id } => ("delete module", std::slice::from_ref(id), b""),
        };
        digest_of([before.as_bytes(), kind.as_bytes(), body].into_iter().chain(place.iter().map(String::as_bytes)))
    }
}

impl Change {
    fn adds(&self) -> bool {
        match self {
            Self::Data(operations) => operations.iter().any(|operation| !matches!(operation.action, Action::Remove)),
            Self::PutModule(_) => true,
            Self::RemoveModule(_) => false,
        }
    }
}

fn is_memory_full() -> bool {
    if share_of_limit_in_use() <= FULL_SHARE {
        return false;
    }
    memory::release_freed();
    share_of_limit_in_use() > FULL_SHARE
}

fn read_json(body: &[u8]) -> Result<Data, WriteError> {
    let mut allowance = Allowance::default();
    Data::pack_json(decode_lossy(body).as_bytes(), &mut allowance).map_err(|error| match error {
        PackError::Invalid(error) => WriteError::Invalid(format!("the body is not JSON: {error}")),
        PackError::TooLarge => WriteError::TooLarge(allowance.refusal(body.len()).to_string()),
    })
}

fn read_patch(root: &[String], patch: &Data) -> Result<Vec<Operation>, WriteError> {
    let malformed = || WriteError::Invalid("the body must be a list of objects, each with an op and a path".into());
    let operation = |item: Data| {
        // As in OPA, letter case does not matter.
        let is_named = |key: &Value, name: &str| as_str(key).is_some_and(|key| key.eq_ignore_ascii_case(name));
        let member = |name: &str| item.entries().find(|(key, _)| is_named(key, name)).map(|(_, member)| member);
        let text = |name: &str| match member(name) {
            Some(member) => member.as_value().and_then(as_str).map(String::from).ok_or_else(malformed),
            None => Ok(String::new()),
        };
        let value = member("value").unwrap_or(Value::Null.into());
        let action = match text("op")?.as_str() {
            "add" => Action::Add(value),
            "replace" => Action::Replace(value),
            "remove" => Action::Remove,
            other => {
                return Err(WriteError::Invalid(format!(
                    "a patch's op must be add, remove or replace, not {other:.40?}"
                )));
            }
        };
        let pointer = text("path")?;
        let keys =
            parse_pointer(&pointer).ok_or_else(|| WriteError::Invalid(format!("bad patch path: {pointer:.200}")))?;
        Ok(Operation { path: [root, &keys].concat(), action })
    };
    // Go writes a list that nothing was added to as `null`.
    if !patch.is_array() && patch.as_value() != Some(&Value::Null) {
        return Err(malformed());
    }
    patch.entries().map(|(_, item)| operation(item)).collect()
}

fn read_module(id: &str, body: &[u8]) -> Result<Source, WriteError> {
    if id.starts_with('/') {
        return Err(WriteError::Invalid("a policy's id cannot start with a slash".into()));
    }
    let text = decode_text(body).map_err(|_| WriteError::Invalid("the body is not UTF-8 text".into()))?;
    Ok(Source::new(id, text))
}

/// What belongs to others.
pub struct Scope<'a> {
    pub bundles: Vec<&'a Bundled>,
    pub has_baseline: bool,
    pub protected: &'a ProtectedPackages,
}

impl Scope<'_> {
    /// `loose` are the modules that are no bundle's.
    pub fn check(&self, change: &Change, loose: &[Source]) -> Result<(), WriteError> {
        let id = match change {
            Change::Data(operations) => return operations.iter().try_for_each(|one| self.check_path(&one.path)),
            Change::PutModule(source) => &source.name,
            Change::RemoveModule(id) => id,
        };
        let bundled = self.bundles.iter().flat_map(|bundle| &bundle.files.sources);
        let replaced = loose.iter().chain(bundled).filter(|source| module_id(source) == id);
        let added = if let Change::PutModule(source) = change { Some(source) } else { None };
        replaced.chain(added).try_for_each(|source| self.check_path(&self.unprotected_package(source)?))
    }

    /// As in OPA, the refusal names neither the package nor the setting's value.
    pub fn unprotected_package(&self, source: &Source) -> Result<Vec<String>, WriteError> {
        let package = package_of(source).map_err(WriteError::Compile)?;
        if self.protected.covers(&package) {
            return Err(WriteError::Invalid("policy API access to protected packages is not allowed".into()));
        }
        Ok(package)
    }

    fn check_path(&self, path: &[String]) -> Result<(), WriteError> {
        let refuse =
            |owner: &str| Err(WriteError::Invalid(format!("path {:.200} is owned by {owner}", path.join("/"))));
        if self.has_baseline && path.first().is_some_and(|key| key == Baseline::ROOT) {
            return refuse("the baseline");
        }
        let is_touched =
            |bundle: &&&Bundled| bundle.manifest.roots.iter().any(|root| root.holds(path) || root.0.starts_with(path));
        match self.bundles.iter().find(is_touched) {
            Some(bundle) if path.is_empty() => Err(WriteError::Invalid(format!(
                "the root of data cannot be written, since bundle {:?} owns a part of it",
                bundle.name
            ))),
            Some(bundle) => refuse(&format!("bundle {:?}", bundle.name)),
            None => Ok(()),
        }
    }
}

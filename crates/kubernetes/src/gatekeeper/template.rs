//! A ConstraintTemplate. Each is compiled alone, so that none can see another's packages.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use regogate_rego::value::as_str;
use regogate_rego::{CompileOptions, Entry, LoadErrors, Policy, Source, package_of};
use regogate_rego_io::HOST;
use serde::Deserialize;

use super::document::{Document, or_empty, text};
use super::inventory::Inventory;
use super::schema::ParameterSchema;

pub const GROUP: &str = "templates.gatekeeper.sh";
const TARGET: &str = "admission.k8s.gatekeeper.sh";

#[derive(Deserialize)]
struct TemplateObject {
    spec: TemplateSpec,
}

#[derive(Deserialize)]
struct TemplateSpec {
    crd: Crd,
    targets: Vec<TemplateTarget>,
}

#[derive(Deserialize)]
struct Crd {
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    names: CrdNames,
    #[serde(default, deserialize_with = "or_empty")]
    validation: CrdValidation,
}

#[derive(Deserialize)]
struct CrdNames {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdValidation {
    #[serde(rename = "openAPIV3Schema")]
    schema: serde_json::Value,
    #[serde(rename = "legacySchema")]
    legacy: Option<bool>,
}

#[derive(Deserialize)]
struct TemplateTarget {
    target: String,
    #[serde(default, deserialize_with = "or_empty")]
    rego: String,
    #[serde(default, deserialize_with = "or_empty")]
    libs: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    code: Vec<Code>,
    #[serde(default, deserialize_with = "or_empty")]
    operations: Vec<String>,
}

#[derive(Deserialize)]
struct Code {
    engine: String,
    source: Rego,
}

/// Its `version` is not needed, since each file's syntax tells.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Rego {
    #[serde(deserialize_with = "or_empty")]
    rego: String,
    #[serde(deserialize_with = "or_empty")]
    libs: Vec<String>,
}

impl TemplateTarget {
    /// As in Gatekeeper, the older `rego` field wins over an entry under `code`.
    fn into_rego(self) -> anyhow::Result<Rego> {
        if !self.rego.is_empty() {
            return Ok(Rego { rego: self.rego, libs: self.libs });
        }
        let has_cel = self.code.iter().any(|code| code.engine == "K8sNativeValidation");
        match self.code.into_iter().find(|code| code.engine == "Rego") {
            Some(code) => Ok(code.source),
            None if has_cel => bail!("it has only CEL (engine K8sNativeValidation), which is not supported; add Rego"),
            None => bail!("it has no Rego: give the target `rego`, or an entry under `code` with `engine: Rego`"),
        }
    }
}

pub struct Template {
    /// The kind of its Constraints.
    pub kind: String,
    pub schema: ParameterSchema,
    /// The template's own module, then its libraries.
    sources: Vec<Source>,
    operations: Vec<String>,
}

/// A template's `violation` rule, compiled with one inventory.
#[derive(Clone)]
pub struct ViolationRule {
    pub violation: Entry,
    /// Whether it reads `input.review.namespaceObject`.
    pub reads_namespace: bool,
    operations: Vec<String>,
}

impl ViolationRule {
    pub fn covers(&self, operation: &str) -> bool {
        self.operations.is_empty() || self.operations.iter().any(|listed| listed == "*" || listed == operation)
    }

    /// `gator` runs a template whatever the operation, and whether or not the Namespace is known.
    pub fn as_in_gator(&self) -> Self {
        Self { violation: self.violation.clone(), reads_namespace: false, operations: Vec::new() }
    }
}

impl Template {
    pub fn read(document: &Document) -> anyhow::Result<Self> {
        document.expect_group(GROUP)?;
        ensure!(document.kind() == "ConstraintTemplate", "kind must be ConstraintTemplate");
        let TemplateSpec { crd: Crd { spec: CrdSpec { names: CrdNames { kind }, validation } }, targets } =
            document.read::<TemplateObject>()?.spec;
        ensure!(
            document.name().eq_ignore_ascii_case(&kind),
            "metadata.name must be {:?}, its Constraints' kind in lower case",
            kind.to_lowercase()
        );
        let [target] =
            <[TemplateTarget; 1]>::try_from(targets).ok().context("spec.targets must hold exactly one target")?;
        ensure!(target.target == TARGET, "the target {:?} is not supported, only {TARGET}", target.target);
        let operations = target.operations.clone();
        for operation in &operations {
            ensure!(
                ["CREATE", "UPDATE", "DELETE", "CONNECT", "*"].contains(&operation.as_str()),
                "the operation {operation:?} is none of CREATE, UPDATE, DELETE, CONNECT and *"
            );
        }

        let Rego { rego, libs } = target.into_rego()?;
        let libs = libs.into_iter().enumerate().map(|(index, text)| Source::new(format!("libs[{index}]"), text));
        let sources = [Source::new("rego", rego)].into_iter().chain(libs).collect();
        let legacy = validation.legacy.unwrap_or(!document.api_version().ends_with("/v1"));
        Ok(Self { kind, schema: ParameterSchema::new(validation.schema, legacy)?, sources, operations })
    }

    pub fn compile(&self, inventory: &Inventory) -> anyhow::Result<ViolationRule> {
        let options = CompileOptions { ignore_unused_metadata: true, ..CompileOptions::default() };
        let policy = Policy::compile(&HOST, &self.sources, inventory.data(), &options).map_err(explain)?;
        for warning in policy.warnings() {
            tracing::warn!(template = self.kind, line = %warning.place, "{}.", warning.message);
        }
        let packages = self.sources.iter().map(package_of).collect::<Result<Vec<_>, _>>()?;
        let path: Vec<_> = packages.first().into_iter().flatten().map(String::as_str).chain(["violation"]).collect();
        let violation = policy.entry(&path);
        ensure!(violation.exists(), "its Rego has no `violation` rule");

        // Anything else would be undefined, and a rule that depends on it would never find a violation.
        let own = packages.iter().filter_map(|package| package.first()).map(String::as_str);
        let visible: BTreeSet<_> = own.chain(["inventory", "lib"]).collect();
        for read in violation.data_reads() {
            if let Some(root) = read.first().and_then(Option::as_ref).filter(|root| !visible.contains(text(root))) {
                let root = as_str(root).unwrap_or("…");
                bail!("it reads data.{root}, and a template sees only its own `libs` and data.inventory");
            }
        }

        // A template that hands all of `input.review` to a function counts as reading every field of it.
        let reads_namespace = violation.reads().touches(["review", "namespaceObject"])
            && self.sources.iter().any(|source| source.text.contains("namespaceObject"));
        Ok(ViolationRule { violation, reads_namespace, operations: self.operations.clone() })
    }
}

fn explain(errors: LoadErrors) -> anyhow::Error {
    match errors.0.iter().find(|error| error.message.ends_with("function external_data")) {
        Some(error) => anyhow::anyhow!("{}: external data (the function external_data) is not supported", error.place),
        None => errors.into(),
    }
}

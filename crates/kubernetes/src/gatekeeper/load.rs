//! From mounted files to compiled Constraints. What would not be enforced as it is written is refused.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use regogate_runtime::watch::LoadedFile;

use super::constraint::{self, Constraint, Point};
use super::constraints::ConstraintSet;
use super::document::Document;
use super::inventory::Inventory;
use super::template::{self, Template};
use super::verify::suite::{self, Suite};

/// The documents of a load. Templates are keyed by name, Constraints by kind and name.
#[derive(Default)]
struct Sorted {
    templates: BTreeMap<String, Document>,
    constraints: BTreeMap<(String, String), Document>,
    inventory: Inventory,
}

impl ConstraintSet {
    pub(super) fn load(
        policies: &[LoadedFile],
        inventory: &[LoadedFile],
        looks_up_namespaces: bool,
    ) -> anyhow::Result<Self> {
        let mut sorted = Sorted::default();
        for document in policy_documents(policies)? {
            sorted.add(&document).with_context(|| document.to_string())?;
        }
        for file in inventory {
            let documents = documents_in(file)?;
            sorted.inventory.supply();
            for document in documents {
                sorted.inventory.add(&document).with_context(|| document.to_string())?;
            }
        }
        sorted.compile(looks_up_namespaces)
    }
}

/// An empty file is what a failed `kubectl get … > file` leaves behind.
fn documents_in(file: &LoadedFile) -> anyhow::Result<Vec<Document>> {
    ensure!(!file.text()?.trim().is_empty(), "{}: the file is empty", file.path.display());
    Document::all_in(file)
}

/// All but the Suites and the objects of their cases, so that a folder can be mounted with its tests in it.
fn policy_documents(files: &[LoadedFile]) -> anyhow::Result<Vec<Document>> {
    let mut read = Vec::new();
    let mut of_cases = BTreeSet::new();
    for file in files {
        for document in documents_in(file)? {
            if document.group() == suite::GROUP {
                of_cases.extend(Suite::read(&document)?.case_files());
            } else {
                read.push((&file.path, document));
            }
        }
    }
    let is_policy = |document: &Document| [template::GROUP, constraint::GROUP].contains(&document.group());
    read.retain(|(path, document)| is_policy(document) || !of_cases.contains(*path));
    Ok(read.into_iter().map(|(_, document)| document).collect())
}

fn add_once<K: Ord>(known: &mut BTreeMap<K, Document>, key: K, document: &Document) -> anyhow::Result<()> {
    match known.entry(key) {
        Entry::Vacant(place) => _ = place.insert(document.clone()),
        Entry::Occupied(first) => {
            ensure!(first.get().value == document.value, "{} has another of the same name", first.get().file)
        }
    }
    Ok(())
}

impl Sorted {
    fn add(&mut self, document: &Document) -> anyhow::Result<()> {
        let kind = document.kind().to_owned();
        let name = document.name().to_owned();
        match document.group() {
            template::GROUP => add_once(&mut self.templates, name.to_lowercase(), document),
            constraint::GROUP => add_once(&mut self.constraints, (kind, name), document),
            "kustomize.config.k8s.io" => Ok(()),
            _ if Inventory::is_laid_out(document) => self.inventory.add(document),
            group => match unsupported(group) {
                Some(what) => bail!("{what} not supported; only ConstraintTemplates in Rego and their Constraints are"),
                None => bail!(
                    "it is neither a ConstraintTemplate ({}) nor a Constraint ({}). Objects for data.inventory go in \
                     --gatekeeper-inventory, and --ignore leaves a file out",
                    template::GROUP,
                    constraint::GROUP
                ),
            },
        }
    }

    fn compile(self, looks_up_namespaces: bool) -> anyhow::Result<ConstraintSet> {
        let Self { templates, constraints, inventory } = self;
        let mut by_kind = BTreeMap::new();
        for document in templates.values() {
            let compile = || {
                let template = Template::read(document)?;
                let rule = template.compile(&inventory)?;
                ensure!(
                    inventory.is_supplied() || !rule.violation.reads_data(&["inventory"]),
                    "it reads data.inventory, which nobody supplies: give the objects with --gatekeeper-inventory"
                );
                Ok((template, rule))
            };
            let (template, rule) = compile().with_context(|| document.to_string())?;
            by_kind.insert(template.kind.clone(), (template, rule));
        }
        let enforce = |document: &Document| {
            let (template, rule) = by_kind.get(document.kind()).context("no ConstraintTemplate defines its kind")?;
            let constraint = Constraint::read(document, template, Point::Webhook)?;
            ensure!(
                !constraint.matcher.is_for_generated_objects(),
                "`source: Generated` needs workload expansion, which is not supported"
            );
            let needs_namespaces = constraint.matcher.needs_namespaces() || rule.reads_namespace;
            let has_namespaces = looks_up_namespaces || inventory.has_namespaces();
            ensure!(
                has_namespaces || !needs_namespaces,
                "its namespaceSelector, or its template's namespaceObject, needs the cluster's Namespaces: give \
                 --look-up-namespaces, or put them in --gatekeeper-inventory"
            );
            Ok((constraint, rule.clone()))
        };
        let enforced = constraints.values().map(|document| enforce(document).with_context(|| document.to_string()));
        let enforced = enforced.collect::<anyhow::Result<_>>()?;
        ensure!(!templates.is_empty(), "no ConstraintTemplate was found in a .yaml, .yml or .json file");
        Ok(ConstraintSet { enforced, inventory })
    }
}

/// What a user may well take for a policy that this loads.
fn unsupported(group: &str) -> Option<&'static str> {
    Some(match group {
        "externaldata.gatekeeper.sh" => "external data is",
        "mutations.gatekeeper.sh" => "mutation is",
        "expansion.gatekeeper.sh" => "workload expansion is",
        "config.gatekeeper.sh" | "syncset.gatekeeper.sh" => "syncing and exempting by Gatekeeper's configuration is",
        "admissionregistration.k8s.io" => "CEL admission policies and webhook configurations are",
        _ if group.ends_with("kyverno.io") => "a Kyverno policy is",
        _ => return None,
    })
}

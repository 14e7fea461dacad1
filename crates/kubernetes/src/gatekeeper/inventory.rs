//! `data.inventory`: other objects of the cluster, filed as Gatekeeper files those that it syncs.

use anyhow::{bail, ensure};
use regogate_rego::Value;
use regogate_rego::value::{items, object};

use super::document::{Document, text};

/// The keys from `cluster` to an object: apiVersion, kind and name. Under `namespace` there is one more.
const CLUSTER_LEVELS: usize = 3;

#[derive(Debug, Clone, Default)]
pub struct Inventory {
    /// `None` if nobody supplies one, which is not the same as an empty one.
    tree: Option<Value>,
}

impl Inventory {
    pub fn is_supplied(&self) -> bool {
        self.tree.is_some()
    }

    /// Marks it as supplied, if only by an empty List.
    pub fn supply(&mut self) -> &mut Value {
        self.tree.get_or_insert_with(Value::new_object)
    }

    /// Whether the document is plain data with the key `inventory`, and not a Kubernetes object.
    pub fn is_laid_out(document: &Document) -> bool {
        document.kind().is_empty() && matches!(document.value["inventory"], Value::Object(_))
    }

    /// Adds a Kubernetes object, or data that is already laid out. Of two objects of one name the later wins.
    pub fn add(&mut self, document: &Document) -> anyhow::Result<()> {
        if Self::is_laid_out(document) {
            return items(&document.value["inventory"]).try_for_each(|(key, part)| self.merge(text(&key), part));
        }
        let path = [document.api_version(), document.kind(), document.name()];
        ensure!(!path.contains(&""), "an object of the inventory needs apiVersion, kind and metadata.name");
        let filed = path.into_iter().rev().fold(document.value.clone(), |inner, key| object([(key, inner)]));
        match text(&document.value["metadata"]["namespace"]) {
            "" => self.merge("cluster", &filed),
            namespace => self.merge("namespace", &object([(namespace, filed)])),
        }
    }

    fn merge(&mut self, part: &str, added: &Value) -> anyhow::Result<()> {
        let levels = match part {
            "cluster" => CLUSTER_LEVELS,
            "namespace" => CLUSTER_LEVELS + 1,
            other => bail!("`inventory` holds `cluster` and `namespace`, not {other:?}"),
        };
        merge(self.supply(), &object([(part, added.clone())]), levels + 1);
        Ok(())
    }

    pub fn has_namespaces(&self) -> bool {
        self.tree.as_ref().is_some_and(|tree| matches!(tree["cluster"]["v1"]["Namespace"], Value::Object(_)))
    }

    pub fn namespace(&self, name: &str) -> Option<&Value> {
        Some(&self.tree.as_ref()?["cluster"]["v1"]["Namespace"][name]).filter(|found| matches!(found, Value::Object(_)))
    }

    /// The base document of a template.
    pub fn data(&self) -> Value {
        object(self.tree.clone().map(|tree| ("inventory", tree)))
    }
}

fn merge(known: &mut Value, added: &Value, levels: usize) {
    match (known.as_object_mut(), added) {
        (Ok(known), Value::Object(added)) if levels > 0 => {
            for (key, value) in added.iter() {
                match known.get_mut(key) {
                    Some(known) => merge(known, value, levels - 1),
                    None => _ = known.insert(key.clone(), value.clone()),
                }
            }
        }
        _ => *known = added.clone(),
    }
}

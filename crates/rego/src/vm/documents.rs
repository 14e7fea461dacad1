//! Paths under `data` that are known only as the policy runs, where packages, rules and base data mix.

use super::run::Run;
use crate::builtins::BuiltinResult;
use crate::ir::table::NodeId;
use crate::ir::tree::RuleKind;
use crate::value::{self, Object, Value, at};

impl Run {
    pub fn document(&self, path: &[Value]) -> BuiltinResult {
        if !self.unmodified.get()
            && let Some(replaced) = self.replaced_document(path)
        {
            return Ok(replaced);
        }
        let tree = &self.linked.program.tree;
        match tree.first_rule(path) {
            Some((rule, keys)) if tree.rules[rule].kind == RuleKind::Object => self.in_object_rule(rule, keys),
            Some((rule, keys)) => {
                let value = self.rule(rule)?;
                self.require_path(&value, keys, Some(tree.rules[rule].span))?;
                Ok(at(&value, keys).clone())
            }
            None => tree.find(path).map_or_else(|| Ok(self.base(path)), |node| self.package(node, path)),
        }
    }

    fn package(&self, node: NodeId, path: &[Value]) -> BuiltinResult {
        let mut members = match self.base(path) {
            Value::Object(members) => Object::clone(&members),
            Value::Undefined => Object::new(),
            // Loading refuses data that is in a rule's way, so this package has no rules.
            other => return Ok(other),
        };
        for key in self.linked.program.tree.nodes[node].children.keys() {
            if let Some(value) = value::defined(self.document(&[path, std::slice::from_ref(key)].concat())?) {
                members.insert(key.clone(), value);
            }
        }
        // OPA leaves its own policies out of the whole of `data`.
        if path.is_empty() {
            members.remove(&"system".into());
        }
        Ok(members.into_value())
    }

    /// Base data's keys, then the other names of packages and rules, as OPA goes through them.
    pub fn keys(&self, path: &[Value]) -> BuiltinResult {
        let tree = &self.linked.program.tree;
        let package =
            tree.find(path).filter(|_| tree.first_rule(path).is_none() && self.replaced_document(path).is_none());
        let (value, names) = match package {
            Some(node) => (self.base(path), Some(tree.nodes[node].children.keys().cloned())),
            None => (self.document(path)?, None),
        };
        let is_new = |name: &Value| matches!(at(&value, std::slice::from_ref(name)), Value::Undefined);
        let names = names.into_iter().flatten().filter(is_new);
        Ok(value::items(&value).map(|(key, _)| key).chain(names).collect::<Vec<_>>().into())
    }
}

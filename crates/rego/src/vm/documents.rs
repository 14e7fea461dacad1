//! Paths under `data` that are known only as the policy runs, where packages, rules and base data mix.

use super::memo::Known;
use super::run::Run;
use crate::builtins::BuiltinResult;
use crate::ir::table::NodeId;
use crate::ir::tree::RuleKind;
use crate::value::{self, Data, Object, Value, at};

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
                let value = match tree.rules[rule].kind {
                    RuleKind::Set if let Known::Value(part) = self.part_at(rule, keys)? => part,
                    _ => self.rule(rule)?,
                };
                self.require_path(&value, keys, Some(tree.rules[rule].span))?;
                Ok(at(&value, keys).clone())
            }
            None => tree.find(path).map_or_else(|| self.base_value(path), |node| self.package(node, path)),
        }
    }

    fn base_value(&self, path: &[Value]) -> BuiltinResult {
        self.base(path)?.map_or(Ok(Value::Undefined), |node| self.value_of(&node))
    }

    fn package(&self, node: NodeId, path: &[Value]) -> BuiltinResult {
        let mut members = match self.base_value(path)? {
            Value::Object(members) => Object::clone(&members),
            Value::Undefined => Object::new(),
            // Loading refuses data that is in a rule's way, so this package has no rules.
            other => return Ok(other),
        };
        for key in self.linked.program.tree.nodes[node].children.keys() {
            let child = [path, std::slice::from_ref(key)].concat();
            // Its replacement is among the members already, merged with any data there.
            if self.frame.borrow().replaces(&child) {
                continue;
            }
            if let Some(value) = value::defined(self.document(&child)?) {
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
        let is_base = tree.first_rule(path).is_none() && !self.frame.borrow().replaces(path);
        let node = if is_base { self.base(path)? } else { Some(Data::from(self.document(path)?)) };
        let node = node.unwrap_or_default();
        let package = tree.find(path).filter(|_| is_base);
        let names = package.into_iter().flat_map(|package| tree.nodes[package].children.keys());
        let names = names.filter(|name| node.get(name).is_none()).cloned();
        Ok(node.entries().map(|(key, _)| key).chain(names).collect::<Vec<_>>().into())
    }
}

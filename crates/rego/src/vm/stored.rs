//! Reading base data, as far as the current frame has not replaced it.

use super::run::{Run, internal};
use super::with::replace;
use crate::builtins::{BuiltinError, BuiltinResult};
use crate::ir::stored::{SMALL_NODE, stored_at, stored_child, unpacked_size};
use crate::plan::operations::{Reading, StoredPath};
use crate::value::{self, Data, Value, at};

impl Run {
    /// `args` start with the path's computed keys.
    #[inline]
    pub fn read(&self, path: &StoredPath, reading: Reading, args: &[Value]) -> BuiltinResult {
        let Some(node) = self.node(path, args, reading == Reading::Presence)? else { return Ok(Value::Undefined) };
        match (reading, node.as_value()) {
            (Reading::Count, Some(value)) => {
                let count = self.linked.host.find("count").ok_or_else(|| internal("count"))?;
                count(&self.context, std::slice::from_ref(value))
            }
            (_, Some(value)) => Ok(value.clone()),
            (Reading::Count, None) => Ok(node.len().into()),
            (Reading::Presence, None) => Ok(Value::Null),
            (Reading::Value, None) => self.value_of(&node),
            (Reading::Member { .. }, None) if !node.is_object() => Ok(Value::new_array()),
            (Reading::Member { .. }, None) => match args.last() {
                Some(Value::Array(keys)) => self.only_along(&node, keys.as_slice()),
                key => self.only_along(&node, key.map(std::slice::from_ref).unwrap_or_default()),
            },
        }
    }

    /// A value in which `keys` find what they find in the node.
    fn only_along(&self, node: &Data, keys: &[Value]) -> BuiltinResult {
        let Some((key, rest)) = keys.split_first().filter(|_| node.packed_size() > SMALL_NODE) else {
            return self.value_of(node);
        };
        let member = node.get(key).map(|member| self.only_along(&member, rest)).transpose()?;
        Ok(value::object(member.map(|member| (key.clone(), member))))
    }

    /// With `is_only_tested`, any node will do for one that has replaced parts.
    #[inline]
    pub fn node(&self, path: &StoredPath, args: &[Value], is_only_tested: bool) -> Result<Option<Data>, BuiltinError> {
        let (depth, start) = &path.fixed;
        let mut computed = args.iter();
        let mut keys = path.keys.iter().skip(*depth).filter_map(|key| key.as_ref().or_else(|| computed.next()));
        let mut position = *depth;
        let node = start.clone().and_then(|start| {
            keys.try_fold(start, |node, key| {
                position += 1;
                if position <= path.written { stored_child(&node, key) } else { node.get(key) }
            })
        });
        if self.unmodified.get() {
            return Ok(node);
        }
        let mut computed = args.iter();
        let keys = path.keys.iter().filter_map(|key| key.as_ref().or_else(|| computed.next()));
        self.overlay(&keys.cloned().collect::<Vec<_>>(), node, is_only_tested)
    }

    /// The base data at a path that starts with `data`.
    pub fn base(&self, path: &[Value]) -> Result<Option<Data>, BuiltinError> {
        self.overlay(path, stored_at(&self.linked.data, path), false)
    }

    /// What a `with` has put in the place of all that is at `path`, rules too.
    pub fn replaced_document(&self, path: &[Value]) -> Result<Option<Value>, BuiltinError> {
        if !self.frame.borrow().replaced.iter().any(|(replaced, _)| path.starts_with(replaced)) {
            return Ok(None);
        }
        self.overlay(path, None, false)?.map_or(Ok(Value::Undefined), |node| self.value_of(&node)).map(Some)
    }

    /// `node`, which is stored at `path`, with what is replaced at, above and under it.
    fn overlay(
        &self,
        path: &[Value],
        mut node: Option<Data>,
        is_only_tested: bool,
    ) -> Result<Option<Data>, BuiltinError> {
        let mut under = Vec::new();
        for (replaced, value) in &self.frame.borrow().replaced {
            if let Some(rest) = path.strip_prefix(replaced.as_slice()) {
                node = value::defined(at(value, rest).clone()).map(Data::from);
                under.clear();
            } else if let Some(rest) = replaced.strip_prefix(path) {
                under.push((rest.to_vec(), value.clone()));
            }
        }
        if under.is_empty() {
            return Ok(node);
        }
        if is_only_tested {
            return Ok(Some(Data::default()));
        }
        if let Some(known) = self.workspace.borrow().memo.overlaid.get(path) {
            return Ok(Some(known.clone().into()));
        }
        let whole = node.map_or(Ok(Value::Undefined), |node| self.value_of(&node))?;
        let whole = under.iter().fold(whole, |whole, (rest, value)| replace(&whole, rest, value));
        self.workspace.borrow_mut().memo.overlaid.insert(path.to_vec(), whole.clone());
        Ok(Some(whole.into()))
    }

    /// Unpacks the node, unless loading has.
    #[inline]
    pub fn value_of(&self, node: &Data) -> BuiltinResult {
        if node.packed_size() > SMALL_NODE {
            if let Some(kept) = self.linked.unpacked.get(node) {
                return Ok(kept);
            }
            self.context.reserve(unpacked_size(node))?;
        }
        Ok(node.to_value())
    }

    /// The node as a plain value, if loading has unpacked it.
    pub fn settled(&self, node: Data) -> Data {
        let kept = node.as_value().is_none().then(|| self.linked.unpacked.get(&node)).flatten();
        kept.map_or(node, Data::from)
    }
}

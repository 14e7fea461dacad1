//! Reading base data, as far as the current frame has not replaced it.

use super::run::{Run, internal};
use super::with::merge;
use crate::builtins::{BuiltinError, BuiltinResult};
use crate::ir::stored::{SMALL_NODE, stored_at, stored_child, unpacked_size};
use crate::plan::operations::{Reading, StoredPath};
use crate::value::{self, Data, Value, at, loose};

impl Run {
    /// `args` start with the path's computed keys.
    #[inline]
    pub fn read(&self, path: &StoredPath, reading: &Reading, args: &[Value]) -> BuiltinResult {
        let Some(node) = self.node(path, args, *reading == Reading::Presence)? else { return Ok(Value::Undefined) };
        match (reading, node.as_value()) {
            (Reading::Count, Some(value)) => {
                let count = self.linked.host.find("count").ok_or_else(|| internal("count"))?;
                count(&self.context, std::slice::from_ref(value))
            }
            (_, Some(value)) => Ok(value.clone()),
            (Reading::Count, None) => Ok(node.len().into()),
            (Reading::Presence, None) => Ok(Value::Null),
            (Reading::Value, None) => self.value_of(&node),
            (Reading::Members(names), None) => self.unpack_members(&node, Some(names)),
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
        let keys: Vec<Value> =
            path.keys.iter().filter_map(|key| key.as_ref().or_else(|| computed.next())).cloned().collect();
        let (written, rest) = keys.split_at(path.written.min(keys.len()));
        if !self.frame.borrow().overlaps(written.iter().map(Some)) {
            return Ok(node);
        }
        self.overlay(written, rest, is_only_tested)
    }

    /// The base data at a path that starts with `data`.
    pub fn base(&self, path: &[Value]) -> Result<Option<Data>, BuiltinError> {
        self.overlay(path, &[], false)
    }

    /// What a `with` has put in the place of all that is at `path`, rules too.
    pub fn replaced_document(&self, path: &[Value]) -> Option<Value> {
        let frame = self.frame.borrow();
        frame.replaces(path).then(|| at(&frame.replacements, path).clone())
    }

    /// What `rest` finds in the value of the reference `written`. As in OPA, a reference that reaches the target of
    /// a `with` finds only the replacement, and one that ends above it finds that merged into the stored value.
    fn overlay(&self, written: &[Value], rest: &[Value], is_only_tested: bool) -> Result<Option<Data>, BuiltinError> {
        let (mut replacement, mut stored) = match self.replaced_document(written) {
            Some(replacement) => (replacement, None),
            None => (at(&self.frame.borrow().replacements, written).clone(), stored_at(&self.linked.data, written)),
        };
        for key in rest {
            stored = stored.filter(|node| shows_through(node, &replacement)).and_then(|node| node.get(key));
            replacement = at(&replacement, std::slice::from_ref(key)).clone();
        }
        let Some(node) = stored.filter(|node| shows_through(node, &replacement)) else {
            return Ok(value::defined(replacement).map(Data::from));
        };
        if replacement == Value::Undefined || is_only_tested {
            return Ok(Some(self.settled(node)));
        }
        let path = [written, rest].concat();
        if let Some(known) = self.workspace.borrow().memo.overlaid.get(&path) {
            return Ok(Some(known.clone().into()));
        }
        let whole = merge(&replacement, &self.value_of(&node)?);
        self.workspace.borrow_mut().memo.overlaid.insert(path, whole.clone());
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

    /// The node's value. Of an object that would have to be unpacked, only the members with these names.
    pub fn unpack_members(&self, node: &Data, names: Option<&[Value]>) -> BuiltinResult {
        match names {
            Some(names) if node.as_value().is_none() && node.is_object() && node.packed_size() <= SMALL_NODE => {
                let member = |name: &Value| Some((name.clone(), node.get(name)?.to_value()));
                Ok(loose(names.iter().filter_map(member).collect()))
            }
            _ => self.value_of(node),
        }
    }

    /// The node as a plain value, if loading has unpacked it.
    pub fn settled(&self, node: Data) -> Data {
        let kept = node.as_value().is_none().then(|| self.linked.unpacked.get(&node)).flatten();
        kept.map_or(node, Data::from)
    }
}

/// Whether any of the stored node is left beside what a `with` has at its path.
fn shows_through(stored: &Data, replacement: &Value) -> bool {
    match replacement {
        Value::Undefined => true,
        Value::Object(_) => stored.is_object(),
        _ => false,
    }
}

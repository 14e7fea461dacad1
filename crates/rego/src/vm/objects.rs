//! Objects that are built a member at a time, by comprehensions and by rules such as `a[b].c`.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::fingerprint::fingerprint;
use super::linked::{Bodies, LinkedDefinitions};
use super::memo::{Known, Partial, Piece};
use super::run::Run;
use crate::builtins::{BuiltinError, BuiltinResult};
use crate::diagnostics::source::Span;
use crate::ir::table::{NodeId, RuleId};
use crate::ir::tree::RuleKind;
use crate::value::{self, Object, Value, at};

const DUPLICATE: &str = "object keys must be unique";

enum Built {
    Leaf(Value),
    Branch(BTreeMap<Value, Built>),
}

impl Built {
    /// The error is the place of the first piece that conflicts with those before it.
    fn from_pieces(pieces: &[Piece]) -> Result<Value, Span> {
        let mut root = Self::Branch(BTreeMap::new());
        pieces.iter().try_for_each(|piece| root.add(piece).ok_or(piece.span))?;
        Ok(root.into_value())
    }

    fn add(&mut self, piece: &Piece) -> Option<()> {
        let mut node = self;
        for (key, depth) in piece.path.iter().zip(1..) {
            let Self::Branch(members) = node else { return None };
            node = members.entry(key.clone()).or_insert_with(|| match piece.member {
                _ if depth < piece.path.len() => Self::Branch(BTreeMap::new()),
                true => Self::Leaf(Value::new_set()),
                false => Self::Leaf(piece.value.clone()),
            });
        }
        match node {
            Self::Leaf(Value::Set(members)) if piece.member => {
                Arc::make_mut(members).insert(piece.value.clone());
                Some(())
            }
            Self::Leaf(value) if !piece.member => (*value == piece.value).then_some(()),
            _ => None,
        }
    }

    fn into_value(self) -> Value {
        match self {
            Self::Leaf(value) => value,
            Self::Branch(members) => value::object(members.into_iter().map(|(key, built)| (key, built.into_value()))),
        }
    }
}

impl Run {
    pub fn object(&self, span: Span, pairs: &[Value]) -> BuiltinResult {
        let mut members = Object::new();
        for pair in pairs {
            let value = &pair[1_usize];
            if members.insert(pair[0_usize].clone(), value.clone()).is_some_and(|earlier| earlier != *value) {
                return Err(self.conflict(span, DUPLICATE));
            }
        }
        Ok(members.into_value())
    }

    fn add_pieces(&self, definition: &Bodies, args: &Value, pieces: &mut Partial) -> Result<(), BuiltinError> {
        // A group-by gives the same piece for each row of a group. Only the first needs a place in the object.
        let mut latest = HashMap::<u32, usize>::default();
        for unit in &definition.units {
            let Value::Array(results) = self.unit(*unit, args)? else { continue };
            let span = self.linked.span(*unit);
            for result in results.iter() {
                self.context.tick()?;
                let Value::Array(result) = result else { continue };
                let Some((value, path @ [first, ..])) = result.as_slice().split_last() else { continue };
                let earlier = latest.entry(fingerprint(first)).or_insert(usize::MAX);
                if !pieces.get(*earlier).is_some_and(|piece| piece.path == path && piece.value == *value) {
                    *earlier = pieces.len();
                    pieces.push(Piece { path: path.to_vec(), value: value.clone(), member: definition.contains, span });
                }
            }
        }
        Ok(())
    }

    /// As much of a rule as `keys` needs. Of one that reads itself, only the definitions that can add there are run.
    fn known_at(&self, rule: RuleId, keys: &[Value]) -> Result<Known, BuiltinError> {
        let program = &self.linked.program;
        if keys.is_empty() || !program.graph.reads_itself[rule] {
            return self.part_at(rule, keys);
        }
        let mut pieces = Vec::new();
        for (body, definition) in program.bodies(rule).zip(&self.linked.rules[rule].definitions.all) {
            if body.may_yield(keys.iter().map(Some)) {
                self.add_pieces(definition, &Value::Undefined, &mut pieces)?;
            }
        }
        Ok(Known::Partial(pieces.into()))
    }

    pub fn partial(&self, rule: RuleId, definitions: &LinkedDefinitions, args: &Value) -> Result<Known, BuiltinError> {
        let mut pieces = Vec::new();
        self.each_definition(definitions, args, |definition| self.add_pieces(definition, args, &mut pieces))?;
        let whole = self.linked.program.stands_alone(rule).then(|| Built::from_pieces(&pieces).ok()).flatten();
        Ok(whole.map_or_else(|| Known::Partial(pieces.into()), Known::Value))
    }

    /// The value at `keys` in an object rule. As in OPA, a conflict elsewhere in it does not matter.
    pub fn in_object_rule(&self, rule: RuleId, keys: &[Value]) -> BuiltinResult {
        if !self.linked.program.graph.reads_itself[rule]
            && let Known::Value(whole) = self.part_at(rule, keys)?
        {
            return Ok(at(&whole, keys).clone());
        }
        let mut pieces = Vec::new();
        self.gather(self.linked.program.tree.rules[rule].node, &mut Vec::new(), keys, &mut pieces)?;
        Ok(at(&self.assemble(&pieces)?, keys).clone())
    }

    pub fn assemble(&self, pieces: &[Piece]) -> BuiltinResult {
        Built::from_pieces(pieces).map_err(|span| self.conflict(span, DUPLICATE))
    }

    /// The pieces at or under `node` that lie on the way to `keys`, or under it. `path` leads to `node`.
    fn gather(
        &self,
        node: NodeId,
        path: &mut Vec<Value>,
        keys: &[Value],
        pieces: &mut Partial,
    ) -> Result<(), BuiltinError> {
        let tree = &self.linked.program.tree;
        if let Some(rule) = tree.nodes[node].rule {
            let head = &tree.rules[rule];
            let piece =
                |value: &Value, member| Piece { path: path.clone(), value: value.clone(), member, span: head.span };
            match self.known_at(rule, keys)? {
                Known::Value(Value::Undefined) => {}
                Known::Value(set) if head.kind == RuleKind::Set => {
                    pieces.extend(value::items(&set).map(|(_, member)| piece(member, true)));
                }
                Known::Value(value) => pieces.push(piece(&value, false)),
                Known::Partial(own) => {
                    let wanted =
                        own.iter().filter(|piece| piece.path.iter().zip(keys).all(|(key, wanted)| key == wanted));
                    pieces.extend(
                        wanted.map(|piece| Piece { path: [path.as_slice(), &piece.path].concat(), ..piece.clone() }),
                    );
                }
            }
        }
        let (wanted, rest) = keys.split_first().unzip();
        let children = tree.nodes[node].children.iter();
        for (key, child) in children.filter(|(key, _)| wanted.is_none_or(|wanted| wanted == *key)) {
            path.push(key.clone());
            self.gather(*child, path, rest.unwrap_or_default(), pieces)?;
            path.pop();
        }
        Ok(())
    }
}

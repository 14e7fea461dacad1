//! References: lookups where the key is known, and loops where it is not.

use std::iter::Peekable;
use std::vec::IntoIter;

use super::unify::Pattern;
use super::{Lowered, Lowerer};
use crate::diagnostics::source::Span;
use crate::ir::core::{Items, Op, Operand, Origin};
use crate::ir::tree::RuleKind;
use crate::resolve::flat::{Root, Term};
use crate::value::Value;

/// A reference whose inner references have been evaluated.
pub struct Reference {
    root: Root,
    keys: Vec<Pattern>,
    span: Span,
}

type Keys = Peekable<IntoIter<Pattern>>;

impl<'a> Lowerer<'a> {
    pub(super) fn reference(&mut self, root: Root, path: &'a [Term], span: Span) -> Lowered<Reference> {
        Ok(Reference { root, keys: self.patterns(path)?, span })
    }

    /// Whether it goes into `data`, and names no rule on its way.
    pub(super) fn is_stored(&self, reference: &Reference) -> bool {
        let constant = |key: &Pattern| match key {
            Pattern::Value(key) => key.constant().cloned(),
            _ => None,
        };
        let path: Vec<Value> = reference.keys.iter().map_while(constant).collect();
        matches!(reference.root, Root::Data) && self.tree.first_rule(&path).is_none()
    }

    pub(super) fn follow(&mut self, Reference { root, keys, span }: Reference) -> Lowered<Operand> {
        let outer = std::mem::replace(&mut self.span, span);
        let mut keys = keys.into_iter().peekable();
        let (mut origin, mut path) = match root {
            Root::Input => (Origin::Input, Vec::new()),
            Root::Data => self.data(&mut keys)?,
            Root::Var(var) => (Origin::Value(self.value(Pattern::Var(var))?), Vec::new()),
        };
        // The whole path so far, while the reference is one into base data.
        let mut stored = matches!(origin, Origin::Data).then(Vec::new);
        loop {
            path.extend(self.known_keys(&mut keys)?);
            if let Some(stored) = &mut stored {
                stored.extend(path.iter().cloned());
                if !path.iter().all(Operand::is_plain_key) {
                    origin = Origin::Data;
                    path = stored.clone();
                }
            }
            let value = match origin {
                Origin::Value(value) if path.is_empty() => value,
                origin => self.compute(|dest| Op::Get(dest, origin, std::mem::take(&mut path))),
            };
            let Some(key) = keys.next() else {
                self.span = outer;
                return Ok(value);
            };
            let items = self.each(value);
            self.destructure(key, Operand::Local(items.key))?;
            stored.iter_mut().for_each(|stored| stored.push(Operand::Local(items.key)));
            origin = Origin::Value(Operand::Local(items.value));
        }
    }

    fn known_keys(&mut self, keys: &mut Keys) -> Lowered<Vec<Operand>> {
        let known = std::iter::from_fn(|| keys.next_if(|key| self.unbound(key).is_none())).collect();
        self.values(known)
    }

    pub(super) fn each(&mut self, of: Operand) -> Items {
        let items = Items { of, key: self.local(), value: self.local() };
        self.emit(Op::Each(items.clone()));
        items
    }

    /// Takes the keys that lead through packages and rules, and gives the value that the rest go into.
    fn data(&mut self, keys: &mut Keys) -> Lowered<(Origin, Vec<Operand>)> {
        let mut path = self.known_keys(keys)?;
        let constants: Vec<Value> = path.iter().map_while(|key| key.constant().cloned()).collect();
        let first_rule = self.tree.first_rule(&constants);
        if let Some((rule, rest)) = first_rule
            && self.tree.rules[rule].kind != RuleKind::Object
        {
            let rest = path.split_off(constants.len() - rest.len());
            return Ok((Origin::Value(self.compute(|dest| Op::Rule(dest, rule))), rest));
        }
        let depth = match self.tree.find(&constants) {
            Some(node) => constants.len() + self.tree.nodes[node].height,
            None if first_rule.is_some() => 0,
            None => return Ok((Origin::Data, path)),
        };
        // Loop over keys and not values, so that only the rules that the whole path names are evaluated.
        while (path.len() < depth || first_rule.is_none())
            && let Some(key) = keys.next()
        {
            let names = self.compute(|dest| Op::Keys(dest, path.clone()));
            let name = Operand::Local(self.each(names).value);
            self.destructure(key, name.clone())?;
            path.push(name);
            path.extend(self.known_keys(keys)?);
        }
        Ok((Origin::Value(self.compute(|dest| Op::Document(dest, path))), Vec::new()))
    }
}

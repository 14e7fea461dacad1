//! Unification, decided at load: what is unbound on one side is matched against the value of the other.

use super::{Lowered, Lowerer, UnboundError};
use crate::ir::core::{Op, Operand, Origin};
use crate::ir::table::Var;
use crate::resolve::flat::{Comprehension, Term};
use crate::syntax::ast::Collection;

/// A term whose references and comprehensions have been evaluated.
pub enum Pattern {
    Value(Operand),
    Var(Var),
    Array(Vec<Pattern>),
    Set(Vec<Pattern>),
    Object(Vec<(Pattern, Pattern)>),
}

impl<'a> Lowerer<'a> {
    pub(super) fn patterns(&mut self, terms: &'a [Term]) -> Lowered<Vec<Pattern>> {
        terms.iter().map(|term| self.pattern(term)).collect()
    }

    pub(super) fn pattern(&mut self, term: &'a Term) -> Lowered<Pattern> {
        Ok(match term {
            Term::Const(value) => Pattern::Value(Operand::Const(value.clone())),
            Term::Var(var) => Pattern::Var(*var),
            Term::Ref(root, path, span) => {
                let reference = self.reference(*root, path, *span)?;
                Pattern::Value(self.follow(reference)?)
            }
            Term::Array(items) => Pattern::Array(self.patterns(items)?),
            Term::Set(items) => Pattern::Set(self.patterns(items)?),
            Term::Object(members) => {
                let members = members.iter().map(|(key, value)| Ok((self.pattern(key)?, self.pattern(value)?)));
                Pattern::Object(members.collect::<Lowered<_>>()?)
            }
            Term::Comprehension(comprehension) => Pattern::Value(self.comprehension(comprehension, true)?),
        })
    }

    pub(super) fn comprehension(&mut self, written: &'a Comprehension, may_group: bool) -> Lowered<Operand> {
        let Comprehension { span, collection, closure, key, value } = written;
        let (steps, mut results) =
            self.closure(closure, |lowerer| lowerer.body(&closure.body, key.iter().chain([value])))?;
        let value = results.pop().unwrap_or(Operand::Const(true.into()));
        let outer = std::mem::replace(&mut self.span, *span);
        let result = self.compute(|dest| Op::Collect {
            dest,
            collection: *collection,
            steps,
            key: results.pop(),
            value,
            may_group,
        });
        self.span = outer;
        Ok(result)
    }

    pub(super) fn unbound(&self, pattern: &Pattern) -> Option<Var> {
        match pattern {
            Pattern::Value(_) => None,
            Pattern::Var(var) => self.bound[*var].is_none().then_some(*var),
            Pattern::Array(items) | Pattern::Set(items) => items.iter().find_map(|item| self.unbound(item)),
            Pattern::Object(members) => {
                members.iter().find_map(|(key, value)| self.unbound(key).or_else(|| self.unbound(value)))
            }
        }
    }

    pub(super) fn values(&mut self, patterns: Vec<Pattern>) -> Lowered<Vec<Operand>> {
        patterns.into_iter().map(|pattern| self.value(pattern)).collect()
    }

    pub(super) fn value(&mut self, pattern: Pattern) -> Lowered<Operand> {
        match pattern {
            Pattern::Value(value) => Ok(value),
            Pattern::Var(var) => self.bound[var].map(Operand::Local).ok_or(UnboundError(var)),
            Pattern::Array(items) => self.values(items).map(|items| self.compute(|dest| Op::Array(dest, items))),
            Pattern::Set(items) => self.values(items).map(|items| self.compute(|dest| Op::Set(dest, items))),
            Pattern::Object(members) => {
                let members = members.into_iter().map(|(key, value)| Ok((self.value(key)?, self.value(value)?)));
                members.collect::<Lowered<_>>().map(|members| self.compute(|dest| Op::Object(dest, members)))
            }
        }
    }

    pub(super) fn unify(&mut self, left: Pattern, right: Pattern) -> Lowered<()> {
        let mut pairs = vec![(left, right)];
        // One pair can bind what another needs, as in `[x, y] = [y, 1]`.
        loop {
            let mut waiting = Vec::new();
            let mut first_unbound = None;
            let mut progressed = false;
            for (left, right) in pairs {
                match (self.unbound(&left), self.unbound(&right)) {
                    (_, None) => self.value(right).and_then(|value| self.destructure(left, value))?,
                    (None, _) => self.value(left).and_then(|value| self.destructure(right, value))?,
                    (Some(_), Some(var)) => match parts(left, right) {
                        Ok(parts) => waiting.extend(parts),
                        Err(pair) => {
                            first_unbound.get_or_insert(var);
                            waiting.push(pair);
                            continue;
                        }
                    },
                }
                progressed = true;
            }
            match first_unbound {
                Some(var) if !progressed => return Err(UnboundError(var)),
                _ if waiting.is_empty() => return Ok(()),
                _ => pairs = waiting,
            }
        }
    }

    pub(super) fn destructure(&mut self, pattern: Pattern, value: Operand) -> Lowered<()> {
        let Some(unbound) = self.unbound(&pattern) else {
            let expected = self.value(pattern)?;
            self.emit(Op::Equal(expected, value));
            return Ok(());
        };
        let (collection, members): (_, Vec<(Pattern, Pattern)>) = match pattern {
            Pattern::Var(var) => {
                let local = self.bind_new(var);
                self.emit(Op::Copy(local, value));
                return Ok(());
            }
            Pattern::Array(items) => {
                let positions = (0_u64..).map(|position| Pattern::Value(Operand::Const(position.into())));
                (Collection::Array, positions.zip(items).collect())
            }
            Pattern::Object(members) => (Collection::Object, members),
            Pattern::Set(_) | Pattern::Value(_) => return Err(UnboundError(unbound)),
        };
        self.emit(Op::Shape(value.clone(), collection, Some(members.len())));
        for (key, member) in members {
            let key = self.value(key)?;
            let item = self.compute(|dest| Op::Get(dest, Origin::Value(value.clone()), vec![key]));
            self.destructure(member, item)?;
        }
        Ok(())
    }
}

/// The pairs that two arrays, or two objects with the same constant keys, come down to.
fn parts(left: Pattern, right: Pattern) -> Result<Vec<(Pattern, Pattern)>, (Pattern, Pattern)> {
    fn sorted_keys(members: &mut [(Pattern, Pattern)]) -> Option<Vec<crate::Value>> {
        let constant = |(key, _): &(Pattern, Pattern)| match key {
            Pattern::Value(key) => key.constant().cloned(),
            _ => None,
        };
        members.sort_by_key(constant);
        members.iter().map(constant).collect()
    }
    match (left, right) {
        (Pattern::Array(left), Pattern::Array(right)) if left.len() == right.len() => {
            Ok(left.into_iter().zip(right).collect())
        }
        (Pattern::Object(mut left), Pattern::Object(mut right)) => {
            if sorted_keys(&mut left).is_some_and(|keys| Some(keys) == sorted_keys(&mut right)) {
                Ok(left.into_iter().zip(right).map(|((_, left), (_, right))| (left, right)).collect())
            } else {
                Err((Pattern::Object(left), Pattern::Object(right)))
            }
        }
        pair => Err(pair),
    }
}

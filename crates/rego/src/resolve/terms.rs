//! Terms. A call inside one becomes a statement before the one that the term is in, as in OPA.

use super::Resolver;
use super::flat::{Comprehension, Root, StatementKind, Term};
use super::scope::Scope;
use crate::builtins::signatures;
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::Span;
use crate::ir::core::Callee;
use crate::ir::table::Var;
use crate::ir::tree::show_path;
use crate::syntax::ast::{self, Collection, Part, TermKind};
use crate::value::{self, Value};

fn constants<'a>(terms: impl IntoIterator<Item = &'a Term>) -> impl Iterator<Item = Value> {
    terms.into_iter().map_while(|term| match term {
        Term::Const(value) => Some(value.clone()),
        _ => None,
    })
}

fn all_constant(terms: &[Term]) -> Option<Vec<Value>> {
    Some(constants(terms).collect::<Vec<_>>()).filter(|values| values.len() == terms.len())
}

/// OPA fills an object in the order of its keys as terms. That orders the loops in it, and decides which of two
/// equal keys wins: a reference over a variable, and a variable over a constant.
fn precedence(key: &Term) -> (u8, Option<Var>, Vec<Value>) {
    match key {
        Term::Const(value) => (0, None, vec![value.clone()]),
        Term::Var(var) => (1, Some(*var), Vec::new()),
        Term::Ref(Root::Var(var), path, _) => (2, Some(*var), constants(path).collect()),
        Term::Ref(Root::Data, path, _) => (3, None, constants(path).collect()),
        Term::Ref(Root::Input, path, _) => (4, None, constants(path).collect()),
        _ => (5, None, Vec::new()),
    }
}

impl Resolver<'_> {
    pub fn terms(&mut self, terms: &[ast::Term]) -> Vec<Term> {
        terms.iter().map(|term| self.term(term)).collect()
    }

    pub fn term(&mut self, term: &ast::Term) -> Term {
        match &term.kind {
            TermKind::Scalar(value) => Term::Const(value.clone()),
            TermKind::Var(name) if self.global(name).is_none() => Term::Var(self.variable(name, term.span)),
            TermKind::Var(_) => self.reference(term, &[], term.span),
            TermKind::Ref(head, path) => self.reference(head, path, term.span),
            TermKind::Call(name, args) => self.call_value(name, args, term.span),
            TermKind::Array(items) => {
                let items = self.terms(items);
                all_constant(&items).map_or(Term::Array(items), |values| Term::Const(values.into()))
            }
            TermKind::Set(items) => {
                let items = self.terms(items);
                all_constant(&items).map_or(Term::Set(items), |values| Term::Const(value::set(values)))
            }
            TermKind::Object(members) => {
                let (keys, values): (Vec<_>, Vec<_>) =
                    members.iter().map(|(key, value)| (self.term(key), self.term(value))).unzip();
                match all_constant(&keys).zip(all_constant(&values)) {
                    Some((keys, values)) => Term::Const(value::object(keys.into_iter().zip(values))),
                    None => {
                        let mut members: Vec<_> = keys.into_iter().zip(values).collect();
                        members.sort_by_cached_key(|(key, _)| precedence(key));
                        Term::Object(members)
                    }
                }
            }
            TermKind::Comprehension(comprehension) => self.comprehension(comprehension, term.span),
            TermKind::Template(parts) => self.template(parts, term.span),
        }
    }

    /// What a body yields: worked out in the body, so that only a constant or a variable is left.
    pub fn result(&mut self, term: &ast::Term) -> Term {
        match self.term(term) {
            constant @ Term::Const(_) => constant,
            other => Term::Var(self.held(other, term.span)),
        }
    }

    fn reference(&mut self, head: &ast::Term, path: &[ast::Term], span: Span) -> Term {
        let global = match &head.kind {
            TermKind::Var(name) => self.global(name),
            _ => None,
        };
        let (root, prefix) = global.unwrap_or_else(|| {
            let value = self.term(head);
            (Root::Var(self.held(value, head.span)), Vec::new())
        });
        let path: Vec<Term> = prefix.into_iter().map(Term::Const).chain(self.terms(path)).collect();
        let known: Vec<Value> = constants(&path).collect();
        if matches!(root, Root::Data)
            && let Some((rule, _)) = self.tree.first_rule(&known)
            && self.tree.function(&self.tree.rules[rule].path).is_some()
        {
            let message = format!("function {} used as reference, not called", show_path("data", &known));
            return self.refuse(span, ErrorCode::Type, message);
        }
        Term::Ref(root, path, span)
    }

    /// `domain[key]`.
    pub fn indexed(&mut self, domain: Term, key: Term, span: Span) -> Term {
        match domain {
            Term::Ref(root, mut path, _) => {
                path.push(key);
                Term::Ref(root, path, span)
            }
            other => Term::Ref(Root::Var(self.held(other, span)), vec![key], span),
        }
    }

    fn comprehension(&mut self, written: &ast::Comprehension, span: Span) -> Term {
        let (closure, (key, value)) = self.closure(Scope::of(&written.body), |resolver| {
            resolver.exprs(&written.body);
            (written.key.as_ref().map(|key| resolver.result(key)), resolver.result(&written.value))
        });
        Term::Comprehension(Box::new(Comprehension { span, collection: written.collection, closure, key, value }))
    }

    /// An array that holds the term's value, or nothing where that is undefined.
    pub fn optional(&mut self, term: &ast::Term, with: &[ast::With]) -> Term {
        let (closure, value) = self.closure(Scope::wrapping(), |resolver| {
            resolver.scope.with = resolver.modifiers(with);
            resolver.result(term)
        });
        let collection = Collection::Array;
        Term::Comprehension(Box::new(Comprehension { span: term.span, collection, closure, key: None, value }))
    }

    fn template(&mut self, parts: &[Part], span: Span) -> Term {
        let parts = parts.iter().map(|part| match part {
            Part::Text(text) => Term::Const(vec![Value::from(text.as_str())].into()),
            Part::Value(term, with) => self.optional(term, with),
        });
        let args = vec![Term::Array(parts.collect())];
        let output = self.temporary(span);
        if let Some(join) = signatures::find("internal.template_string") {
            self.push(span, StatementKind::Call(Callee::Builtin(join), args, Some(Term::Var(output))));
        }
        Term::Var(output)
    }
}

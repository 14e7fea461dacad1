//! Variables: declaring and finding them, and the bodies that they belong to.

use super::flat::{Closure, Root, Statement, StatementKind, Term};
use super::scope::{Declared, Scope};
use super::{Resolver, is_root};
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::Span;
use crate::ir::table::Var;
use crate::value::Value;

impl Resolver<'_> {
    pub fn push(&mut self, span: Span, kind: StatementKind) {
        self.push_negated(span, kind, false);
    }

    pub fn push_negated(&mut self, span: Span, kind: StatementKind, negated: bool) {
        let Scope { body, expr, with, .. } = &mut self.scope;
        body.statements.push(Statement { expr: *expr, span, kind, negated, with: with.clone() });
    }

    pub fn temporary(&mut self, span: Span) -> Var {
        self.vars.push((None, span))
    }

    pub fn declare(&mut self, name: &str, span: Span, how: Declared) -> Var {
        let var = self.vars.push((Some(name.to_owned()), span));
        if name == "_" {
            return var;
        }
        let clash = match self.scope.declared.insert(name.to_owned(), (var, how)) {
            Some((_, Declared::Param)) => format!("arg {name} redeclared"),
            Some((_, Declared::Assigned)) => format!("var {name} assigned above"),
            Some((_, Declared::Some)) => format!("var {name} declared above"),
            None if self.scope.seen.contains(name) => format!("var {name} referenced above"),
            None if is_root(name) && how == Declared::Param => format!("args must not shadow {name}"),
            None if is_root(name) && self.globals.v1_only => format!("variables must not shadow {name}"),
            None => return var,
        };
        self.refuse(span, ErrorCode::Compile, clash);
        var
    }

    fn scopes(&self) -> impl Iterator<Item = &Scope> {
        [&self.scope].into_iter().chain(self.outer.iter().rev())
    }

    pub fn declared(&self, name: &str) -> Option<Var> {
        self.scopes().find_map(|scope| scope.declared.get(name)).map(|(var, _)| *var)
    }

    /// The document that `name` stands for here, if it is no variable.
    pub fn global(&self, name: &str) -> Option<(Root, Vec<Value>)> {
        let hidden = |scope: &Scope| scope.declares(name) || scope.hidden.contains(name) && !is_root(name);
        if self.scopes().any(hidden) { None } else { self.globals.find(name) }
    }

    pub fn variable(&mut self, name: &str, span: Span) -> Var {
        let var = self.declared(name).or_else(|| self.undeclared.get(name).copied()).unwrap_or_else(|| {
            let var = self.vars.push((Some(name.to_owned()), span));
            if name != "_" {
                self.undeclared.insert(name.to_owned(), var);
            }
            var
        });
        if self.undeclared.get(name) == Some(&var) {
            self.scope.seen.insert(name.to_owned());
        }
        self.scope.uses.push(var);
        let mut scopes = [&mut self.scope].into_iter().chain(self.outer.iter_mut().rev());
        if let Some(owner) = scopes.find(|scope| !scope.wrapped) {
            owner.body.own.push(var);
        }
        var
    }

    /// Resolves `fill` as a body of its own inside the current one.
    pub fn closure<T>(&mut self, scope: Scope, fill: impl FnOnce(&mut Self) -> T) -> (Closure, T) {
        let inner = Scope { expr: self.scope.expr, ..scope };
        self.outer.push(std::mem::replace(&mut self.scope, inner));
        let result = fill(self);
        let closure = self.finish_scope();
        self.scope.uses.extend(&closure.uses);
        (closure, result)
    }

    pub fn finish_scope(&mut self) -> Closure {
        let outer = self.outer.pop().unwrap_or_default();
        let Scope { mut body, mut uses, declared, .. } = std::mem::replace(&mut self.scope, outer);
        for vars in [&mut uses, &mut body.own] {
            vars.sort_unstable();
            vars.dedup();
        }
        for (name, (var, how)) in declared {
            if how == Declared::Some && uses.binary_search(&var).is_err() {
                self.refuse(self.vars[var].1, ErrorCode::Compile, format!("declared var {name} unused"));
            }
        }
        Closure { body, uses }
    }

    /// A variable that holds the term's value.
    pub fn held(&mut self, term: Term, span: Span) -> Var {
        if let Term::Var(var) = term {
            return var;
        }
        let var = self.temporary(span);
        self.push(span, StatementKind::Unify(Term::Var(var), term));
        var
    }
}

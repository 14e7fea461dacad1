//! Expressions, each of which becomes one or more statements.

use super::Resolver;
use super::flat::{Closure, StatementKind, Term};
use super::scope::{Declared, Scope};
use crate::diagnostics::error::ErrorCode;
use crate::ir::table::Var;
use crate::syntax::ast::{self, Condition, Expr, ExprKind, Membership, TermKind};

impl Resolver<'_> {
    pub fn exprs(&mut self, body: &[Expr]) {
        body.iter().for_each(|expr| self.expr(expr));
    }

    fn within<T>(&mut self, expr: &Expr, resolve: impl FnOnce(&mut Self) -> T) -> T {
        self.scope.expr = expr.span;
        self.scope.with = self.modifiers(&expr.with);
        let resolved = resolve(self);
        self.scope.with.clear();
        resolved
    }

    pub fn expr(&mut self, expr: &Expr) {
        if expr.negated && matches!(expr.kind, ExprKind::Assign(..)) {
            self.refuse(expr.span, ErrorCode::Compile, "cannot assign vars inside negated expression".into());
        }
        self.within(expr, |resolver| resolver.statement(expr));
    }

    /// A variable that holds the value of an expression that is one term.
    pub fn captured(&mut self, expr: &Expr, term: &ast::Term) -> Var {
        self.within(expr, |resolver| {
            let value = resolver.term(term);
            resolver.held(value, term.span)
        })
    }

    fn statement(&mut self, expr: &Expr) {
        let kind = match &expr.kind {
            ExprKind::Term(ast::Term { kind: TermKind::Call(name, args), span }) => {
                let call = self.call_statement(name, args, *span);
                return self.push_negated(*span, call, expr.negated);
            }
            ExprKind::Term(term) => StatementKind::Test(self.term(term)),
            // As with the other operators, a function of the user's with the builtin's name takes its place.
            ExprKind::Unify(left, right) if self.global("eq").is_some() => {
                self.call_statement(&["eq".into()], &[left.clone(), right.clone()], expr.span)
            }
            ExprKind::Unify(left, right) => StatementKind::Unify(self.term(left), self.term(right)),
            ExprKind::Assign(target, value) => self.assignment(target, value),
            ExprKind::Some(vars) => return vars.iter().for_each(|var| self.declare_pattern(var, Declared::Some)),
            ExprKind::SomeIn(membership) => self.some_in(membership),
            ExprKind::Every(membership, body) => self.every(membership, body),
            ExprKind::Not(condition) => self.negation(condition),
            ExprKind::And(all) => StatementKind::And(all.iter().map(|one| self.condition(one)).collect()),
            ExprKind::Or(all) => StatementKind::Or(all.iter().map(|one| self.condition(one)).collect()),
        };
        self.push_negated(expr.span, kind, expr.negated);
    }

    fn negation(&mut self, condition: &Condition) -> StatementKind {
        let closure = self.condition(condition);
        let plain = match condition.exprs() {
            [Expr { kind, negated: false, with, .. }] if with.is_empty() => Some(kind),
            _ => None,
        };
        match (condition, plain) {
            (Condition::Bare(_), Some(ExprKind::Term(_) | ExprKind::Unify(..))) => StatementKind::Not(closure),
            _ => StatementKind::NotBody { closure, was_set: matches!(plain, Some(ExprKind::Term(_))) },
        }
    }

    fn condition(&mut self, condition: &Condition) -> Closure {
        let scope = match condition {
            Condition::Braced(body) => Scope::of(body),
            Condition::Bare(expr) => {
                if matches!(expr.kind, ExprKind::Assign(..)) {
                    let message = "cannot assign vars in an operand of `not`, `and` or `or` that has no braces";
                    self.refuse(expr.span, ErrorCode::Compile, message.into());
                }
                Scope::wrapping()
            }
        };
        self.closure(scope, |resolver| resolver.exprs(condition.exprs())).0
    }

    fn declare_pattern(&mut self, pattern: &ast::Term, how: Declared) {
        pattern.pattern_vars(&mut |name, span| _ = self.declare(name, span, how));
    }

    pub fn assignment(&mut self, target: &ast::Term, value: &ast::Term) -> StatementKind {
        fn unassignable(term: &ast::Term) -> Option<&ast::Term> {
            match &term.kind {
                TermKind::Var(_) => None,
                TermKind::Array(items) => items.iter().find_map(unassignable),
                TermKind::Object(members) => members.iter().find_map(|(_, value)| unassignable(value)),
                _ => Some(term),
            }
        }
        let value = self.term(value);
        if let Some(term) = unassignable(target) {
            let message = "cannot assign to this: `:=` takes variables, or arrays and objects of them";
            self.refuse(term.span, ErrorCode::Compile, message.into());
        }
        self.declare_pattern(target, Declared::Assigned);
        StatementKind::Assign(self.term(target), value)
    }

    fn some_in(&mut self, Membership { key, value, domain }: &Membership) -> StatementKind {
        let used_before = self.scope.body.own.len();
        let collection = self.term(domain);
        let in_domain = self.scope.body.own.iter().skip(used_before).filter_map(|var| self.vars[*var].0.clone());
        let in_domain: Vec<String> = in_domain.filter(|name| name != "_").collect();
        // A name may come twice, as in `some x, x in xs`, and is then one variable.
        let mut names = foldhash::HashSet::default();
        for pattern in key.iter().chain([value]) {
            pattern.pattern_vars(&mut |name, span| {
                if in_domain.iter().any(|used| used == name) {
                    self.refuse(span, ErrorCode::Compile, format!("var {name} assigned before"));
                } else if names.insert(name) {
                    self.declare(name, span, Declared::Some);
                }
            });
        }
        let key = match key {
            Some(key) => self.term(key),
            None => Term::Var(self.temporary(domain.span)),
        };
        StatementKind::Unify(self.term(value), self.indexed(collection, key, domain.span))
    }

    fn every(&mut self, Membership { key, value, domain }: &Membership, body: &[Expr]) -> StatementKind {
        let collection = self.term(domain);
        let domain = Term::Var(self.held(collection, domain.span));
        let (closure, [key, value]) = self.closure(Scope::of(body), |resolver| {
            let vars = [key.as_ref(), Some(value)].map(|term| match term {
                Some(ast::Term { kind: TermKind::Var(name), span }) => resolver.declare(name, *span, Declared::Some),
                _ => resolver.temporary(value.span),
            });
            resolver.exprs(body);
            vars
        });
        StatementKind::Every { key, value, domain, closure }
    }
}

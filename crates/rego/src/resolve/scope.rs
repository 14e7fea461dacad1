//! One body's names, while it is being resolved.

use foldhash::{HashMap, HashSet};

use super::flat::{Body, With};
use crate::diagnostics::source::Span;
use crate::ir::table::Var;
use crate::syntax::ast::{self, ExprKind};

#[derive(Clone, Copy, PartialEq)]
pub enum Declared {
    Param,
    Assigned,
    Some,
}

#[derive(Default)]
pub struct Scope {
    /// Names declared anywhere in the body. They hide rules and imports, even above their declaration.
    pub hidden: HashSet<String>,
    pub declared: HashMap<String, (Var, Declared)>,
    /// Undeclared names that the body has used so far.
    pub seen: HashSet<String>,
    pub body: Body,
    pub uses: Vec<Var>,
    /// The expression being resolved, and its `with` modifiers.
    pub expr: Span,
    pub with: Vec<With>,
    /// The body is one expression that the compiler wrapped, so the user's variables belong outside it.
    pub wrapped: bool,
}

impl Scope {
    pub fn of(body: &[ast::Expr]) -> Self {
        let mut scope = Self::default();
        scope.hide_declared(body);
        scope
    }

    /// As in OPA, this reaches into every inner body but a comprehension's.
    fn hide_declared(&mut self, body: &[ast::Expr]) {
        for expr in body {
            match &expr.kind {
                ExprKind::Term(_) | ExprKind::Unify(..) => {}
                ExprKind::Assign(target, _) => self.hide(target),
                ExprKind::Some(vars) => vars.iter().for_each(|var| self.hide(var)),
                ExprKind::SomeIn(membership) => {
                    membership.key.iter().chain([&membership.value]).for_each(|pattern| self.hide(pattern));
                }
                ExprKind::Every(_, body) => self.hide_declared(body),
                ExprKind::Not(condition) => self.hide_declared(condition.exprs()),
                ExprKind::And(all) | ExprKind::Or(all) => all.iter().for_each(|one| self.hide_declared(one.exprs())),
            }
        }
    }

    fn hide(&mut self, pattern: &ast::Term) {
        pattern.pattern_vars(&mut |name, _| _ = self.hidden.insert(name.to_owned()));
    }

    pub fn wrapping() -> Self {
        Self { wrapped: true, ..Self::default() }
    }

    pub fn declares(&self, name: &str) -> bool {
        self.declared.contains_key(name)
    }
}

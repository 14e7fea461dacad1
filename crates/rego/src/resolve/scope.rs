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
        let mut hidden = HashSet::default();
        for expr in body {
            let declared: Vec<&ast::Term> = match &expr.kind {
                ExprKind::Assign(target, _) => vec![target],
                ExprKind::Some(vars) => vars.iter().collect(),
                ExprKind::SomeIn(membership) => membership.key.iter().chain([&membership.value]).collect(),
                _ => continue,
            };
            for term in declared {
                term.pattern_vars(&mut |name, _| _ = hidden.insert(name.to_owned()));
            }
        }
        Self { hidden, ..Self::default() }
    }

    pub fn wrapping() -> Self {
        Self { wrapped: true, ..Self::default() }
    }

    pub fn declares(&self, name: &str) -> bool {
        self.declared.contains_key(name)
    }
}

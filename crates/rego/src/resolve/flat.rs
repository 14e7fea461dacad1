//! Rego with every name resolved and every call a statement of its own, still in the order written.

use crate::diagnostics::source::Span;
use crate::ir::core::{Callee, Target};
use crate::ir::table::{Table, Var};
use crate::syntax::ast::Collection;
use crate::value::Value;

/// One body of a rule, with its parameters and what it yields.
pub struct Branch {
    pub span: Span,
    /// Each variable's name and first use. One that the compiler made has no name.
    pub vars: Table<Var, (Option<String>, Span)>,
    pub params: Vec<Var>,
    pub body: Body,
    /// The keys of a rule such as `a[b].c`.
    pub keys: Vec<Term>,
    pub value: Term,
}

#[derive(Default)]
pub struct Body {
    pub statements: Vec<Statement>,
    /// Variables that a closure in this body shares with it, and so waits for.
    pub own: Vec<Var>,
}

pub struct Statement {
    /// The whole expression that this statement is part of.
    pub expr: Span,
    pub span: Span,
    pub kind: StatementKind,
    pub negated: bool,
    pub with: Vec<With>,
}

pub enum StatementKind {
    /// Holds unless the term is false.
    Test(Term),
    Unify(Term, Term),
    /// `:=`, which binds nothing on its right.
    Assign(Term, Term),
    /// `==`, which binds nothing.
    Equal(Term, Term),
    /// With no output, it holds unless the result is false.
    Call(Callee, Vec<Term>, Option<Term>),
    /// Each argument is a comprehension, which is empty where the value is undefined.
    Print(Vec<Term>),
    Every {
        key: Var,
        value: Var,
        domain: Term,
        closure: Closure,
    },
    /// The new `not`, over one plain expression.
    Not(Closure),
    /// The new `not`, over braces or a group.
    NotBody {
        closure: Closure,
        /// The old `not` read these braces as a set.
        was_set: bool,
    },
    And(Vec<Closure>),
    Or(Vec<Closure>),
}

pub struct Closure {
    pub body: Body,
    /// Every variable in it, at any depth.
    pub uses: Vec<Var>,
}

#[derive(Clone)]
pub struct With {
    pub target: Target,
    pub replacement: Replacement,
}

#[derive(Clone)]
pub enum Replacement {
    Value(Var),
    Call(Callee),
}

pub enum Term {
    Const(Value),
    Var(Var),
    Ref(Root, Vec<Term>, Span),
    Array(Vec<Term>),
    Set(Vec<Term>),
    Object(Vec<(Term, Term)>),
    Comprehension(Box<Comprehension>),
}

#[derive(Clone, Copy)]
pub enum Root {
    Input,
    Data,
    Var(Var),
}

pub struct Comprehension {
    pub span: Span,
    pub collection: Collection,
    pub closure: Closure,
    pub key: Option<Term>,
    pub value: Term,
}

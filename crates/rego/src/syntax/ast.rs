//! Rego as it was written.

use crate::diagnostics::source::Span;
use crate::value::Value;

#[derive(Debug, Clone)]
pub struct Module {
    pub package: Vec<String>,
    pub package_span: Span,
    pub imports: Vec<Import>,
    pub rules: Vec<Rule>,
    /// The file is not valid v0, so v1's stricter checks apply to it.
    pub v1_only: bool,
    /// The new `not` is on only because of plain `import future.keywords`, which once left it off.
    pub has_implied_not: bool,
    /// Where each `import` is, those that only change the syntax included.
    pub import_spans: Vec<Span>,
    /// The comments of each `# METADATA` block.
    pub metadata: Vec<Span>,
}

#[derive(Debug, Clone)]
pub struct Import {
    pub span: Span,
    /// Starts with `input` or `data`.
    pub path: Vec<String>,
    pub alias: String,
}

#[derive(Debug, Clone)]
pub struct Rule {
    pub span: Span,
    pub default: bool,
    pub name: String,
    /// The keys after the name, as in `name.a[b]`.
    pub path: Vec<Term>,
    pub params: Vec<Term>,
    /// The values are members of a set.
    pub contains: bool,
    /// The rule's own value and body, then those of each `else`.
    pub branches: Vec<Branch>,
}

#[derive(Debug, Clone)]
pub struct Branch {
    pub span: Span,
    pub value: Term,
    pub body: Body,
}

pub type Body = Vec<Expr>;

#[derive(Debug, Clone)]
pub struct Expr {
    pub span: Span,
    pub kind: ExprKind,
    /// Under the old `not`, outside which its operands are evaluated. The new one is [`ExprKind::Not`].
    pub negated: bool,
    pub with: Vec<With>,
}

impl Expr {
    pub fn new(span: Span, kind: ExprKind) -> Self {
        Self { span, kind, negated: false, with: Vec::new() }
    }
}

#[derive(Debug, Clone)]
pub enum ExprKind {
    Term(Term),
    Unify(Term, Term),
    Assign(Term, Term),
    Some(Vec<Term>),
    SomeIn(Membership),
    Every(Membership, Body),
    /// `not` under `import future.keywords.not`: it covers the operands too.
    Not(Condition),
    And(Vec<Condition>),
    Or(Vec<Condition>),
}

/// What `and`, `or` and the new `not` apply to.
#[derive(Debug, Clone)]
pub enum Condition {
    /// A body, which can have variables of its own.
    Braced(Body),
    /// One expression, whose variables must all be bound outside it.
    Bare(Box<Expr>),
}

impl Condition {
    pub fn exprs(&self) -> &[Expr] {
        match self {
            Self::Braced(body) => body,
            Self::Bare(expr) => std::slice::from_ref(expr),
        }
    }
}

impl From<Expr> for Condition {
    fn from(expr: Expr) -> Self {
        Self::Bare(Box::new(expr))
    }
}

#[derive(Debug, Clone)]
pub struct Membership {
    pub key: Option<Term>,
    pub value: Term,
    pub domain: Term,
}

#[derive(Debug, Clone)]
pub struct With {
    pub target: Term,
    pub value: Term,
}

#[derive(Debug, Clone)]
pub struct Term {
    pub span: Span,
    pub kind: TermKind,
}

#[derive(Debug, Clone)]
pub enum TermKind {
    Scalar(Value),
    Var(String),
    /// The head is never itself a reference.
    Ref(Box<Term>, Vec<Term>),
    /// Operators too, by their builtin's name.
    Call(Vec<String>, Vec<Term>),
    Array(Vec<Term>),
    Set(Vec<Term>),
    Object(Vec<(Term, Term)>),
    Comprehension(Box<Comprehension>),
    Template(Vec<Part>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collection {
    Array,
    Set,
    Object,
}

#[derive(Debug, Clone)]
pub struct Comprehension {
    pub collection: Collection,
    pub key: Option<Term>,
    pub value: Term,
    pub body: Body,
}

#[derive(Debug, Clone)]
pub enum Part {
    Text(String),
    Value(Term, Vec<With>),
}

impl Term {
    /// The names in a variable or in a reference whose keys are all strings.
    pub fn names(&self) -> Option<Vec<String>> {
        let name = |term: &Term| match &term.kind {
            TermKind::Scalar(Value::String(name)) => Some(name.to_string()),
            _ => None,
        };
        match &self.kind {
            TermKind::Var(name) => Some(vec![name.clone()]),
            TermKind::Ref(head, path) => head.names()?.into_iter().map(Some).chain(path.iter().map(name)).collect(),
            _ => None,
        }
    }

    /// The value of a term that holds only literals.
    pub fn constant(&self) -> Option<Value> {
        let all = |items: &[Term]| items.iter().map(Term::constant).collect::<Option<Vec<_>>>();
        match &self.kind {
            TermKind::Scalar(value) => Some(value.clone()),
            TermKind::Array(items) => all(items).map(Value::from),
            TermKind::Set(items) => all(items).map(crate::value::set),
            TermKind::Object(members) => {
                let members = members.iter().map(|(key, value)| Some((key.constant()?, value.constant()?)));
                members.collect::<Option<Vec<_>>>().map(crate::value::object)
            }
            _ => None,
        }
    }

    /// Visits the variables that this term would bind as a pattern.
    pub fn pattern_vars<'a>(&'a self, visit: &mut impl FnMut(&'a str, Span)) {
        match &self.kind {
            TermKind::Var(name) => visit(name, self.span),
            TermKind::Array(items) => items.iter().for_each(|item| item.pattern_vars(visit)),
            TermKind::Object(members) => members.iter().for_each(|(_, value)| value.pattern_vars(visit)),
            _ => {}
        }
    }
}

//! Resolving: what each name means, by OPA's scoping rules, and the errors that those rules give.

mod calls;
mod exprs;
pub mod flat;
mod scope;
mod terms;
mod variables;

use flat::{Branch, Root, StatementKind, Term};
use foldhash::HashMap;
use scope::{Declared, Scope};

use crate::builtins::host::Host;
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::{CompileError, Span};
use crate::ir::table::{Table, Var};
use crate::ir::tree::{Tree, Written};
use crate::metadata::{Head, Metadata};
use crate::syntax::ast::{self, ExprKind, Module, TermKind};
use crate::value::Value;

/// What a file's imports and its package's rule names stand for.
#[derive(Default)]
pub struct Globals<'a> {
    package: &'a [String],
    rules: Option<&'a foldhash::HashSet<&'a str>>,
    imports: HashMap<&'a str, &'a [String]>,
    v1_only: bool,
}

pub type RuleNames<'a> = HashMap<&'a [String], foldhash::HashSet<&'a str>>;

/// The first names of each package's rules, from all of its files.
pub fn rule_names(modules: &[Module]) -> RuleNames<'_> {
    let mut names = RuleNames::default();
    for module in modules {
        names.entry(&module.package).or_default().extend(module.rules.iter().map(|rule| rule.name.as_str()));
    }
    names
}

fn is_root(name: &str) -> bool {
    matches!(name, "input" | "data")
}

impl<'a> Globals<'a> {
    pub fn of(module: &'a Module, names: &'a RuleNames<'a>, errors: &mut Vec<CompileError>) -> Self {
        let mut imports = HashMap::default();
        for import in &module.imports {
            if let Some(earlier) = imports.insert(import.alias.as_str(), import.path.as_slice())
                && module.v1_only
            {
                let message = format!("import must not shadow import {}", earlier.join("."));
                errors.push(import.span.error(ErrorCode::Compile, message));
            }
        }
        let shadowing = module.rules.iter().filter(|rule| module.v1_only && is_root(&rule.name));
        errors.extend(
            shadowing.map(|rule| rule.span.error(ErrorCode::Compile, format!("rules must not shadow {}", rule.name))),
        );
        Self { package: &module.package, rules: names.get(module.package.as_slice()), imports, v1_only: module.v1_only }
    }

    fn find(&self, name: &str) -> Option<(Root, Vec<Value>)> {
        let keys = |names: &[String]| names.iter().map(|name| Value::from(name.as_str())).collect::<Vec<_>>();
        let root = |name: &str| if name == "input" { Root::Input } else { Root::Data };
        if let Some((first, path)) = self.imports.get(name).and_then(|path| path.split_first()) {
            Some((root(first), keys(path)))
        } else if self.rules.is_some_and(|rules| rules.contains(name)) {
            Some((Root::Data, [keys(self.package), vec![name.into()]].concat()))
        } else {
            is_root(name).then(|| (root(name), Vec::new()))
        }
    }
}

pub struct Resolver<'a> {
    host: &'a Host,
    tree: &'a Tree,
    globals: &'a Globals<'a>,
    metadata: &'a Metadata,
    /// A query has none.
    head: Option<Head>,
    errors: &'a mut Vec<CompileError>,
    vars: Table<Var, (Option<String>, Span)>,
    /// Variables that were never declared. A name is one variable throughout the rule.
    undeclared: HashMap<String, Var>,
    scope: Scope,
    outer: Vec<Scope>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        host: &'a Host,
        tree: &'a Tree,
        globals: &'a Globals<'a>,
        metadata: &'a Metadata,
        errors: &'a mut Vec<CompileError>,
    ) -> Self {
        Self {
            host,
            tree,
            globals,
            metadata,
            head: None,
            errors,
            vars: Table::default(),
            undeclared: HashMap::default(),
            scope: Scope::default(),
            outer: Vec::new(),
        }
    }

    fn refuse(&mut self, span: Span, code: ErrorCode, message: String) -> Term {
        self.errors.push(span.error(code, message));
        Term::Const(Value::Null)
    }

    pub fn branch(mut self, written: &Written, branch: &ast::Branch) -> Branch {
        self.head = Some(Head::new(self.globals.package, written.rule, branch));
        self.scope = Scope::of(&branch.body);
        let params = written.rule.params.iter().map(|param| self.param(param)).collect();
        self.exprs(&branch.body);
        let mut result = |term: &ast::Term| {
            self.scope.expr = term.span;
            self.result(term)
        };
        let keys = written.keys.iter().map(&mut result).collect();
        let value = result(&branch.value);
        let body = self.finish_scope().body;
        Branch { span: branch.span, vars: self.vars, params, body, keys, value }
    }

    fn param(&mut self, param: &ast::Term) -> Var {
        self.scope.expr = param.span;
        if let TermKind::Var(name) = &param.kind
            && !self.scope.declares(name)
        {
            return self.declare(name, param.span, Declared::Param);
        }
        param.pattern_vars(&mut |name, span| {
            if !self.scope.declares(name) {
                self.declare(name, span, Declared::Param);
            }
        });
        let argument = self.temporary(param.span);
        let pattern = self.term(param);
        self.push(param.span, StatementKind::Unify(pattern, Term::Var(argument)));
        argument
    }

    /// A query as `opa eval` runs it. Each solution is `[values of its expressions, named variables]`.
    pub fn query(mut self, query: &ast::Body, span: Span) -> Branch {
        self.scope = Scope::of(query);
        let mut values = Vec::new();
        for expr in query {
            let ExprKind::Term(term) = &expr.kind else {
                self.expr(expr);
                values.push(Term::Const(true.into()));
                continue;
            };
            if expr.negated || self.has_no_value(term) {
                self.expr(expr);
                values.push(Term::Const(true.into()));
                continue;
            }
            let named = self.vars.iter().count();
            let value = self.captured(expr, term);
            // A lone expression shows its value even if that is false, unless it searches.
            let searches = self.vars.iter().skip(named).any(|(_, (name, _))| name.is_some());
            if query.len() > 1 || searches {
                self.push(expr.span, StatementKind::Test(Term::Var(value)));
            }
            values.push(Term::Var(value));
        }
        let body = self.finish_scope().body;
        let named = body.own.iter().filter_map(|var| {
            let name = self.vars[*var].0.as_deref().filter(|name| *name != "_")?;
            Some((Term::Const(name.into()), Term::Var(*var)))
        });
        let value = Term::Array(vec![Term::Array(values), Term::Object(named.collect())]);
        Branch { span, vars: self.vars, params: Vec::new(), body, keys: Vec::new(), value }
    }
}

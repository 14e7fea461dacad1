//! What `opa check --strict` refuses: unused imports, arguments and variables, and in every file what only v1 forbids.

use foldhash::{HashMap, HashSet};

use crate::builtins::signatures;
use crate::diagnostics::error::{ErrorCode, LoadErrors};
use crate::diagnostics::source::{CompileError, Span};
use crate::policy::compile::{Policy, on_compiler_stack};
use crate::resolve::rule_names;
use crate::syntax::ast::{Condition, Expr, ExprKind, Membership, Module, Part, Rule, Term, TermKind, With};
use crate::syntax::parse_module;

/// Fails with what OPA's strict mode has against a policy that loads.
pub fn check_strictly(policy: &Policy) -> Result<(), LoadErrors> {
    let files = &policy.linked.files;
    on_compiler_stack(&[], || {
        let modules: Result<Vec<_>, _> =
            files.texts().map(|(file, text)| parse_module(file, text, files.version(file))).collect();
        let modules = modules.map_err(|error| files.refusal(vec![error]))?;
        let rules = rule_names(&modules);
        let mut errors = Vec::new();
        for module in &modules {
            let rules = rules.get(module.package.as_slice());
            Uses { module, rules, scopes: Vec::new(), globals: HashSet::default(), errors: &mut errors }.check();
        }
        if errors.is_empty() { Ok(()) } else { Err(files.refusal(errors)) }
    })
}

fn is_root(name: &str) -> bool {
    matches!(name, "input" | "data")
}

/// Counts the uses of each name in one file.
struct Uses<'a> {
    module: &'a Module,
    rules: Option<&'a HashSet<&'a str>>,
    scopes: Vec<HashMap<&'a str, Variable>>,
    /// The names that were used and are no variables.
    globals: HashSet<&'a str>,
    errors: &'a mut Vec<CompileError>,
}

struct Variable {
    span: Span,
    is_assigned: bool,
    is_used: bool,
}

impl<'a> Uses<'a> {
    fn refuse(&mut self, span: Span, message: String) {
        self.errors.push(span.error(ErrorCode::Compile, message));
    }

    fn check(mut self) {
        let module = self.module;
        module.rules.iter().for_each(|rule| self.rule(rule));
        let mut imported = HashMap::default();
        for import in &module.imports {
            if let Some(earlier) = imported.insert(&import.alias, &import.path) {
                self.refuse(import.span, format!("import must not shadow import {}", earlier.join(".")));
            } else if !self.globals.contains(import.alias.as_str()) {
                let has_alias = import.path.last() != Some(&import.alias);
                let alias = if has_alias { format!(" as {}", import.alias) } else { String::new() };
                self.refuse(import.span, format!("import {}{alias} unused", import.path.join(".")));
            }
        }
    }

    fn rule(&mut self, rule: &'a Rule) {
        if is_root(&rule.name) {
            self.refuse(rule.span, format!("rules must not shadow {} (use a different rule name)", rule.name));
        }
        self.scopes.push(HashMap::default());
        rule.params.iter().for_each(|param| self.pattern(param, false));
        for branch in &rule.branches {
            self.body(&branch.body, rule.path.iter().chain([&branch.value]));
        }
        for (name, _) in self.scopes.pop().into_iter().flatten().filter(|(_, argument)| !argument.is_used) {
            self.refuse(rule.span, format!("unused argument {name}. (hint: use _ (wildcard variable) instead)"));
        }
    }

    fn body(&mut self, body: &'a [Expr], results: impl IntoIterator<Item = &'a Term>) {
        self.scopes.push(HashMap::default());
        body.iter().for_each(|expr| self.expr(expr));
        results.into_iter().for_each(|result| self.term(result));
        for (name, variable) in self.scopes.pop().into_iter().flatten() {
            if variable.is_assigned && !variable.is_used {
                self.refuse(variable.span, format!("assigned var {name} unused"));
            }
        }
    }

    fn pattern(&mut self, pattern: &'a Term, is_assigned: bool) {
        match &pattern.kind {
            TermKind::Var(name) if name == "_" => {}
            TermKind::Var(name) => {
                // A name that comes twice in one pattern asks for equal values.
                let is_used = self.scopes.last().is_some_and(|scope| scope.contains_key(name.as_str()));
                let variable = Variable { span: pattern.span, is_assigned, is_used };
                self.scopes.last_mut().map(|scope| scope.insert(name, variable));
            }
            TermKind::Array(items) => items.iter().for_each(|item| self.pattern(item, is_assigned)),
            TermKind::Object(members) => {
                for (key, value) in members {
                    self.term(key);
                    self.pattern(value, is_assigned);
                }
            }
            _ => self.term(pattern),
        }
    }

    fn expr(&mut self, expr: &'a Expr) {
        self.modifiers(&expr.with);
        match &expr.kind {
            ExprKind::Term(term) => self.term(term),
            ExprKind::Unify(left, right) => [left, right].into_iter().for_each(|side| self.term(side)),
            ExprKind::Assign(target, value) => {
                if let TermKind::Var(name) = &target.kind
                    && is_root(name)
                {
                    self.refuse(expr.span, format!("variables must not shadow {name} (use a different variable name)"));
                }
                self.term(value);
                self.pattern(target, true);
            }
            ExprKind::Some(vars) => vars.iter().for_each(|var| self.pattern(var, false)),
            ExprKind::SomeIn(membership) => {
                self.term(&membership.domain);
                self.loop_variables(membership);
            }
            ExprKind::Every(membership, body) => {
                self.term(&membership.domain);
                self.scopes.push(HashMap::default());
                self.loop_variables(membership);
                self.body(body, []);
                self.scopes.pop();
            }
            ExprKind::Not(condition) => self.condition(condition),
            ExprKind::And(all) | ExprKind::Or(all) => all.iter().for_each(|condition| self.condition(condition)),
        }
    }

    fn loop_variables(&mut self, Membership { key, value, .. }: &'a Membership) {
        key.iter().chain([value]).for_each(|pattern| self.pattern(pattern, false));
    }

    fn condition(&mut self, condition: &'a Condition) {
        self.body(condition.exprs(), []);
    }

    fn modifiers(&mut self, modifiers: &'a [With]) {
        modifiers.iter().flat_map(|with| [&with.target, &with.value]).for_each(|term| self.term(term));
    }

    fn term(&mut self, term: &'a Term) {
        match &term.kind {
            TermKind::Scalar(_) => {}
            TermKind::Var(name) => self.name(name),
            TermKind::Ref(head, path) => [&**head].into_iter().chain(path).for_each(|term| self.term(term)),
            TermKind::Call(name, args) => {
                self.callee(name, term.span);
                args.iter().for_each(|arg| self.term(arg));
            }
            TermKind::Array(items) | TermKind::Set(items) => items.iter().for_each(|item| self.term(item)),
            TermKind::Object(members) => {
                members.iter().flat_map(|(key, value)| [key, value]).for_each(|term| self.term(term));
            }
            TermKind::Comprehension(inner) => self.body(&inner.body, inner.key.iter().chain([&inner.value])),
            TermKind::Template(parts) => {
                for part in parts {
                    if let Part::Value(value, modifiers) = part {
                        self.term(value);
                        self.modifiers(modifiers);
                    }
                }
            }
        }
    }

    fn name(&mut self, name: &'a str) {
        match self.scopes.iter_mut().rev().find_map(|scope| scope.get_mut(name)) {
            Some(variable) => variable.is_used = true,
            None => _ = self.globals.insert(name),
        }
    }

    fn callee(&mut self, name: &'a [String], span: Span) {
        let Some(first) = name.first() else { return };
        self.globals.insert(first);
        let name = name.join(".");
        let is_own = self.rules.is_some_and(|rules| rules.contains(first.as_str()))
            || self.module.imports.iter().any(|import| import.alias == *first);
        if !is_own && signatures::find(&name).is_some_and(|builtin| signatures::get(builtin).deprecated) {
            self.errors
                .push(span.error(ErrorCode::Type, format!("deprecated built-in function calls in expression: {name}")));
        }
    }
}

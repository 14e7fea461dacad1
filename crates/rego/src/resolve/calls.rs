//! Calls, and the `with` modifiers that can replace what they call.

use super::Resolver;
use super::flat::{Replacement, Root, StatementKind, Term, With};
use crate::builtins::signatures;
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::Span;
use crate::ir::core::{Callee, Target};
use crate::ir::tree;
use crate::syntax::ast::{self, TermKind};
use crate::value::Value;

/// Builtins that are syntax rather than functions.
const SPECIAL: [&str; 3] = ["assign", "eq", "print"];

/// These are replaced by their values at load.
fn is_metadata(builtin: &str) -> bool {
    builtin.starts_with("rego.metadata.")
}

impl Resolver<'_> {
    /// The function that `name` stands for here, and its arity.
    fn callee(&self, name: &[String]) -> Option<(Callee, usize)> {
        let (first, rest) = name.split_first().filter(|(first, _)| self.declared(first).is_none())?;
        match self.global(first) {
            Some((Root::Data, mut path)) => {
                path.extend(rest.iter().map(|key| Value::from(key.as_str())));
                self.tree.function(&path).map(|(rule, arity)| (Callee::Function(rule), arity))
            }
            Some(_) => None,
            None => signatures::find(&name.join(".")).map(|id| (Callee::Builtin(id), signatures::get(id).params.len())),
        }
    }

    /// A complete rule, which can be called as a function that takes nothing.
    fn called_rule(&self, name: &[String]) -> Option<(Callee, usize)> {
        let (first, rest) = name.split_first()?;
        let (Root::Data, mut path) = self.global(first)? else { return None };
        path.extend(rest.iter().map(|key| Value::from(key.as_str())));
        let rule = self.tree.nodes[self.tree.find(&path)?].rule?;
        (self.tree.rules[rule].kind == tree::RuleKind::Complete).then_some((Callee::Function(rule), 0))
    }

    fn usable_callee(&mut self, name: &[String], span: Span) -> Option<(Callee, usize)> {
        let found = self.callee(name).or_else(|| self.called_rule(name));
        let shown = name.join(".");
        let (code, message) = match found {
            Some((Callee::Builtin(_), _)) if is_metadata(&shown) => {
                (ErrorCode::Compile, format!("{shown} can only be called in a rule"))
            }
            Some((Callee::Builtin(id), _)) if self.host.builtin(id).is_none() => {
                (ErrorCode::Unsupported, format!("builtin {shown} is not supported"))
            }
            Some((Callee::Builtin(id), _)) if signatures::get(id).deprecated && self.globals.v1_only => {
                (ErrorCode::Type, format!("deprecated built-in function calls in expression: {shown}"))
            }
            Some(_) => return found,
            None if name.first().is_some_and(|first| self.declared(first).is_some()) => {
                (ErrorCode::Compile, format!("called function {shown} shadowed by a variable"))
            }
            None => (ErrorCode::Type, format!("undefined function {shown}")),
        };
        self.refuse(span, code, message);
        None
    }

    /// Whether `name` is this builtin here, and not a function of the user's with the same name.
    fn is_builtin(&self, name: &[String], builtin: &str) -> bool {
        name == [builtin] && matches!(self.callee(name), Some((Callee::Builtin(_), _)))
    }

    /// A call that is a statement and gives no value: one with an output argument, say.
    pub fn has_no_value(&self, term: &ast::Term) -> bool {
        let TermKind::Call(name, args) = &term.kind else { return false };
        SPECIAL.iter().any(|special| self.is_builtin(name, special))
            || self.callee(name).is_some_and(|(_, arity)| args.len() > arity)
    }

    fn wrong_arity(&mut self, name: &[String], arity: usize, given: usize, span: Span) -> Term {
        let message = format!("{}: arity mismatch: it takes {arity} argument(s), and has {given}", name.join("."));
        self.refuse(span, ErrorCode::Type, message)
    }

    /// The value of `rego.metadata.rule()` or `rego.metadata.chain()`, if `name` is one of them.
    fn metadata_call(&self, name: &[String]) -> Option<Value> {
        let (Callee::Builtin(id), _) = self.callee(name)? else { return None };
        let head = self.head.as_ref()?;
        match signatures::get(id).name {
            "rego.metadata.rule" => Some(self.metadata.rule(head)),
            "rego.metadata.chain" => Some(self.metadata.chain(head)),
            _ => None,
        }
    }

    /// As in OPA, a body that has called `time.now_ns` cannot go on to declare `time`.
    fn note_call(&mut self, name: &[String]) {
        let first = name.first().filter(|first| self.global(first).is_none() && self.declared(first).is_none());
        self.scope.seen.extend(first.cloned());
    }

    pub fn call_value(&mut self, name: &[String], args: &[ast::Term], span: Span) -> Term {
        self.note_call(name);
        if let Some(annotations) = self.metadata_call(name) {
            if !args.is_empty() {
                return self.wrong_arity(name, 0, args.len(), span);
            }
            return Term::Var(self.held(Term::Const(annotations), span));
        }
        if SPECIAL.iter().any(|special| self.is_builtin(name, special)) {
            return self.refuse(span, ErrorCode::Type, format!("{} used as value", name.join(".")));
        }
        let args = self.terms(args);
        let Some((callee, arity)) = self.usable_callee(name, span) else { return Term::Const(Value::Null) };
        if args.len() != arity {
            return self.wrong_arity(name, arity, args.len(), span);
        }
        let output = self.temporary(span);
        self.push(span, StatementKind::Call(callee, args, Some(Term::Var(output))));
        Term::Var(output)
    }

    pub fn call_statement(&mut self, name: &[String], written: &[ast::Term], span: Span) -> StatementKind {
        self.note_call(name);
        match written {
            _ if self.is_builtin(name, "print") => {
                return StatementKind::Print(written.iter().map(|arg| self.optional(arg, &[])).collect());
            }
            [left, right] if self.is_builtin(name, "equal") => {
                return StatementKind::Equal(self.term(left), self.term(right));
            }
            [left, right] if self.is_builtin(name, "eq") => {
                return StatementKind::Unify(self.term(left), self.term(right));
            }
            [target, value] if self.is_builtin(name, "assign") => return self.assignment(target, value),
            _ => {}
        }
        if let Some(annotations) = self.metadata_call(name) {
            return match written {
                [] => StatementKind::Test(Term::Const(annotations)),
                [output] => StatementKind::Unify(self.term(output), Term::Const(annotations)),
                _ => StatementKind::Test(self.wrong_arity(name, 0, written.len(), span)),
            };
        }
        let mut args = self.terms(written);
        match self.usable_callee(name, span) {
            Some((callee, arity)) if args.len() == arity => StatementKind::Call(callee, args, None),
            Some((callee, arity)) if args.len() == arity + 1 => {
                let output = args.pop();
                StatementKind::Call(callee, args, output)
            }
            Some((_, arity)) => StatementKind::Test(self.wrong_arity(name, arity, args.len(), span)),
            None => StatementKind::Test(Term::Const(Value::Null)),
        }
    }

    pub fn modifiers(&mut self, with: &[ast::With]) -> Vec<With> {
        with.iter().filter_map(|with| self.modifier(with)).collect()
    }

    fn modifier(&mut self, ast::With { target, value }: &ast::With) -> Option<With> {
        let function = |term: &ast::Term| term.names().and_then(|name| self.callee(&name));
        let (target, arity) = match function(target) {
            Some((callee, arity)) => (self.call_target(callee, target.span)?, Some(arity)),
            None => (self.document_target(target)?, None),
        };
        let replacement = match (arity, value.names().filter(|name| self.callee(name).is_some())) {
            (Some(arity), Some(name)) => match self.usable_callee(&name, value.span)? {
                (callee, takes) if takes == arity => Replacement::Call(callee),
                (_, takes) => {
                    self.wrong_arity(&name, takes, arity, value.span);
                    return None;
                }
            },
            _ => {
                let term = self.term(value);
                Replacement::Value(self.held(term, value.span))
            }
        };
        Some(With { target, replacement })
    }

    fn call_target(&mut self, callee: Callee, span: Span) -> Option<Target> {
        if let Callee::Builtin(id) = callee
            && let name = signatures::get(id).name
            && (SPECIAL.contains(&name) || name == "walk" || name.starts_with("internal.") || is_metadata(name))
        {
            self.refuse(span, ErrorCode::Compile, format!("with keyword cannot replace built-in function {name}"));
            return None;
        }
        Some(Target::Call(callee))
    }

    fn document_target(&mut self, target: &ast::Term) -> Option<Target> {
        let names = target.names().unwrap_or_default();
        let found = names.split_first().and_then(|(first, rest)| {
            let (root, mut path) = self.global(first)?;
            path.extend(rest.iter().map(|key| Value::from(key.as_str())));
            Some((root, path))
        });
        let (code, message) = match found {
            Some((Root::Input, path)) => return Some(Target::Input(path)),
            Some((_, path)) => match self.tree.first_rule(&path) {
                Some((rule, [_, ..])) if !matches!(self.tree.rules[rule].kind, tree::RuleKind::Function(_)) => {
                    (ErrorCode::Compile, "with keyword cannot partially replace virtual document(s)")
                }
                _ => return Some(Target::Data(path)),
            },
            None => (ErrorCode::Type, "with keyword target must be a function, or a path of strings in input or data"),
        };
        self.refuse(target.span, code, message.into());
        None
    }
}

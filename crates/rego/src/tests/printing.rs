//! A syntax tree that is printed parses to the same tree.

use regex::Regex;

use super::{generate, setting};
use crate::RegoVersion;
use crate::syntax::ast::{Collection, Condition, Expr, ExprKind, Membership, Module, Part, Rule, Term, TermKind, With};
use crate::syntax::parse_module;
use crate::value::to_rego;

fn joined<T>(items: &[T], print: impl Fn(&T) -> String, separator: &str) -> String {
    items.iter().map(print).collect::<Vec<_>>().join(separator)
}

fn keys(path: &[Term]) -> String {
    joined(path, |key| format!("[{}]", term(key)), "")
}

/// Operators are printed as calls, so no precedence is needed to read them back.
fn term(printed: &Term) -> String {
    match &printed.kind {
        TermKind::Scalar(value) => to_rego(value),
        TermKind::Var(name) => name.clone(),
        TermKind::Ref(head, path) => format!("{}{}", term(head), keys(path)),
        TermKind::Call(name, args) => format!("{}({})", name.join("."), joined(args, term, ", ")),
        TermKind::Array(items) => format!("[{}]", joined(items, term, ", ")),
        TermKind::Set(items) if items.is_empty() => "set()".into(),
        TermKind::Set(items) => format!("{{{}}}", joined(items, term, ", ")),
        TermKind::Object(members) => {
            format!("{{{}}}", joined(members, |(key, value)| format!("{}: {}", term(key), term(value)), ", "))
        }
        TermKind::Comprehension(inner) => {
            let key = inner.key.as_ref().map(|key| format!("{}: ", term(key))).unwrap_or_default();
            let text = format!("{key}{} | {}", term(&inner.value), body(&inner.body));
            if inner.collection == Collection::Array { format!("[{text}]") } else { format!("{{{text}}}") }
        }
        TermKind::Template(parts) => {
            let part = |part: &Part| match part {
                Part::Text(text) => text.replace('{', "\\{"),
                Part::Value(value, with) => format!("{{{}{}}}", term(value), modifiers(with)),
            };
            format!("$`{}`", joined(parts, part, ""))
        }
    }
}

fn modifiers(with: &[With]) -> String {
    joined(with, |with| format!(" with {} as {}", term(&with.target), term(&with.value)), "")
}

fn condition(condition: &Condition) -> String {
    match condition {
        Condition::Braced(inner) => format!("{{ {} }}", body(inner)),
        Condition::Bare(expr) if matches!(expr.kind, ExprKind::Unify(..)) && !expr.negated && expr.with.is_empty() => {
            body(condition.exprs())
        }
        Condition::Bare(_) => format!("({})", body(condition.exprs())),
    }
}

fn body(exprs: &[Expr]) -> String {
    let membership = |Membership { key, value, domain }: &Membership| {
        format!(
            "{}{} in {}",
            key.as_ref().map(|key| format!("{}, ", term(key))).unwrap_or_default(),
            term(value),
            term(domain)
        )
    };
    let expr = |expr: &Expr| {
        let text = match &expr.kind {
            ExprKind::Term(value) => term(value),
            ExprKind::Unify(left, right) => format!("{} = {}", term(left), term(right)),
            ExprKind::Assign(left, right) => format!("{} := {}", term(left), term(right)),
            ExprKind::Some(vars) => format!("some {}", joined(vars, term, ", ")),
            ExprKind::SomeIn(items) => format!("some {}", membership(items)),
            ExprKind::Every(items, inner) => format!("every {} {{ {} }}", membership(items), body(inner)),
            ExprKind::Not(inner) => format!("not {}", condition(inner)),
            ExprKind::And(all) => all.iter().map(condition).collect::<Vec<_>>().join(" and "),
            ExprKind::Or(all) => all.iter().map(condition).collect::<Vec<_>>().join(" or "),
        };
        format!("{}{text}{}", if expr.negated { "not " } else { "" }, modifiers(&expr.with))
    };
    joined(exprs, expr, "; ")
}

fn rule(rule: &Rule) -> String {
    let params = if rule.params.is_empty() { String::new() } else { format!("({})", joined(&rule.params, term, ", ")) };
    let branches = joined(
        &rule.branches,
        |branch| {
            let condition =
                if branch.body.is_empty() { String::new() } else { format!(" if {{ {} }}", body(&branch.body)) };
            format!("{} {}{condition}", if rule.contains { "contains" } else { ":=" }, term(&branch.value))
        },
        " else ",
    );
    format!("{}{}{}{params} {branches}\n", if rule.default { "default " } else { "" }, rule.name, keys(&rule.path))
}

#[test]
fn printing_and_parsing_round_trip() {
    // A constant in a template becomes text, which is printed joined to the text around it.
    let spans = Regex::new(r#"Span \{[^}]*\}|"\), Text\(""#).unwrap();
    let shape = |module: &Module| spans.replace_all(&format!("{:?}", module.rules), "").into_owned();
    for seed in 0..setting("REGO_POLICIES", 300) {
        let policy = generate::policy(seed);
        let parsed = parse_module(0, &policy.text(), RegoVersion::default())
            .unwrap_or_else(|error| panic!("{}\n{error:?}", policy.text()));
        let printed = format!("package t\n{}\n{}", policy.header, joined(&parsed.rules, rule, ""));
        let again =
            parse_module(0, &printed, RegoVersion::default()).unwrap_or_else(|error| panic!("{printed}\n{error:?}"));
        assert_eq!(shape(&parsed), shape(&again), "{printed}");
    }
}

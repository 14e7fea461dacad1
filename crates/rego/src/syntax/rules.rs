//! A file: its package, imports and rules.

use super::ast::{Body, Branch, Expr, ExprKind, Import, Module, Rule, Term, TermKind};
use super::scan::{FUTURE_KEYWORDS, KEYWORDS, Keywords, Parsed, Parser, V2_KEYWORDS};
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::Span;
use crate::value::Value;

const NEEDS_IF: &str = "`if` keyword is required before rule body";
const NEEDS_CONTAINS: &str = "`contains` keyword is required for partial set rules";

fn truth(span: Span) -> Term {
    Term { span, kind: TermKind::Scalar(Value::Bool(true)) }
}

impl Parser<'_> {
    pub fn package(&mut self) -> Parsed<(Vec<String>, Span)> {
        if !self.eat_keyword("package") {
            return Err(self.unexpected("`package`"));
        }
        self.dotted_name()
    }

    pub fn module(&mut self) -> Parsed<Module> {
        let (package, package_span) = self.package()?;
        let mut imports = Vec::new();
        let mut import_spans = Vec::new();
        let mut rules = Vec::new();
        while !self.rest().is_empty() {
            let start = self.position.at;
            if self.eat_keyword("import") {
                imports.extend(self.import()?);
                import_spans.push(self.since(start));
            } else {
                self.rule(&mut rules)?;
            }
        }
        if let Some(((span, needs), v1)) = self.v0_only.zip(self.position.v1_only) {
            let message = match self.source(v1) {
                "" => format!("{needs}, since this file is read as Rego v2"),
                used => format!("{needs}, since this file uses `{used}`"),
            };
            return Err(span.error(ErrorCode::Parse, message));
        }
        let is_keyword =
            |name: &str| KEYWORDS.contains(&name) || self.position.v1_only.is_some() && FUTURE_KEYWORDS.contains(&name);
        if let Some(import) = imports.iter().find(|import| is_keyword(&import.alias)) {
            return Err(import.span.error(ErrorCode::Parse, "an import cannot end with a keyword: give it an alias"));
        }
        Ok(Module {
            package,
            package_span,
            imports,
            rules,
            v1_only: self.position.v1_only.is_some(),
            has_implied_not: self.imported.contains(&"not") && !self.has_chosen_not,
            import_spans,
            metadata: std::mem::take(&mut self.metadata),
        })
    }

    fn dotted_name(&mut self) -> Parsed<(Vec<String>, Span)> {
        let term = self.operand()?;
        let names = term.names().ok_or_else(|| term.span.error(ErrorCode::Parse, "expected a path such as `a.b`"))?;
        Ok((names, term.span))
    }

    /// `None` for an import that only changes the syntax.
    fn import(&mut self) -> Parsed<Option<Import>> {
        let (path, span) = self.dotted_name()?;
        let alias = if self.eat_keyword("as") { Some(self.name("a name after `as`")?) } else { None };
        let keyword = |name: &str| FUTURE_KEYWORDS.into_iter().chain(V2_KEYWORDS).find(|keyword| *keyword == name);
        let refuse = |message: &str| Err(span.error(ErrorCode::Parse, message));
        match path.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
            ["input" | "data", ..] if matches!(alias.as_deref(), Some("input" | "data")) => {
                return refuse("an import cannot have `input` or `data` as its alias");
            }
            ["input" | "data", ..] => {
                let alias = alias.or_else(|| path.last().cloned()).unwrap_or_default();
                return Ok(Some(Import { span, path, alias }));
            }
            ["future" | "rego", ..] if alias.is_some() => return refuse("this import cannot have an alias"),
            ["rego", "v1"] => {
                self.position.v1_only = Some(span);
                self.imported.extend(FUTURE_KEYWORDS);
            }
            ["rego", "v2"] => self.read_as_v2(span),
            ["future", "keywords"] => self.imported.extend(FUTURE_KEYWORDS.into_iter().chain(V2_KEYWORDS)),
            ["future", "keywords", "not"] => {
                self.imported.push("not");
                self.has_chosen_not = true;
            }
            ["future", "keywords", "every"] => self.imported.extend(["every", "in"]),
            ["future", "keywords", name] => match keyword(name) {
                Some(keyword) => self.imported.push(keyword),
                None => return refuse("unexpected keyword: expected one of and, contains, every, if, in, not, or"),
            },
            _ => {
                return refuse(
                    "unexpected import: expected `data…`, `input…`, `future.keywords…`, `rego.v1` or `rego.v2`",
                );
            }
        }
        Ok(None)
    }

    fn rule(&mut self, rules: &mut Vec<Rule>) -> Parsed<()> {
        let start = self.position.at;
        let default = self.eat_keyword("default");
        let (name, mut path, params) = self.head()?;
        let without_value = self.since(start);
        let mut contains = params.is_none() && !default && self.eat_keyword("contains");
        let mut value = if contains { Some(self.term()?) } else { self.assigned_value()? };
        let span = self.since(start);
        let keyed = params.is_none() && path.len() == 1;

        let has_if = self.keyword() == Some("if");
        let body = if default { None } else { self.rule_body()? };
        // In v0, `p[x] { … }` adds `x` to a set.
        if value.is_none() && keyed && !has_if && !default {
            self.v0_only.get_or_insert((span, NEEDS_CONTAINS));
            contains = true;
            value = path.pop();
        }
        let bare = value.is_none() && body.is_none() && path.is_empty() && params.as_ref().is_none_or(Vec::is_empty);
        if bare && !default {
            return Err(self.unexpected(&format!("a value or a body for rule `{name}`")));
        }
        let has_body = body.is_some();
        let first = Branch { span, value: value.unwrap_or_else(|| truth(span)), body: body.unwrap_or_default() };
        let params = params.unwrap_or_default();
        let mut rule = Rule { span, default, name, path, params, contains, branches: vec![first.clone()] };
        if default {
            check_default(&rule, &first.value)?;
        }
        while has_body && self.keyword() == Some("else") {
            self.repeat_head(without_value)?;
            let branch = self.else_branch(&rule)?;
            rule.branches.push(branch);
        }
        // In `p { a } { b }`, each further body is a rule of its own with the same head.
        while has_body && rule.branches.len() == 1 && self.sees("{") {
            self.repeat_head(span)?;
            let span = self.next_span();
            self.advance(1);
            let branches = vec![Branch { span, value: first.value.clone(), body: self.body("}")? }];
            let earlier = std::mem::take(&mut rule.branches);
            rules.push(Rule { branches: earlier, ..rule.clone() });
            rule.span = span;
            rule.branches = branches;
        }
        rules.push(rule);
        Ok(())
    }

    fn head(&mut self) -> Parsed<(String, Vec<Term>, Option<Vec<Term>>)> {
        let span = self.next_span();
        // Read as v0, `allow := true if {…}` would be an unconditional allow and a rule named `if`.
        if self.keywords == Keywords::Imported && self.word() == "if" {
            return Err(self.unexpected("a rule"));
        }
        let mut head = Term { span, kind: TermKind::Var(self.name("a rule")?) };
        if self.rest().starts_with(['(', '[']) {
            head = self.suffix(head)?;
        }
        let head = self.suffixes(head)?;
        match head.kind {
            TermKind::Var(name) => return Ok((name, Vec::new(), None)),
            TermKind::Ref(first, path) => {
                if let TermKind::Var(name) = first.kind {
                    return Ok((name, path, None));
                }
            }
            TermKind::Call(names, params) => {
                if let Some((name, path)) = names.split_first() {
                    let key = |key: &String| Term { span, kind: TermKind::Scalar(key.as_str().into()) };
                    return Ok((name.clone(), path.iter().map(key).collect(), Some(params)));
                }
            }
            _ => {}
        }
        Err(head.span.error(ErrorCode::Parse, "expected a rule's name"))
    }

    fn assigned_value(&mut self) -> Parsed<Option<Term>> {
        if self.eat(":=") || self.eat("=") { self.term().map(Some) } else { Ok(None) }
    }

    fn rule_body(&mut self) -> Parsed<Option<Body>> {
        if self.eat_keyword("if") {
            if !self.sees("{") {
                return Ok(Some(vec![self.expr()?]));
            }
            // `if { x }` has a body, and `if {1} == s` has an expression that starts with a set. So an expression is
            // tried first, and is taken unless it is only a set.
            let before = self.position;
            match self.expr() {
                Ok(Expr { kind: ExprKind::Term(Term { kind: TermKind::Set(_), .. }), negated: false, .. }) | Err(_) => {
                    self.position = before
                }
                Ok(expr) => return Ok(Some(vec![expr])),
            }
        } else if self.sees("{") {
            self.v0_only.get_or_insert((self.next_span(), NEEDS_IF));
        } else {
            return Ok(None);
        }
        self.advance(1);
        self.body("}").map(Some)
    }

    fn else_branch(&mut self, rule: &Rule) -> Parsed<Branch> {
        let span = self.next_span();
        if rule.contains || rule.path.iter().any(|key| key.constant().is_none()) {
            return Err(span.error(ErrorCode::Parse, "`else` cannot follow a rule that builds a set or an object"));
        }
        self.eat_keyword("else");
        match (self.assigned_value()?, self.rule_body()?) {
            (None, None) => Err(self.unexpected("a value or a body after `else`")),
            (value, body) => {
                Ok(Branch { span, value: value.unwrap_or_else(|| truth(span)), body: body.unwrap_or_default() })
            }
        }
    }
}

fn check_default(rule: &Rule, value: &Term) -> Parsed<()> {
    fn is_literal(term: &Term) -> bool {
        match &term.kind {
            TermKind::Scalar(_) | TermKind::Comprehension(_) | TermKind::Template(_) => true,
            TermKind::Array(items) | TermKind::Set(items) => items.iter().all(is_literal),
            TermKind::Object(members) => members.iter().all(|(key, value)| is_literal(key) && is_literal(value)),
            TermKind::Var(_) | TermKind::Ref(..) | TermKind::Call(..) => false,
        }
    }
    let refuse = |span: Span, why: &str| Err(span.error(ErrorCode::Parse, format!("illegal default rule: {why}")));
    if !is_literal(value) {
        return refuse(value.span, "its value cannot hold a variable, a reference or a call");
    }
    if let Some(key) = rule.path.iter().find(|key| key.constant().is_none()) {
        return refuse(key.span, "its name cannot hold a variable");
    }
    let mut names = Vec::new();
    for param in &rule.params {
        match &param.kind {
            TermKind::Var(name) if name == "_" || !names.contains(&name) => names.push(name),
            _ => return refuse(param.span, "its arguments must be distinct variables"),
        }
    }
    Ok(())
}

//! Bodies and the expressions in them.

use super::ast::{Body, Expr, ExprKind, Membership, Negation, Term, TermKind, With};
use super::scan::{Parsed, Parser};
use super::terms::{MEMBER, MEMBER_WITH_KEY};
use crate::diagnostics::error::ErrorCode;

impl Parser<'_> {
    pub fn query(&mut self) -> Parsed<Body> {
        let mut body = vec![self.expr()?];
        while !self.rest().is_empty() {
            self.separator("the end of the query")?;
            body.push(self.expr()?);
        }
        Ok(body)
    }

    /// Expressions up to and over `close`.
    pub fn body(&mut self, close: &str) -> Parsed<Body> {
        if self.sees(close) {
            return Err(self.next_span().error(ErrorCode::Parse, "found empty body"));
        }
        self.nested(|parser| {
            let mut body = vec![parser.expr()?];
            while !parser.eat(close) {
                parser.separator(close)?;
                body.push(parser.expr()?);
            }
            Ok(body)
        })
    }

    fn separator(&mut self, close: &str) -> Parsed<()> {
        if self.eat(";") || self.on_new_line() && !self.rest().is_empty() {
            return Ok(());
        }
        Err(self.unexpected(&format!("a new line, `;` or `{close}`")))
    }

    pub fn expr(&mut self) -> Parsed<Expr> {
        let start = self.position.at;
        let negation = match self.eat_keyword("not") {
            false => Negation::None,
            true if self.imported.contains(&"not") => Negation::Whole,
            true => Negation::Outer,
        };
        let (negation, kind) = match negation {
            Negation::None if self.eat_keyword("some") => (negation, self.some()?),
            Negation::None if self.eat_keyword("every") => (negation, self.every()?),
            Negation::Whole if self.eat("{") => (Negation::None, ExprKind::NotBody(self.body("}")?)),
            _ => (negation, self.plain()?),
        };
        let with = if matches!(kind, ExprKind::Some(_)) { Vec::new() } else { self.with_modifiers()? };
        Ok(Expr { span: self.since(start), kind, negation, with })
    }

    fn plain(&mut self) -> Parsed<ExprKind> {
        let left = self.term()?;
        Ok(if self.eat(":=") {
            ExprKind::Assign(left, self.term()?)
        } else if self.eat("=") {
            ExprKind::Unify(left, self.term()?)
        } else {
            ExprKind::Term(left)
        })
    }

    fn some(&mut self) -> Parsed<ExprKind> {
        let first = self.term()?;
        if !matches!(first.kind, TermKind::Var(_)) {
            return membership(first).map(ExprKind::SomeIn);
        }
        let mut vars = vec![first];
        while self.eat(",") {
            let span = self.next_span();
            vars.push(Term { span, kind: TermKind::Var(self.name("a variable")?) });
        }
        Ok(ExprKind::Some(vars))
    }

    fn every(&mut self) -> Parsed<ExprKind> {
        let membership = membership(self.term()?)?;
        let unnamed = |term: &&Term| !matches!(term.kind, TermKind::Var(_));
        if let Some(term) = membership.key.iter().chain([&membership.value]).find(unnamed) {
            return Err(term.span.error(ErrorCode::Parse, "expected a variable after `every`"));
        }
        self.expect("{")?;
        Ok(ExprKind::Every(membership, self.body("}")?))
    }

    pub fn with_modifiers(&mut self) -> Parsed<Vec<With>> {
        let mut modifiers = Vec::new();
        while self.eat_keyword("with") {
            let target = self.operand()?;
            if !self.eat_keyword("as") {
                return Err(self.unexpected("`as`"));
            }
            modifiers.push(With { target, value: self.term()? });
        }
        Ok(modifiers)
    }
}

fn membership(term: Term) -> Parsed<Membership> {
    if let TermKind::Call(name, mut args) = term.kind
        && (name == MEMBER && args.len() == 2 || name == MEMBER_WITH_KEY && args.len() == 3)
        && let (Some(domain), Some(value)) = (args.pop(), args.pop())
    {
        return Ok(Membership { key: args.pop(), value, domain });
    }
    Err(term.span.error(ErrorCode::Parse, "expected `x in xs` or `k, v in xs`"))
}

//! Bodies and the expressions in them.

use super::ast::{Body, Expr, ExprKind, Membership, Term, TermKind, With};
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
        let expr = if self.eat_keyword("some") {
            let kind = self.some()?;
            if matches!(kind, ExprKind::Some(_)) {
                return Ok(Expr::new(self.since(start), kind));
            }
            Expr::new(self.since(start), kind)
        } else if self.eat_keyword("every") {
            let kind = self.every()?;
            Expr::new(self.since(start), kind)
        } else {
            self.logical()?
        };
        self.modified(start, expr)
    }

    /// The expression that began at `start`, with the `with` modifiers that follow it.
    pub fn modified(&mut self, start: usize, mut expr: Expr) -> Parsed<Expr> {
        let with = self.with_modifiers()?;
        // As in OPA, those after a group take the place of those at its end.
        if !with.is_empty() {
            expr.with = with;
            expr.span = self.since(start);
        }
        Ok(expr)
    }

    /// A term, an assignment or a unification.
    pub fn plain(&mut self) -> Parsed<Expr> {
        let start = self.position.at;
        let left = self.term()?;
        let kind = if self.eat(":=") {
            ExprKind::Assign(left, self.term()?)
        } else if self.eat("=") {
            ExprKind::Unify(left, self.term()?)
        } else {
            ExprKind::Term(left)
        };
        Ok(Expr::new(self.since(start), kind))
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

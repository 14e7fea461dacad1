//! `and`, `or`, the `not` that covers a whole expression, and the parentheses that group them.

use super::ast::{Body, Condition, Expr, ExprKind, Term, TermKind};
use super::scan::{Parsed, Parser};
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::Span;

impl Parser<'_> {
    /// An expression that is neither `some` nor `every`, without its `with` modifiers.
    pub fn logical(&mut self) -> Parsed<Expr> {
        let start = self.position.at;
        let first = self.leading_condition()?;
        self.disjunction(start, first)
    }

    fn has_connectives(&self) -> bool {
        self.imported.contains(&"and") || self.imported.contains(&"or")
    }

    fn sees_connective(&self) -> bool {
        let word = self.word();
        matches!(word, "and" | "or") && self.imported.contains(&word)
    }

    /// After an operand it is the keyword whatever follows, even `(` or `[`.
    fn eat_connective(&mut self, connective: &str) -> bool {
        let is_seen = self.sees_connective() && self.word() == connective;
        if is_seen {
            self.advance(connective.len());
        }
        is_seen
    }

    fn disjunction(&mut self, start: usize, first: Condition) -> Parsed<Expr> {
        let mut conditions = vec![self.conjunction(start, first)?];
        while self.eat_connective("or") {
            let start = self.position.at;
            let next = self.condition()?;
            conditions.push(self.conjunction(start, next)?);
        }
        match self.joined(start, conditions, ExprKind::Or)? {
            Condition::Bare(expr) => Ok(*expr),
            Condition::Braced(_) => Err(self.unexpected("`and` or `or`")),
        }
    }

    fn conjunction(&mut self, start: usize, first: Condition) -> Parsed<Condition> {
        let mut conditions = vec![first];
        while self.eat_connective("and") {
            conditions.push(self.condition()?);
        }
        self.joined(start, conditions, ExprKind::And)
    }

    /// A lone condition stays as it is.
    fn joined(
        &self,
        start: usize,
        conditions: Vec<Condition>,
        join: fn(Vec<Condition>) -> ExprKind,
    ) -> Parsed<Condition> {
        let conditions = match <[Condition; 1]>::try_from(conditions) {
            Ok([only]) => return Ok(only),
            Err(several) => several,
        };
        let span = self.since(start);
        if conditions.iter().any(|condition| condition.exprs().iter().all(is_print)) {
            let message = "an operand of `and` or `or` cannot consist only of calls to `print`, which always hold";
            return Err(span.error(ErrorCode::Parse, message));
        }
        Ok(Expr::new(span, join(conditions)).into())
    }

    /// At the start of an expression, braces hold a body only if `and` or `or` follows them.
    fn leading_condition(&mut self) -> Parsed<Condition> {
        let before = self.position;
        if self.has_connectives() && self.sees("{") {
            match self.braces() {
                Ok(body) if self.sees_connective() => return self.braced(body),
                Err(error) if error.code != ErrorCode::Parse => return Err(error),
                _ => self.position = before,
            }
            let opening = self.next_span();
            let expr = self.plain()?;
            if self.sees_connective() {
                let message = "an operand of `and` or `or` starts with `{` only for a body: put this in parentheses";
                return Err(opening.error(ErrorCode::Parse, message));
            }
            return Ok(expr.into());
        }
        let condition = self.unbraced_condition()?;
        if let Condition::Bare(expr) = &condition
            && !expr.with.is_empty()
            && !matches!(expr.kind, ExprKind::And(_) | ExprKind::Or(_))
            && !self.sees_connective()
        {
            return Err(self.unexpected("`and` or `or` after a `with` in parentheses"));
        }
        Ok(condition)
    }

    fn condition(&mut self) -> Parsed<Condition> {
        if self.sees("{") {
            let body = self.braces()?;
            return self.braced(body);
        }
        self.unbraced_condition()
    }

    fn unbraced_condition(&mut self) -> Parsed<Condition> {
        let start = self.position.at;
        if self.eat_keyword("not") {
            return self.negation(start).map(Condition::from);
        }
        let group = if self.has_connectives() { self.group()? } else { None };
        group.map_or_else(|| self.plain(), Ok).map(Condition::from)
    }

    /// What follows a `not` that began at `start`.
    fn negation(&mut self, start: usize) -> Parsed<Expr> {
        if !self.imported.contains(&"not") {
            let expr = self.plain()?;
            return Ok(Expr { span: self.since(start), negated: true, ..expr });
        }
        let condition = match self.negated_body()? {
            Some(body) => self.braced(body)?,
            None => self.group()?.map_or_else(|| self.plain(), Ok)?.into(),
        };
        Ok(Expr::new(self.since(start), ExprKind::Not(condition)))
    }

    /// `None` if there are no braces, or if they start a reference, as in `not {"a"}[x]`.
    fn negated_body(&mut self) -> Parsed<Option<Body>> {
        if !self.sees("{") {
            return Ok(None);
        }
        let before = self.position;
        let body = self.braces()?;
        if self.sees("[") || self.sees(".") {
            self.position = before;
            return Ok(None);
        }
        Ok(Some(body))
    }

    fn braces(&mut self) -> Parsed<Body> {
        self.expect("{")?;
        self.body("}")
    }

    /// Refuses a body that could also be read as a comprehension.
    fn braced(&self, body: Body) -> Parsed<Condition> {
        if let Some(Expr { kind: ExprKind::Term(term), span, .. }) = body.first()
            && self.is_bare_union(term, *span)
        {
            let message = "`{a | b}` is ambiguous here: put the comprehension, or the union in it, in parentheses";
            return Err(span.error(ErrorCode::Parse, message));
        }
        Ok(Condition::Braced(body))
    }

    fn is_bare_union(&self, term: &Term, expr: Span) -> bool {
        let TermKind::Call(name, args) = &term.kind else { return false };
        let is_infix = args.first().is_some_and(|left| left.span.start == term.span.start);
        name == &["or"] && is_infix && !self.source(expr).starts_with('(')
    }

    /// Parentheses around `and`, `or`, `not` or `with`. Any others belong to a term, and are left unread.
    fn group(&mut self) -> Parsed<Option<Expr>> {
        let before = self.position;
        if !self.eat("(") {
            return Ok(None);
        }
        let group = self.nested(Self::grouped)?;
        if group.is_none() {
            self.position = before;
        }
        Ok(group)
    }

    fn grouped(&mut self) -> Parsed<Option<Expr>> {
        let start = self.position.at;
        let first = match self.condition() {
            Ok(first) => first,
            Err(error) if error.code == ErrorCode::Parse => return Ok(None),
            Err(error) => return Err(error),
        };
        let is_group = match &first {
            _ if self.sees_connective() => true,
            Condition::Braced(_) => false,
            Condition::Bare(expr) => {
                let is_logical = matches!(expr.kind, ExprKind::And(_) | ExprKind::Or(_) | ExprKind::Not(_));
                is_logical || expr.negated || self.keyword() == Some("with")
            }
        };
        if !is_group {
            return Ok(None);
        }
        let expr = self.disjunction(start, first)?;
        let expr = self.modified(start, expr)?;
        self.expect(")")?;
        Ok(Some(expr))
    }
}

fn is_print(expr: &Expr) -> bool {
    !expr.negated
        && matches!(&expr.kind, ExprKind::Term(Term { kind: TermKind::Call(name, _), .. }) if name == &["print"])
}

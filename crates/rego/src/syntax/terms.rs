//! Terms: operators, references, calls, collections and comprehensions.

use super::ast::{Body, Collection, Comprehension, Term, TermKind};
use super::scan::{Parsed, Parser};
use crate::diagnostics::error::ErrorCode;
use crate::value::Value;

pub const MEMBER: [&str; 2] = ["internal", "member_2"];
pub const MEMBER_WITH_KEY: [&str; 2] = ["internal", "member_3"];

/// Sign, builtin and how tightly it binds. Longer signs come before those that they start with.
const OPERATORS: [(&str, &str, u8); 13] = [
    ("==", "equal", 1),
    ("!=", "neq", 1),
    ("<=", "lte", 1),
    (">=", "gte", 1),
    ("<", "lt", 1),
    (">", "gt", 1),
    ("|", "or", 2),
    ("&", "and", 3),
    ("+", "plus", 4),
    ("-", "minus", 4),
    ("*", "mul", 5),
    ("/", "div", 5),
    ("%", "rem", 5),
];

fn call(name: &[&str], args: Vec<Term>) -> Term {
    let span = args.first().zip(args.last()).map(|(first, last)| first.span.to(last.span)).unwrap_or_default();
    Term { span, kind: TermKind::Call(name.iter().map(ToString::to_string).collect(), args) }
}

impl Parser<'_> {
    /// A term outside a list, where `key, value in collection` may stand.
    pub fn term(&mut self) -> Parsed<Term> {
        let first = self.operand()?;
        let first = self.operators(first, 1)?;
        let before = self.position;
        if self.eat(",") {
            if let Ok(value) = self.relation()
                && self.eat_keyword("in")
            {
                let domain = self.relation()?;
                return self.memberships(call(&MEMBER_WITH_KEY, vec![first, value, domain]));
            }
            self.position = before;
        }
        self.memberships(first)
    }

    fn item(&mut self) -> Parsed<Term> {
        let first = self.operand()?;
        self.item_from(first)
    }

    fn item_from(&mut self, first: Term) -> Parsed<Term> {
        let term = self.operators(first, 1)?;
        self.memberships(term)
    }

    fn relation(&mut self) -> Parsed<Term> {
        let first = self.operand()?;
        self.operators(first, 1)
    }

    fn memberships(&mut self, mut term: Term) -> Parsed<Term> {
        let depth = self.position.depth;
        while self.eat_keyword("in") {
            self.deepen()?;
            term = call(&MEMBER, vec![term, self.relation()?]);
        }
        self.position.depth = depth;
        Ok(term)
    }

    fn operators(&mut self, mut left: Term, loosest: u8) -> Parsed<Term> {
        let depth = self.position.depth;
        while let Some((sign, name, binding)) = OPERATORS.into_iter().find(|(sign, ..)| self.sees(sign))
            && binding >= loosest
        {
            self.advance(sign.len());
            self.deepen()?;
            let right = self.operand()?;
            left = call(&[name], vec![left, self.operators(right, binding + 1)?]);
        }
        self.position.depth = depth;
        Ok(left)
    }

    /// A term with no operator outside brackets.
    pub fn operand(&mut self) -> Parsed<Term> {
        self.nested(|parser| {
            let start = parser.position.at;
            let kind = parser.atom()?;
            let head = Term { span: parser.since(start), kind };
            parser.suffixes(head)
        })
    }

    fn atom(&mut self) -> Parsed<TermKind> {
        let sign = self.next_span();
        if self.eat("-") {
            if self.sees_number() {
                return self.number("-").map(TermKind::Scalar);
            }
            let zero = Term { span: sign, kind: TermKind::Scalar(Value::from(0_u64)) };
            return Ok(call(&["minus"], vec![zero, self.operand()?]).kind);
        }
        if self.sees_number() {
            return self.number("").map(TermKind::Scalar);
        }
        if ["\"", "`", "$\"", "$`"].iter().any(|opening| self.sees(opening)) {
            return self.string();
        }
        if self.eat("(") {
            return self.parenthesized();
        }
        if self.eat("[") {
            return self.array();
        }
        if self.eat("{") {
            return self.set_or_object();
        }
        let scalars = [("null", Value::Null), ("true", Value::Bool(true)), ("false", Value::Bool(false))];
        match scalars.into_iter().find(|(keyword, _)| self.eat_keyword(keyword)) {
            Some((_, value)) => Ok(TermKind::Scalar(value)),
            None => self.name("a value").map(TermKind::Var),
        }
    }

    fn parenthesized(&mut self) -> Parsed<TermKind> {
        let inner = self.term()?;
        self.expect(")")?;
        let is_reference = match &inner.kind {
            TermKind::Var(name) => name == "input" || name == "data",
            other => matches!(other, TermKind::Ref(..)),
        };
        if is_reference && self.adjacent() && self.rest().starts_with(['.', '[']) {
            return Err(inner.span.error(ErrorCode::Parse, "a reference in parentheses cannot go on: remove them"));
        }
        Ok(inner.kind)
    }

    /// The `.key`, `[key]` and `(arguments)` that follow a term with no space between.
    pub fn suffixes(&mut self, mut term: Term) -> Parsed<Term> {
        let depth = self.position.depth;
        while self.adjacent() && self.rest().starts_with(['.', '[', '(']) {
            self.deepen()?;
            term = self.suffix(term)?;
        }
        self.position.depth = depth;
        Ok(term)
    }

    pub fn suffix(&mut self, term: Term) -> Parsed<Term> {
        let start = term.span.start as usize;
        if matches!(term.kind, TermKind::Scalar(_) | TermKind::Template(_)) {
            return Err(self.unexpected("an operator: a scalar has no keys and cannot be called"));
        }
        if self.eat("(") {
            let name = term.names().ok_or_else(|| term.span.error(ErrorCode::Parse, "expected a function's name"))?;
            let args = self.list(Vec::new(), ")")?;
            let kind =
                if name == ["set"] && args.is_empty() { TermKind::Set(args) } else { TermKind::Call(name, args) };
            return Ok(Term { span: self.since(start), kind });
        }
        let key = if self.eat("[") {
            let key = self.term()?;
            self.expect("]")?;
            key
        } else {
            self.advance(1);
            let span = self.next_span();
            let word = self.word();
            if word.is_empty() || !self.adjacent() {
                return Err(self.unexpected("a name after `.`"));
            }
            self.advance(word.len());
            Term { span, kind: TermKind::Scalar(word.into()) }
        };
        let (head, mut path) = match term.kind {
            TermKind::Ref(head, path) => (head, path),
            _ => (Box::new(term), Vec::new()),
        };
        path.push(key);
        Ok(Term { span: self.since(start), kind: TermKind::Ref(head, path) })
    }

    /// The items after those already read, up to and over `close`.
    fn list(&mut self, mut items: Vec<Term>, close: &str) -> Parsed<Vec<Term>> {
        while self.continues(items.is_empty(), close)? {
            items.push(self.item()?);
        }
        Ok(items)
    }

    fn continues(&mut self, first: bool, close: &str) -> Parsed<bool> {
        if !first && !self.eat(",") && !self.sees(close) {
            return Err(self.unexpected(&format!("`,` or `{close}`")));
        }
        Ok(!self.eat(close))
    }

    fn array(&mut self) -> Parsed<TermKind> {
        // A leading comma says that a `|` is a union.
        if self.sees("]") || self.eat(",") {
            return self.list(Vec::new(), "]").map(TermKind::Array);
        }
        let value = self.operand()?;
        if let Some(body) = self.comprehension_body("]")? {
            return Ok(comprehension(Collection::Array, None, value, body));
        }
        let first = self.item_from(value)?;
        self.list(vec![first], "]").map(TermKind::Array)
    }

    fn set_or_object(&mut self) -> Parsed<TermKind> {
        if self.eat("}") {
            return Ok(TermKind::Object(Vec::new()));
        }
        let literal = self.eat(",");
        let first = self.operand()?;
        if !literal && let Some(body) = self.comprehension_body("}")? {
            return Ok(comprehension(Collection::Set, None, first, body));
        }
        let key = self.item_from(first)?;
        if !self.eat(":") {
            return self.list(vec![key], "}").map(TermKind::Set);
        }
        let value = self.operand()?;
        if !literal && let Some(body) = self.comprehension_body("}")? {
            return Ok(comprehension(Collection::Object, Some(key), value, body));
        }
        let mut members = vec![(key, self.item_from(value)?)];
        while self.continues(false, "}")? {
            let key = self.item()?;
            self.expect(":")?;
            members.push((key, self.item()?));
        }
        Ok(TermKind::Object(members))
    }

    /// `None` if no `|` follows, or if it is a union in a list, as in `[a | b, c]`.
    fn comprehension_body(&mut self, close: &str) -> Parsed<Option<Body>> {
        let before = self.position;
        if !self.eat("|") {
            return Ok(None);
        }
        match self.body(close) {
            Err(error) if error.code == ErrorCode::Parse && self.sees(",") => {
                self.position = before;
                Ok(None)
            }
            body => body.map(Some),
        }
    }
}

fn comprehension(collection: Collection, key: Option<Term>, value: Term, body: Body) -> TermKind {
    TermKind::Comprehension(Box::new(Comprehension { collection, key, value, body }))
}

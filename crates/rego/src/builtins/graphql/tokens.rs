//! A document's tokens, from apollo-parser's lexer, each with the comments before it.

use std::borrow::Cow;

use apollo_parser::{Lexer, TokenKind};

use super::ast::{Comment, Comments};
use crate::builtins::args::{undefined, unsupported};
use crate::builtins::{BuiltinError, Context};

/// How deep selections, lists and objects may nest. Their AST then stays within the nesting of a JSON document.
pub const MAX_NESTING: usize = 80;

const BLOCK_QUOTES: &str = "\"\"\"";

pub type Parsed<T> = Result<T, BuiltinError>;

pub fn syntax_error() -> BuiltinError {
    undefined("GraphQL syntax error")
}

/// For text that the specification forbids and OPA reads.
fn disputed(what: &str) -> BuiltinError {
    unsupported(format!("graphql: {what}"))
}

pub struct Tokens<'a> {
    context: &'a Context,
    source: &'a str,
    lexer: Lexer<'a>,
    kind: TokenKind,
    written: &'a str,
    /// A string's contents, or any other token as it is written.
    text: Cow<'a, str>,
    comments: Comments,
    depth: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(context: &'a Context, source: &'a str) -> Parsed<Self> {
        if source.bytes().any(|byte| byte < b' ' && !b"\t\n\r".contains(&byte)) {
            return Err(syntax_error());
        }
        let mut tokens = Self {
            context,
            source,
            lexer: Lexer::new(source),
            kind: TokenKind::Eof,
            written: "",
            text: Cow::Borrowed(""),
            comments: Comments::default(),
            depth: 0,
        };
        tokens.take()?;
        Ok(tokens)
    }

    /// Of the next token.
    pub fn kind(&self) -> TokenKind {
        self.kind
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_block_string(&self) -> bool {
        self.written.starts_with(BLOCK_QUOTES)
    }

    /// The comments before the next token.
    pub fn comments(&self) -> Comments {
        self.comments.clone()
    }

    /// Moves past the next token, and gives its text.
    pub fn take(&mut self) -> Parsed<Cow<'a, str>> {
        self.comments.list.clear();
        loop {
            self.context.tick()?;
            let token = self.lexer.next().ok_or_else(syntax_error)?.map_err(|error| lexer_error(&error))?;
            let text = match token.kind() {
                TokenKind::Whitespace | TokenKind::Comma => continue,
                TokenKind::Comment => {
                    self.comments.list.push(Comment { value: token.data().into() });
                    continue;
                }
                TokenKind::StringValue if token.data().starts_with(BLOCK_QUOTES) => {
                    if self.source.as_bytes().get(token.index() + token.data().len()) == Some(&b'"') {
                        return Err(disputed("a block string ends in more than three quotes"));
                    }
                    block_string(token.data()).ok_or_else(syntax_error)?.into()
                }
                TokenKind::StringValue => quoted_string(token.data()).ok_or_else(syntax_error)?.into(),
                _ => token.data().into(),
            };
            self.kind = token.kind();
            self.written = token.data();
            return Ok(std::mem::replace(&mut self.text, text));
        }
    }

    pub fn eat(&mut self, kind: TokenKind) -> Parsed<bool> {
        let found = self.kind == kind;
        if found {
            self.take()?;
        }
        Ok(found)
    }

    pub fn expect(&mut self, kind: TokenKind) -> Parsed<()> {
        if self.eat(kind)? { Ok(()) } else { Err(syntax_error()) }
    }

    pub fn eat_keyword(&mut self, keyword: &str) -> Parsed<bool> {
        Ok(self.text == keyword && self.eat(TokenKind::Name)?)
    }

    pub fn expect_keyword(&mut self, keyword: &str) -> Parsed<()> {
        if self.eat_keyword(keyword)? { Ok(()) } else { Err(syntax_error()) }
    }

    /// For the few keywords that OPA also takes in quotes.
    pub fn eat_word(&mut self, word: &str) -> Parsed<bool> {
        Ok(self.text == word && self.eat(self.kind)?)
    }

    pub fn name(&mut self) -> Parsed<String> {
        if self.kind == TokenKind::Name { Ok(self.take()?.into_owned()) } else { Err(syntax_error()) }
    }

    /// Reads something that stands inside another thing of its sort.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_NESTING {
            return Err(unsupported(format!("graphql: a document nests more than {MAX_NESTING} levels deep")));
        }
        self.depth += 1;
        let inner = read(self)?;
        self.depth -= 1;
        Ok(inner)
    }

    /// The items up to `close`, which is left to the caller.
    pub fn until<T>(&mut self, close: TokenKind, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while self.kind != close {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// One or more items in parentheses, or none if no parenthesis comes next.
    pub fn in_parentheses<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        Ok(self.enclosed(TokenKind::LParen, TokenKind::RParen, item)?.items)
    }

    /// The same with braces.
    pub fn in_braces<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Enclosed<T>> {
        self.enclosed(TokenKind::LCurly, TokenKind::RCurly, item)
    }

    fn enclosed<T>(
        &mut self,
        open: TokenKind,
        close: TokenKind,
        item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Enclosed<T>> {
        if !self.eat(open)? {
            return Ok(Enclosed { items: Vec::new(), last_comments: Comments::default() });
        }
        let items = self.until(close, item)?;
        let last_comments = self.comments();
        self.expect(close)?;
        if items.is_empty() { Err(syntax_error()) } else { Ok(Enclosed { items, last_comments }) }
    }
}

pub struct Enclosed<T> {
    pub items: Vec<T>,
    /// Those after the last item.
    pub last_comments: Comments,
}

fn lexer_error(error: &apollo_parser::Error) -> BuiltinError {
    if error.message().contains("suffix") {
        disputed("a number runs into the next token")
    } else if error.message().contains("surrogate") {
        disputed("a string has half of a surrogate pair")
    } else {
        syntax_error()
    }
}

/// Its escapes are JSON's, and `\u{…}` with up to eight digits.
fn quoted_string(written: &str) -> Option<String> {
    let mut rest = written.get(1..written.len() - 1).filter(|inside| !inside.contains(['\n', '\r']))?;
    let mut text = String::with_capacity(rest.len());
    while let Some(start) = rest.find('\\') {
        let (plain, escaped) = rest.split_at(start);
        text.push_str(plain);
        if let Some(braced) = escaped.strip_prefix("\\u{") {
            let (digits, after) = braced.split_once('}').filter(|(digits, _)| digits.len() <= 8)?;
            text.push(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?);
            rest = after;
            continue;
        }
        let length = match escaped.as_bytes() {
            // A surrogate pair.
            [_, b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', ..] => 12,
            [_, b'u', ..] => 6,
            _ => 2,
        };
        let (escape, after) = escaped.split_at_checked(length)?;
        text.push(serde_json::from_str(&format!("\"{escape}\"")).ok()?);
        rest = after;
    }
    Some(text + rest)
}

/// Without the indent that its lines share, and without blank lines at its ends. OPA counts the first line's indent
/// too, which the specification does not.
fn block_string(written: &str) -> Option<String> {
    let inside = written.strip_prefix(BLOCK_QUOTES)?.strip_suffix(BLOCK_QUOTES)?;
    let inside = inside.replace("\\\"\"\"", BLOCK_QUOTES).replace("\r\n", "\n").replace('\r', "\n");
    let indent = |line: &str| line.find(|letter| letter != ' ' && letter != '\t');
    let shared = inside.split('\n').filter_map(indent).min().unwrap_or(0);
    let mut lines: Vec<&str> = inside.split('\n').collect();
    for line in lines.iter_mut().skip(1) {
        *line = line.get(shared..).unwrap_or_default();
    }
    let Some(first) = lines.iter().position(|line| indent(line).is_some()) else { return Some(String::new()) };
    let last = lines.iter().rposition(|line| indent(line).is_some())?;
    Some(lines.get(first..=last)?.join("\n"))
}

//! The parser's position in the text: spaces, comments, names, keywords and signs.

use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::{CompileError, RegoVersion, Span};

/// How deep terms, bodies and chains of operators may nest.
pub const MAX_DEPTH: u32 = 256;
/// A chain such as `(a + b) + c + d` also sinks the terms that were read before it. That count errs on the high side,
/// so its limit is looser.
const MAX_SUNK_DEPTH: u32 = 4 * MAX_DEPTH;
/// Reading this many bytes takes as much fuel as a term.
const BYTES_IN_FUEL: usize = 4;

pub const KEYWORDS: [&str; 11] =
    ["as", "default", "else", "false", "import", "not", "null", "package", "some", "true", "with"];
/// Keywords in v1, and in v0 once imported.
pub const FUTURE_KEYWORDS: [&str; 4] = ["contains", "every", "if", "in"];
/// Keywords in v2, and before it once imported. `not` always is one, and gets its new meaning.
pub const V2_KEYWORDS: [&str; 3] = ["and", "not", "or"];

pub type Parsed<T> = Result<T, CompileError>;

#[derive(Clone, Copy, PartialEq)]
pub enum Keywords {
    All,
    Imported,
}

/// What backtracking puts back.
#[derive(Clone, Copy)]
pub struct Position {
    /// The start of the next token.
    pub at: usize,
    /// The end of the last token.
    pub end: usize,
    pub depth: u32,
    /// The height of the tallest term that has been read inside the innermost open one.
    tallest: u32,
    /// The greatest depth that anything inside that one may have sunk to.
    deepest: u32,
    /// The first thing seen that only v1 allows.
    pub v1_only: Option<Span>,
}

pub struct Parser<'a> {
    file: u32,
    text: &'a str,
    pub keywords: Keywords,
    pub imported: Vec<&'static str>,
    pub position: Position,
    /// The first thing seen that only v0 allows, and what v1 asks for there.
    pub v0_only: Option<(Span, &'static str)>,
    /// The new `not` was asked for by name or by version, and not only by plain `import future.keywords`.
    pub has_chosen_not: bool,
    /// The `# METADATA` blocks so far.
    pub metadata: Vec<Span>,
    /// Terms left to parse. It bounds backtracking, which nested ambiguities would make exponential.
    fuel: usize,
}

impl<'a> Parser<'a> {
    pub fn new(file: u32, text: &'a str, keywords: Keywords, version: RegoVersion) -> Self {
        let mut parser = Self {
            file,
            text,
            keywords,
            imported: Vec::new(),
            position: Position { at: 0, end: 0, depth: 0, tallest: 0, deepest: 0, v1_only: None },
            v0_only: None,
            has_chosen_not: false,
            metadata: Vec::new(),
            fuel: 1000 + text.len() * 16,
        };
        if version == RegoVersion::V2 {
            parser.read_as_v2(parser.span(0, 0));
        }
        parser.advance(0);
        parser
    }

    /// `cause` is the import that asks for it, or is empty.
    pub fn read_as_v2(&mut self, cause: Span) {
        self.position.v1_only = Some(cause);
        self.imported.extend(FUTURE_KEYWORDS.into_iter().chain(V2_KEYWORDS));
        self.has_chosen_not = true;
    }

    pub fn rest(&self) -> &'a str {
        self.text.get(self.position.at..).unwrap_or_default()
    }

    pub fn source(&self, span: Span) -> &'a str {
        self.text.get(span.start as usize..span.end as usize).unwrap_or_default()
    }

    /// Takes a token of `bytes`, and the spaces and comments after it.
    pub fn advance(&mut self, bytes: usize) {
        let start = self.position.at;
        self.position.at += bytes;
        self.position.end = self.position.at;
        loop {
            let rest = self.rest();
            let code = rest.trim_start_matches([' ', '\t', '\r', '\n']);
            let comment = if code.starts_with('#') { code.find('\n').unwrap_or(code.len()) } else { 0 };
            self.position.at += rest.len() - code.len();
            if comment == 0 {
                self.fuel = self.fuel.saturating_sub((self.position.at - start) / BYTES_IN_FUEL);
                return;
            }
            self.note_metadata(self.position.at, self.position.at + comment);
            self.position.at += comment;
        }
    }

    /// A block is a comment that starts with `METADATA`, and those on the lines after it, all in the first column.
    fn note_metadata(&mut self, start: usize, end: usize) {
        let comment = self.span(start, end);
        let starts_line = self.text.get(..start).is_some_and(|before| before.is_empty() || before.ends_with('\n'));
        // Backtracking comes past a comment more than once.
        if !starts_line || self.metadata.last().is_some_and(|block| block.end > comment.start) {
            return;
        }
        if self.source(comment).strip_prefix('#').is_some_and(|text| text.trim_start().starts_with("METADATA")) {
            self.metadata.push(comment);
        } else if let Some(block) = self.metadata.last_mut().filter(|block| block.end + 1 == comment.start) {
            block.end = comment.end;
        }
    }

    /// No space lies between the last token and the next.
    pub fn adjacent(&self) -> bool {
        self.position.at == self.position.end
    }

    pub fn on_new_line(&self) -> bool {
        self.text.get(self.position.end..self.position.at).is_some_and(|gap| gap.contains('\n'))
    }

    pub fn sees(&self, sign: &str) -> bool {
        // `=` and `:` are also how `==` and `:=` start.
        self.rest().strip_prefix(sign).is_some_and(|after| !(matches!(sign, "=" | ":") && after.starts_with('=')))
    }

    pub fn eat(&mut self, sign: &str) -> bool {
        let seen = self.sees(sign);
        if seen {
            self.advance(sign.len());
        }
        seen
    }

    pub fn expect(&mut self, sign: &str) -> Parsed<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.unexpected(&format!("`{sign}`"))) }
    }

    /// The name or keyword that comes next, or an empty string.
    pub fn word(&self) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
        rest.get(..length).filter(|word| !word.starts_with(|first: char| first.is_ascii_digit())).unwrap_or_default()
    }

    /// The keyword that comes next. One that starts a reference, as in `default.a`, is a name.
    pub fn keyword(&self) -> Option<&'a str> {
        let word = self.word();
        let is_enabled = self.keywords == Keywords::All || self.imported.contains(&word);
        let is_connective = matches!(word, "and" | "or") && self.imported.contains(&word);
        let reserved = KEYWORDS.contains(&word) || (is_enabled && FUTURE_KEYWORDS.contains(&word)) || is_connective;
        let starts_reference = match self.rest().as_bytes().get(word.len()) {
            Some(b'.') => true,
            // These are also the names of the builtins behind `&` and `|`.
            Some(b'(') => is_connective,
            Some(b'[') => self.on_new_line() || !matches!(word, "as" | "contains" | "if"),
            _ => false,
        };
        (reserved && !starts_reference).then_some(word)
    }

    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        if !self.rest().starts_with(keyword) || self.keyword() != Some(keyword) {
            return false;
        }
        if FUTURE_KEYWORDS.contains(&keyword) && !self.imported.contains(&keyword) {
            self.position.v1_only.get_or_insert(self.next_span());
        }
        self.advance(keyword.len());
        true
    }

    /// A name that is not a keyword. `contains` is also a builtin, so it counts as one.
    pub fn name(&mut self, expected: &str) -> Parsed<String> {
        let word = self.word();
        if word.is_empty() || self.keyword().is_some_and(|keyword| keyword != "contains") {
            return Err(self.unexpected(expected));
        }
        self.advance(word.len());
        Ok(word.to_owned())
    }

    pub fn span(&self, start: usize, end: usize) -> Span {
        Span { file: self.file, start: start as u32, end: end as u32 }
    }

    /// From `start` to the end of the last token.
    pub fn since(&self, start: usize) -> Span {
        self.span(start, self.position.end)
    }

    pub fn next_span(&self) -> Span {
        let length = self.word().len().max(self.rest().chars().next().map_or(0, char::len_utf8));
        // The end of the file is shown after the last token, where the eye looks for what is missing.
        let start = if length == 0 { self.position.end } else { self.position.at };
        self.span(start, start + length)
    }

    pub fn unexpected(&self, expected: &str) -> CompileError {
        let span = self.next_span();
        let found = match self.source(span) {
            "" => "end of file".into(),
            word if self.keyword().is_some() => format!("keyword `{word}`"),
            token => format!("`{}`", token.chars().take(40).collect::<String>().escape_default()),
        };
        let hint = match self.word() {
            word @ ("and" | "or") if !self.imported.contains(&word) => " (the keyword needs `import rego.v2`)",
            _ => "",
        };
        span.error(ErrorCode::Parse, format!("unexpected {found}: expected {expected}{hint}"))
    }

    /// Goes one level deeper. The caller puts the depth back.
    pub fn deepen(&mut self) -> Parsed<()> {
        self.position.depth += 1;
        self.fuel = self.fuel.saturating_sub(1);
        self.position.deepest = self.position.deepest.max(self.position.depth + self.position.tallest);
        if self.position.depth > MAX_DEPTH || self.position.deepest > MAX_SUNK_DEPTH {
            let message = format!("expression is nested more than {MAX_DEPTH} levels deep");
            return Err(self.next_span().error(ErrorCode::Unsupported, message));
        }
        if self.fuel == 0 {
            return Err(self.next_span().error(ErrorCode::Unsupported, "expression is too ambiguous: add parentheses"));
        }
        Ok(())
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let outer = self.position;
        self.position.tallest = 0;
        self.position.deepest = 0;
        self.deepen()?;
        let parsed = parse(self)?;
        self.position.depth = outer.depth;
        self.position.tallest = outer.tallest.max(self.position.deepest - outer.depth);
        self.position.deepest = outer.deepest.max(self.position.deepest);
        Ok(parsed)
    }

    /// Each further body of a rule is compiled with its own copy of the head.
    pub fn repeat_head(&mut self, head: Span) -> Parsed<()> {
        let message = "the rule's head is too large for so many bodies: move its constants to a rule of their own";
        let left = self.fuel.checked_sub(self.source(head).len());
        self.fuel = left.ok_or_else(|| head.error(ErrorCode::Unsupported, message))?;
        Ok(())
    }
}

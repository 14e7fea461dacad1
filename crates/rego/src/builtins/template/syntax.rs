//! A template's text, read into a tree.

use super::failure::{invalid, not_supported};
use super::functions::Function;
use crate::builtins::{BuiltinError, Context};

const MAX_NESTING: usize = 100;
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

pub enum Node<'a> {
    Text(&'a str),
    Action(Pipeline<'a>),
    Block(Block<'a>),
    Break,
    Continue,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BlockKind {
    If,
    With,
    Range,
}

pub struct Block<'a> {
    pub kind: BlockKind,
    pub pipeline: Pipeline<'a>,
    pub body: Vec<Node<'a>>,
    pub otherwise: Vec<Node<'a>>,
}

#[derive(Default)]
pub struct Pipeline<'a> {
    /// Those before `:=` or `=`, without their `$`.
    pub variables: Vec<&'a str>,
    /// It has `=`.
    pub assigns: bool,
    pub commands: Vec<Command<'a>>,
}

pub struct Command<'a> {
    pub first: Term<'a>,
    pub arguments: Vec<Term<'a>>,
}

pub enum Term<'a> {
    Dot,
    Nil,
    Boolean(bool),
    Integer(i64),
    Text(String),
    Variable(&'a str),
    Function(Function),
    Parenthesized(Pipeline<'a>),
    /// A term, and the names after it: `$user.address.city`.
    Fields(Box<Term<'a>>, Vec<&'a str>),
}

/// What ends a list of nodes.
#[derive(PartialEq)]
enum Ending {
    Text,
    End,
    Else,
}

type Parsed<T> = Result<T, BuiltinError>;

pub fn parse<'a>(context: &Context, template: &'a str) -> Parsed<Vec<Node<'a>>> {
    let mut parser = Parser { context, rest: template, variables: vec![""], depth: 0, open_ranges: 0 };
    let mut nodes = Vec::new();
    if parser.nodes(&mut nodes)? == Ending::Text { Ok(nodes) } else { Err(invalid()) }
}

struct Parser<'a, 'c> {
    context: &'c Context,
    rest: &'a str,
    /// Those in scope. `$` has the empty name.
    variables: Vec<&'a str>,
    depth: usize,
    open_ranges: usize,
}

impl<'a> Parser<'a, '_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// The text after a ` -}}` that comes next.
    fn after_trimming_close(&self) -> Option<&'a str> {
        self.rest.strip_prefix(SPACES)?.strip_prefix("-}}")
    }

    fn at_close(&self) -> bool {
        self.rest.starts_with("}}") || self.after_trimming_close().is_some()
    }

    /// Leaves the space that belongs to a ` -}}`.
    fn skip_spaces(&mut self) {
        while let Some(rest) = self.rest.strip_prefix(SPACES).filter(|_| !self.at_close()) {
            self.rest = rest;
        }
    }

    fn close(&mut self) -> Parsed<()> {
        match self.after_trimming_close() {
            Some(rest) => self.rest = rest.trim_start_matches(SPACES),
            None => self.rest = self.rest.strip_prefix("}}").ok_or_else(invalid)?,
        }
        Ok(())
    }

    fn skip_spaces_and_close(&mut self) -> Parsed<()> {
        self.skip_spaces();
        self.close()
    }

    /// A name, which may be empty.
    fn word(&mut self) -> Parsed<&'a str> {
        let after = self.rest.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
        let (word, rest) = self.rest.split_at(self.rest.len() - after.len());
        self.rest = rest;
        if rest.starts_with(|letter: char| !letter.is_ascii()) {
            return Err(not_supported("a name that is not ASCII"));
        }
        let is_ended = rest.starts_with(SPACES) || rest.starts_with(['.', ',', '|', ':', '(', ')']) || self.at_close();
        if is_ended { Ok(word) } else { Err(invalid()) }
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        let before = self.rest;
        let found = self.word().is_ok_and(|word| word == keyword);
        if !found {
            self.rest = before;
        }
        found
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_NESTING {
            return Err(not_supported(&format!("nesting more than {MAX_NESTING} levels deep")));
        }
        self.depth += 1;
        let inner = read(self)?;
        self.depth -= 1;
        Ok(inner)
    }

    /// Reads up to the end of the text, an `{{end}}`, or just past the word of an `{{else`.
    fn nodes(&mut self, nodes: &mut Vec<Node<'a>>) -> Parsed<Ending> {
        while let Some((text, action)) = self.rest.split_once("{{") {
            self.context.tick()?;
            let after_marker = action.strip_prefix('-').and_then(|rest| rest.strip_prefix(SPACES));
            nodes.push(Node::Text(if after_marker.is_some() { text.trim_end_matches(SPACES) } else { text }));
            self.rest = after_marker.unwrap_or(action);
            if self.eat("/*") {
                self.rest = self.rest.split_once("*/").ok_or_else(invalid)?.1;
                self.close()?;
                continue;
            }
            self.skip_spaces();
            if self.eat_keyword("else") {
                return Ok(Ending::Else);
            }
            if self.eat_keyword("end") {
                return self.skip_spaces_and_close().map(|()| Ending::End);
            }
            nodes.push(self.action()?);
        }
        nodes.push(Node::Text(std::mem::take(&mut self.rest)));
        Ok(Ending::Text)
    }

    fn action(&mut self) -> Parsed<Node<'a>> {
        for (keyword, kind) in [("if", BlockKind::If), ("with", BlockKind::With), ("range", BlockKind::Range)] {
            if self.eat_keyword(keyword) {
                return self.nested(|parser| parser.block(kind));
            }
        }
        for keyword in ["define", "template", "block"] {
            if self.eat_keyword(keyword) {
                return Err(not_supported(&format!("`{keyword}`")));
            }
        }
        let node = if self.open_ranges > 0 && self.eat_keyword("break") {
            Node::Break
        } else if self.open_ranges > 0 && self.eat_keyword("continue") {
            Node::Continue
        } else {
            Node::Action(self.pipeline(1)?)
        };
        self.skip_spaces_and_close()?;
        Ok(node)
    }

    fn block(&mut self, kind: BlockKind) -> Parsed<Node<'a>> {
        let outer_variables = self.variables.len();
        let ranges = usize::from(kind == BlockKind::Range);
        let pipeline = self.pipeline(1 + ranges)?;
        self.close()?;
        let mut block = Block { kind, pipeline, body: Vec::new(), otherwise: Vec::new() };
        self.open_ranges += ranges;
        let mut ending = self.nodes(&mut block.body)?;
        self.open_ranges -= ranges;
        if ending == Ending::Else {
            self.skip_spaces();
            let is_chained = match kind {
                BlockKind::If => self.eat_keyword("if"),
                BlockKind::With => self.eat_keyword("with"),
                BlockKind::Range => false,
            };
            if is_chained {
                block.otherwise.push(self.nested(|parser| parser.block(kind))?);
                ending = Ending::End;
            } else {
                self.close()?;
                ending = self.nodes(&mut block.otherwise)?;
            }
        }
        self.variables.truncate(outer_variables);
        if ending == Ending::End { Ok(Node::Block(block)) } else { Err(invalid()) }
    }

    /// Reads up to a `)` or the action's end.
    fn pipeline(&mut self, most_variables: usize) -> Parsed<Pipeline<'a>> {
        let mut pipeline = self.declarations(most_variables)?;
        self.variables.extend(&pipeline.variables);
        self.skip_spaces();
        while !self.at_close() && !self.rest.starts_with(')') {
            let command = self.command()?;
            let is_constant =
                matches!(command.first, Term::Dot | Term::Nil | Term::Boolean(_) | Term::Integer(_) | Term::Text(_));
            if is_constant && !pipeline.commands.is_empty() {
                return Err(invalid());
            }
            pipeline.commands.push(command);
            self.eat("|");
            self.skip_spaces();
        }
        if pipeline.commands.is_empty() { Err(invalid()) } else { Ok(pipeline) }
    }

    /// A pipeline that has its `$a, $b :=` and no commands yet.
    fn declarations(&mut self, most_variables: usize) -> Parsed<Pipeline<'a>> {
        let start = self.rest;
        let mut pipeline = Pipeline::default();
        self.skip_spaces();
        while pipeline.variables.len() < most_variables && self.eat("$") {
            pipeline.variables.push(self.word()?);
            self.skip_spaces();
            pipeline.assigns = self.eat("=");
            if pipeline.assigns || self.eat(":=") {
                return Ok(pipeline);
            }
            if !self.eat(",") {
                break;
            }
            self.skip_spaces();
        }
        if pipeline.variables.len() > 1 {
            return Err(not_supported("variables with no `:=` after them"));
        }
        self.rest = start;
        Ok(Pipeline::default())
    }

    fn command(&mut self) -> Parsed<Command<'a>> {
        let mut command = Command { first: self.operand()?, arguments: Vec::new() };
        loop {
            let is_apart = self.rest.starts_with(SPACES);
            self.skip_spaces();
            if self.at_close() || self.rest.starts_with(['|', ')']) {
                return Ok(command);
            }
            if !is_apart {
                return Err(invalid());
            }
            command.arguments.push(self.operand()?);
        }
    }

    fn at_field(&self) -> bool {
        let starts_name = |letter: char| letter.is_ascii_alphabetic() || letter == '_' || !letter.is_ascii();
        self.rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(starts_name))
    }

    fn operand(&mut self) -> Parsed<Term<'a>> {
        self.context.tick()?;
        let term = if self.at_field() { Term::Dot } else { self.term()? };
        let mut names = Vec::new();
        while self.at_field() {
            self.eat(".");
            names.push(self.word()?);
        }
        match term {
            _ if names.is_empty() => Ok(term),
            Term::Nil | Term::Boolean(_) | Term::Integer(_) | Term::Text(_) => Err(invalid()),
            _ => Ok(Term::Fields(term.into(), names)),
        }
    }

    fn term(&mut self) -> Parsed<Term<'a>> {
        match self.rest.as_bytes() {
            [b'\'', ..] => Err(not_supported("a character constant")),
            [b'0'..=b'9' | b'+' | b'-', ..] | [b'.', b'0'..=b'9', ..] => self.integer(),
            [b'.', b'.', ..] => Err(invalid()),
            [b'"', ..] => self.quoted(),
            _ if self.eat(".") => Ok(Term::Dot),
            _ if self.eat("`") => {
                let (raw, rest) = self.rest.split_once('`').ok_or_else(invalid)?;
                self.rest = rest;
                Ok(Term::Text(raw.replace('\r', "")))
            }
            _ if self.eat("(") => {
                let pipeline = self.nested(|parser| parser.pipeline(1))?;
                if self.eat(")") { Ok(Term::Parenthesized(pipeline)) } else { Err(invalid()) }
            }
            _ if self.eat("$") => {
                let name = self.word()?;
                if self.variables.contains(&name) { Ok(Term::Variable(name)) } else { Err(invalid()) }
            }
            _ => match self.word()? {
                "nil" => Ok(Term::Nil),
                "true" => Ok(Term::Boolean(true)),
                "false" => Ok(Term::Boolean(false)),
                name => Function::named(name).map(Term::Function).ok_or_else(invalid),
            },
        }
    }

    fn integer(&mut self) -> Parsed<Term<'a>> {
        let after = self.rest.trim_start_matches(|letter: char| letter.is_alphanumeric() || "+-._".contains(letter));
        let (written, rest) = self.rest.split_at(self.rest.len() - after.len());
        self.rest = rest;
        let decimal = written.parse::<i64>().ok().filter(|number| number.to_string() == written);
        decimal.map(Term::Integer).ok_or_else(|| not_supported("a number that is not a plain integer"))
    }

    fn quoted(&mut self) -> Parsed<Term<'a>> {
        let mut letters = self.rest.chars();
        letters.next();
        let mut text = String::new();
        loop {
            match letters.next().filter(|letter| *letter != '\n').ok_or_else(invalid)? {
                '"' => break,
                '\\' => text.push(match letters.next() {
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('t') => '\t',
                    Some(letter @ ('"' | '\\')) => letter,
                    _ => return Err(not_supported(r#"an escape other than \n, \r, \t, \" and \\"#)),
                }),
                letter => text.push(letter),
            }
        }
        self.rest = letters.as_str();
        Ok(Term::Text(text))
    }
}

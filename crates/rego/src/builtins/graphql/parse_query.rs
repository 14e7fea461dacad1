//! The grammar of queries, and the values, types and directives that schemas share with them.

use apollo_parser::TokenKind;

use super::ast::{
    Argument, Comments, Directive, Field, Fragment, InlineFragment, Literal, LiteralKind, Operation, Preamble,
    QueryDocument, Selection, Spread, TypeReference, Variable,
};
use super::tokens::{Parsed, Tokens, syntax_error};

/// Whether a value may hold variables.
#[derive(Clone, Copy, PartialEq)]
pub enum Variables {
    Allowed,
    Forbidden,
}

impl Tokens<'_> {
    pub fn query_document(&mut self) -> Parsed<QueryDocument> {
        let mut document = QueryDocument::default();
        while self.kind() != TokenKind::Eof {
            if self.kind() == TokenKind::LCurly {
                // OPA keeps no comment before this short form, nor before a value that is no list or object.
                let selection_set = self.selection_set()?;
                let operation = "query".into();
                document.operations.push(Operation { operation, selection_set, ..Operation::default() });
                continue;
            }
            let preamble = self.preamble()?;
            match self.name()?.as_str() {
                "fragment" => document.fragments.push(self.fragment(preamble)?),
                keyword @ ("query" | "mutation" | "subscription") => {
                    document.operations.push(self.operation(keyword, preamble)?)
                }
                _ => return Err(syntax_error()),
            }
        }
        Ok(document)
    }

    pub fn preamble(&mut self) -> Parsed<Preamble> {
        let mut preamble = Preamble::default();
        if self.kind() == TokenKind::StringValue {
            preamble.before_description_comment = self.comments();
            preamble.description = self.take()?.into_owned();
        }
        preamble.after_description_comment = self.comments();
        Ok(preamble)
    }

    fn operation(&mut self, keyword: &str, preamble: Preamble) -> Parsed<Operation> {
        Ok(Operation {
            operation: keyword.into(),
            name: if self.kind() == TokenKind::Name { self.name()? } else { String::new() },
            variable_definitions: self.in_parentheses(Self::variable)?,
            directives: self.directives(Variables::Allowed)?,
            selection_set: self.selection_set()?,
            comment: all_comments(&preamble),
            description: preamble.description,
        })
    }

    fn fragment(&mut self, preamble: Preamble) -> Parsed<Fragment> {
        if self.text() == "on" {
            return Err(syntax_error());
        }
        let name = self.name()?;
        let variable_definition = self.in_parentheses(Self::variable)?;
        self.expect_keyword("on")?;
        Ok(Fragment {
            name,
            variable_definition,
            type_condition: self.name()?,
            directives: self.directives(Variables::Allowed)?,
            selection_set: self.selection_set()?,
            comment: all_comments(&preamble),
            description: preamble.description,
        })
    }

    fn variable(&mut self) -> Parsed<Variable> {
        let preamble = self.preamble()?;
        self.expect(TokenKind::Dollar)?;
        let variable = self.name()?;
        self.expect(TokenKind::Colon)?;
        Ok(Variable {
            variable,
            r#type: self.type_reference()?,
            default_value: self.default_value()?,
            directives: self.directives(Variables::Allowed)?,
            comment: all_comments(&preamble),
            description: preamble.description,
            used: false,
        })
    }

    fn selection_set(&mut self) -> Parsed<Vec<Selection>> {
        if self.kind() != TokenKind::LCurly {
            return Err(syntax_error());
        }
        self.nested(|tokens| Ok(tokens.in_braces(Self::selection)?.items))
    }

    fn selection(&mut self) -> Parsed<Selection> {
        let comment = self.comments();
        if !self.eat(TokenKind::Spread)? {
            let alias = self.name()?;
            return Ok(Selection::Field(Field {
                name: if self.eat(TokenKind::Colon)? { self.name()? } else { alias.clone() },
                alias,
                arguments: self.in_parentheses(|tokens| tokens.argument(Variables::Allowed))?,
                directives: self.directives(Variables::Allowed)?,
                selection_set: if self.kind() == TokenKind::LCurly { self.selection_set()? } else { Vec::new() },
                comment,
            }));
        }
        if self.kind() == TokenKind::Name && self.text() != "on" {
            let name = self.name()?;
            return Ok(Selection::Spread(Spread { name, directives: self.directives(Variables::Allowed)?, comment }));
        }
        Ok(Selection::Inline(InlineFragment {
            type_condition: if self.eat_word("on")? { self.name()? } else { String::new() },
            directives: self.directives(Variables::Allowed)?,
            selection_set: self.selection_set()?,
            comment,
        }))
    }

    pub fn directives(&mut self, variables: Variables) -> Parsed<Vec<Directive>> {
        let mut directives = Vec::new();
        while self.eat(TokenKind::At)? {
            let name = self.name()?;
            let arguments = self.in_parentheses(|tokens| tokens.argument(variables))?;
            directives.push(Directive { name, arguments, location: String::new() });
        }
        Ok(directives)
    }

    fn argument(&mut self, variables: Variables) -> Parsed<Argument> {
        let comment = self.comments();
        let name = self.name()?;
        self.expect(TokenKind::Colon)?;
        Ok(Argument { name, value: self.literal(variables)?, comment })
    }

    pub fn default_value(&mut self) -> Parsed<Option<Literal>> {
        self.eat(TokenKind::Eq)?.then(|| self.literal(Variables::Forbidden)).transpose()
    }

    fn literal(&mut self, variables: Variables) -> Parsed<Literal> {
        let kind = match (self.kind(), self.text()) {
            (TokenKind::LBracket, _) => {
                let item =
                    |tokens: &mut Self| Ok(Argument { value: tokens.literal(variables)?, ..Argument::default() });
                return self.collection(LiteralKind::List, TokenKind::RBracket, item);
            }
            (TokenKind::LCurly, _) => {
                return self.collection(LiteralKind::Object, TokenKind::RCurly, |tokens| tokens.argument(variables));
            }
            (TokenKind::Dollar, _) if variables == Variables::Allowed => {
                self.take()?;
                return Ok(Literal { kind: LiteralKind::Variable, raw: self.name()?, ..Literal::default() });
            }
            (TokenKind::Int, _) => LiteralKind::Int,
            (TokenKind::Float, _) => LiteralKind::Float,
            (TokenKind::StringValue, _) if self.is_block_string() => LiteralKind::BlockString,
            (TokenKind::StringValue, _) => LiteralKind::String,
            (TokenKind::Name, "true" | "false") => LiteralKind::Boolean,
            (TokenKind::Name, "null") => LiteralKind::Null,
            (TokenKind::Name, _) => LiteralKind::Enum,
            _ => return Err(syntax_error()),
        };
        Ok(Literal { kind, raw: self.take()?.into_owned(), ..Literal::default() })
    }

    fn collection(
        &mut self,
        kind: LiteralKind,
        close: TokenKind,
        child: impl FnMut(&mut Self) -> Parsed<Argument>,
    ) -> Parsed<Literal> {
        let comment = self.comments();
        self.take()?;
        let children = self.nested(|tokens| tokens.until(close, child))?;
        self.expect(close)?;
        Ok(Literal { kind, children, comment, ..Literal::default() })
    }

    pub fn type_reference(&mut self) -> Parsed<TypeReference> {
        let mut reference = TypeReference::default();
        if self.eat(TokenKind::LBracket)? {
            reference.elem = Some(self.nested(Self::type_reference)?.into());
            self.expect(TokenKind::RBracket)?;
        } else {
            reference.named_type = self.name()?;
        }
        reference.non_null = self.eat(TokenKind::Bang)?;
        Ok(reference)
    }
}

fn all_comments(preamble: &Preamble) -> Comments {
    let groups = [&preamble.before_description_comment, &preamble.after_description_comment];
    Comments { list: groups.into_iter().flat_map(|group| group.list.iter().cloned()).collect() }
}

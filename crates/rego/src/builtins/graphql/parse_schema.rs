//! The grammar of schemas.

use apollo_parser::TokenKind;

use super::ast::{
    Comments, DirectiveDefinition, EnumValue, FieldDefinition, Preamble, RootType, SchemaDefinition, SchemaDocument,
    TypeDefinition, TypeKind,
};
use super::parse_query::Variables;
use super::tokens::{Parsed, Tokens, syntax_error};

const LOCATIONS: [&str; 20] = [
    "QUERY",
    "MUTATION",
    "SUBSCRIPTION",
    "FIELD",
    "FRAGMENT_DEFINITION",
    "FRAGMENT_SPREAD",
    "INLINE_FRAGMENT",
    "VARIABLE_DEFINITION",
    "SCHEMA",
    "SCALAR",
    "OBJECT",
    "FIELD_DEFINITION",
    "ARGUMENT_DEFINITION",
    "INTERFACE",
    "UNION",
    "ENUM",
    "ENUM_VALUE",
    "INPUT_OBJECT",
    "INPUT_FIELD_DEFINITION",
    "DIRECTIVE_DEFINITION",
];

impl Tokens<'_> {
    pub fn schema_document(&mut self) -> Parsed<SchemaDocument> {
        let mut document = SchemaDocument::default();
        while self.kind() != TokenKind::Eof {
            let preamble = self.preamble()?;
            match self.name()?.as_str() {
                "extend" if preamble.description.is_empty() => {
                    let preamble = Preamble { before_description_comment: Comments::default(), ..preamble };
                    self.extension(preamble, &mut document)?
                }
                "schema" => document.schema.push(self.schema_definition(preamble)?),
                "directive" => document.directives.push(self.directive_definition(preamble)?),
                keyword => document.definitions.push(self.type_definition(keyword, preamble, Variables::Forbidden)?),
            }
        }
        document.comment = self.comments();
        Ok(document)
    }

    fn extension(&mut self, preamble: Preamble, document: &mut SchemaDocument) -> Parsed<()> {
        let adds_nothing;
        match self.name()?.as_str() {
            "schema" => {
                let added = self.schema_definition(preamble)?;
                adds_nothing = added.directives.is_empty() && added.operation_types.is_empty();
                document.schema_extension.push(added);
            }
            "directive" => {
                self.expect(TokenKind::At)?;
                let name = self.name()?;
                let directives = self.directives(Variables::Forbidden)?;
                adds_nothing = directives.is_empty();
                let added = DirectiveDefinition { preamble, name, directives, ..DirectiveDefinition::default() };
                document.directive_extensions.push(added);
            }
            keyword => {
                // OPA lets variables through in this one place.
                let variables = if keyword == "input" { Variables::Allowed } else { Variables::Forbidden };
                let added = self.type_definition(keyword, preamble, variables)?;
                adds_nothing = added.interfaces.is_empty()
                    && added.directives.is_empty()
                    && added.fields.is_empty()
                    && added.types.is_empty()
                    && added.enum_values.is_empty();
                document.extensions.push(added);
            }
        }
        if adds_nothing { Err(syntax_error()) } else { Ok(()) }
    }

    fn schema_definition(&mut self, preamble: Preamble) -> Parsed<SchemaDefinition> {
        let directives = self.directives(Variables::Forbidden)?;
        let roots = self.in_braces(Self::root_type)?;
        Ok(SchemaDefinition {
            preamble,
            directives,
            operation_types: roots.items,
            end_of_definition_comment: roots.last_comments,
        })
    }

    fn root_type(&mut self) -> Parsed<RootType> {
        if !matches!(self.text(), "query" | "mutation" | "subscription") {
            return Err(syntax_error());
        }
        let comment = self.comments();
        let operation = self.take()?.into_owned();
        self.expect(TokenKind::Colon)?;
        Ok(RootType { operation, r#type: self.name()?, comment })
    }

    fn directive_definition(&mut self, preamble: Preamble) -> Parsed<DirectiveDefinition> {
        self.expect(TokenKind::At)?;
        let name = self.name()?;
        let arguments = self.in_parentheses(Self::input_definition)?;
        let directives = self.directives(Variables::Forbidden)?;
        let is_repeatable = self.eat_keyword("repeatable")?;
        self.expect_keyword("on")?;
        let locations = self.names_apart_by(TokenKind::Pipe)?;
        if !locations.iter().all(|location| LOCATIONS.contains(&location.as_str())) {
            return Err(syntax_error());
        }
        Ok(DirectiveDefinition { preamble, name, arguments, directives, locations, is_repeatable })
    }

    fn type_definition(&mut self, keyword: &str, preamble: Preamble, variables: Variables) -> Parsed<TypeDefinition> {
        let kind = match keyword {
            "scalar" => TypeKind::Scalar,
            "type" => TypeKind::Object,
            "interface" => TypeKind::Interface,
            "union" => TypeKind::Union,
            "enum" => TypeKind::Enum,
            "input" => TypeKind::InputObject,
            _ => return Err(syntax_error()),
        };
        let name = self.name()?;
        let implements = matches!(kind, TypeKind::Object | TypeKind::Interface) && self.eat_word("implements")?;
        let mut definition = TypeDefinition {
            preamble,
            kind,
            name,
            interfaces: if implements { self.names_apart_by(TokenKind::Amp)? } else { Vec::new() },
            directives: self.directives(variables)?,
            fields: Vec::new(),
            types: Vec::new(),
            enum_values: Vec::new(),
            built_in: false,
            end_of_definition_comment: Comments::default(),
        };
        match kind {
            TypeKind::Scalar => {}
            TypeKind::Union => {
                if self.eat(TokenKind::Eq)? {
                    definition.types = self.names_apart_by(TokenKind::Pipe)?;
                }
            }
            TypeKind::Enum => {
                let values = self.in_braces(Self::enum_value)?;
                definition.enum_values = values.items;
                definition.end_of_definition_comment = values.last_comments;
            }
            TypeKind::Object | TypeKind::Interface | TypeKind::InputObject => {
                let field = if kind == TypeKind::InputObject { Self::input_definition } else { Self::field_definition };
                let fields = self.in_braces(field)?;
                definition.fields = fields.items;
                definition.end_of_definition_comment = fields.last_comments;
            }
        }
        Ok(definition)
    }

    /// The separator may also come before the first name.
    fn names_apart_by(&mut self, separator: TokenKind) -> Parsed<Vec<String>> {
        self.eat(separator)?;
        let mut names = vec![self.name()?];
        while self.eat(separator)? {
            names.push(self.name()?);
        }
        Ok(names)
    }

    /// Inside a definition, OPA drops the comments before an empty description.
    fn member_preamble(&mut self) -> Parsed<Preamble> {
        let mut preamble = self.preamble()?;
        if preamble.description.is_empty() {
            preamble.before_description_comment = Comments::default();
        }
        Ok(preamble)
    }

    fn field_definition(&mut self) -> Parsed<FieldDefinition> {
        let preamble = self.member_preamble()?;
        let name = self.name()?;
        let arguments = self.in_parentheses(Self::input_definition)?;
        self.expect(TokenKind::Colon)?;
        let r#type = self.type_reference()?;
        let directives = self.directives(Variables::Forbidden)?;
        Ok(FieldDefinition { preamble, name, arguments, r#type, default_value: None, directives })
    }

    fn input_definition(&mut self) -> Parsed<FieldDefinition> {
        let preamble = self.member_preamble()?;
        let name = self.name()?;
        self.expect(TokenKind::Colon)?;
        let r#type = self.type_reference()?;
        let default_value = self.default_value()?;
        let directives = self.directives(Variables::Forbidden)?;
        Ok(FieldDefinition { preamble, name, arguments: Vec::new(), r#type, default_value, directives })
    }

    fn enum_value(&mut self) -> Parsed<EnumValue> {
        let preamble = self.member_preamble()?;
        Ok(EnumValue { preamble, name: self.name()?, directives: self.directives(Variables::Forbidden)? })
    }
}

//! GraphQL documents. Written as JSON, they are the ASTs that OPA gives to a policy and takes from it.

use serde::{Deserialize, Deserializer, Serialize};

/// The comments that stand together before something.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Comments {
    pub list: Vec<Comment>,
}

impl Comments {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Comment {
    /// With its `#`.
    pub value: String,
}

/// A named type or a list. A list has `elem`, and an empty `named_type`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TypeReference {
    pub named_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elem: Option<Box<TypeReference>>,
    pub non_null: bool,
}

impl TypeReference {
    /// The name inside all lists.
    pub fn name(&self) -> &str {
        match &self.elem {
            Some(elem) if self.named_type.is_empty() => elem.name(),
            _ => &self.named_type,
        }
    }

    /// Whether a value of this type may stand where `expected` is asked for.
    pub fn fits(&self, expected: &Self) -> bool {
        (self.non_null || !expected.non_null) && self.fits_unless_null(expected)
    }

    pub fn fits_unless_null(&self, expected: &Self) -> bool {
        let items_fit = |elem: &Self| expected.elem.as_deref().is_some_and(|expected| elem.fits(expected));
        self.named_type == expected.named_type && self.elem.as_deref().is_none_or(items_fit)
    }
}

/// Policies see these as the numbers 0 to 9.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "usize", try_from = "usize")]
pub enum LiteralKind {
    #[default]
    Variable,
    Int,
    Float,
    String,
    BlockString,
    Boolean,
    Null,
    Enum,
    List,
    Object,
}

impl From<LiteralKind> for usize {
    fn from(kind: LiteralKind) -> Self {
        kind as Self
    }
}

impl TryFrom<usize> for LiteralKind {
    type Error = &'static str;

    fn try_from(number: usize) -> Result<Self, Self::Error> {
        use LiteralKind::*;
        let kinds = [Variable, Int, Float, String, BlockString, Boolean, Null, Enum, List, Object];
        kinds.get(number).copied().ok_or("unknown kind of value")
    }
}

/// An argument's value, or a default.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Literal {
    pub kind: LiteralKind,
    pub raw: String,
    /// An object's fields, or a list's items with empty names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Argument>,
    #[serde(skip_serializing_if = "Comments::is_empty")]
    pub comment: Comments,
    pub expected_type_has_default: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Argument {
    pub name: String,
    pub value: Literal,
    #[serde(skip_serializing_if = "Comments::is_empty")]
    pub comment: Comments,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Directive {
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<Argument>,
    pub location: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct QueryDocument {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operations: Vec<Operation>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fragments: Vec<Fragment>,
}

/// What has `skip_deserializing`, here and below, OPA loses when it reads an AST back.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Operation {
    #[serde(skip_deserializing)]
    pub description: String,
    /// `query`, `mutation` or `subscription`.
    pub operation: String,
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variable_definitions: Vec<Variable>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selection_set: Vec<Selection>,
    #[serde(skip_deserializing, skip_serializing_if = "Comments::is_empty")]
    pub comment: Comments,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Variable {
    pub description: String,
    /// Without its `$`.
    pub variable: String,
    pub r#type: TypeReference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_value: Option<Literal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
    #[serde(skip_serializing_if = "Comments::is_empty")]
    pub comment: Comments,
    pub used: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Fragment {
    #[serde(skip_deserializing)]
    pub description: String,
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variable_definition: Vec<Variable>,
    pub type_condition: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selection_set: Vec<Selection>,
    #[serde(skip_deserializing, skip_serializing_if = "Comments::is_empty")]
    pub comment: Comments,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Selection {
    Field(Field),
    Spread(Spread),
    Inline(InlineFragment),
}

/// OPA reads every selection back as a field, so a query with fragments is valid only as text.
impl<'de> Deserialize<'de> for Selection {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Field::deserialize(deserializer).map(Self::Field)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Field {
    pub alias: String,
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<Argument>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selection_set: Vec<Selection>,
    #[serde(skip_deserializing, skip_serializing_if = "Comments::is_empty")]
    pub comment: Comments,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Spread {
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
    #[serde(skip_serializing_if = "Comments::is_empty")]
    pub comment: Comments,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct InlineFragment {
    /// Empty if it has none.
    pub type_condition: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
    pub selection_set: Vec<Selection>,
    #[serde(skip_serializing_if = "Comments::is_empty")]
    pub comment: Comments,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SchemaDocument {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schema: Vec<SchemaDefinition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schema_extension: Vec<SchemaDefinition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<DirectiveDefinition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directive_extensions: Vec<DirectiveDefinition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub definitions: Vec<TypeDefinition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<TypeDefinition>,
    #[serde(skip_serializing_if = "Comments::is_empty")]
    pub comment: Comments,
}

/// A definition's description, and the comments around that.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Preamble {
    #[serde(skip_serializing_if = "Comments::is_empty")]
    pub before_description_comment: Comments,
    pub description: String,
    #[serde(skip_serializing_if = "Comments::is_empty")]
    pub after_description_comment: Comments,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SchemaDefinition {
    #[serde(flatten)]
    pub preamble: Preamble,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operation_types: Vec<RootType>,
    #[serde(skip_serializing_if = "Comments::is_empty")]
    pub end_of_definition_comment: Comments,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RootType {
    pub operation: String,
    pub r#type: String,
    #[serde(skip_serializing_if = "Comments::is_empty")]
    pub comment: Comments,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TypeKind {
    Scalar,
    Object,
    Interface,
    Union,
    Enum,
    InputObject,
}

impl TypeKind {
    pub fn is_leaf(self) -> bool {
        matches!(self, Self::Scalar | Self::Enum)
    }

    pub fn is_composite(self) -> bool {
        matches!(self, Self::Object | Self::Interface | Self::Union)
    }

    pub fn is_input(self) -> bool {
        !self.is_composite()
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TypeDefinition {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub kind: TypeKind,
    #[serde(default)]
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldDefinition>,
    /// A union's members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub enum_values: Vec<EnumValue>,
    #[serde(default)]
    pub built_in: bool,
    #[serde(default, skip_serializing_if = "Comments::is_empty")]
    pub end_of_definition_comment: Comments,
}

impl TypeDefinition {
    pub fn field(&self, name: &str) -> Option<&FieldDefinition> {
        self.fields.iter().find(|field| field.name == name)
    }
}

/// Of a field, an input field or an argument.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct FieldDefinition {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<FieldDefinition>,
    pub r#type: TypeReference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_value: Option<Literal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
}

impl FieldDefinition {
    pub fn is_required(&self) -> bool {
        self.r#type.non_null && self.default_value.is_none()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct EnumValue {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DirectiveDefinition {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<FieldDefinition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directives: Vec<Directive>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub locations: Vec<String>,
    pub is_repeatable: bool,
}

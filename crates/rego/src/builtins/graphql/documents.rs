//! Documents from a policy's text or AST, and their ASTs for a policy.

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tokens::{Parsed, Tokens};
use crate::builtins::args::{undefined, unsupported};
use crate::builtins::json::marshal;
use crate::builtins::size::check_tree;
use crate::builtins::{BuiltinError, BuiltinResult, Context};
use crate::value::bytes::strict_text;
use crate::value::{Value, as_str, json, object};

/// About what a value takes for each byte of an AST's JSON.
pub const VALUE_BYTES_PER_JSON_BYTE: usize = 8;

/// The keys of ASTs.
const KEYS: &str = "AfterDescriptionComment Alias Arguments BeforeDescriptionComment BuiltIn Children Comment \
    DefaultValue Definitions Description DirectiveExtensions Directives Elem EndOfDefinitionComment EnumValues \
    ExpectedTypeHasDefault Extensions Fields Fragments Interfaces IsRepeatable Kind List Location Locations Name \
    NamedType NonNull Operation OperationTypes Operations Raw Schema SchemaExtension SelectionSet Type TypeCondition \
    Types Used Value Variable VariableDefinition VariableDefinitions";

/// A query or a schema as a policy gives it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Written {
    Text(Arc<str>),
    /// An AST, as JSON.
    Ast(Arc<str>),
}

impl Written {
    pub fn of(context: &Context, argument: &Value) -> Result<Self, BuiltinError> {
        match argument {
            Value::String(text) => Ok(Self::Text(text.clone())),
            Value::Object(_) => {
                check_tree(context, argument, 0, 0)?;
                let json = marshal(context, &without_nulls(argument)?, None)?;
                Ok(Self::Ast(as_str(&json).unwrap_or_default().into()))
            }
            _ => Err(undefined("operand must be a string or an object")),
        }
    }

    pub fn text(&self) -> &str {
        let (Self::Text(text) | Self::Ast(text)) = self;
        text
    }

    pub fn read<T: DeserializeOwned>(
        &self,
        context: &Context,
        grammar: impl FnOnce(&mut Tokens) -> Parsed<T>,
    ) -> Result<T, BuiltinError> {
        let text = &*strict_text(self.text()).ok_or_else(|| unsupported("graphql: a document is not UTF-8"))?;
        match self {
            Self::Text(_) => grammar(&mut Tokens::new(context, text)?),
            Self::Ast(_) => {
                context.reserve(text.len().saturating_mul(VALUE_BYTES_PER_JSON_BYTE))?;
                // serde's own message may quote the document.
                serde_json::from_str(text).map_err(|_| unsupported("graphql: an object is no AST, or nests too deep"))
            }
        }
    }
}

/// OPA takes a null for a missing key. It also reads some keys in any letter case, and others not.
fn without_nulls(ast: &Value) -> BuiltinResult {
    static KNOWN: LazyLock<HashSet<&str>> = LazyLock::new(|| KEYS.split(' ').collect());
    let is_misspelt = |key: &str| !KNOWN.contains(key) && KNOWN.iter().any(|known| known.eq_ignore_ascii_case(key));
    match ast {
        Value::Array(items) => Ok(items.iter().map(without_nulls).collect::<Result<Vec<_>, _>>()?.into()),
        Value::Object(members) => {
            let mut kept = Vec::new();
            for (key, member) in members.iter().filter(|(_, member)| **member != Value::Null) {
                if as_str(key).is_some_and(is_misspelt) {
                    return Err(unsupported("graphql: an AST has a key in another letter case"));
                }
                kept.push((key.clone(), without_nulls(member)?));
            }
            Ok(object(kept))
        }
        _ => Ok(ast.clone()),
    }
}

pub fn to_json(document: &impl Serialize) -> Result<Vec<u8>, BuiltinError> {
    serde_json::to_vec(document).map_err(|error| unsupported(format!("graphql: {error}")))
}

/// The value of what [`to_json`] wrote.
pub fn to_value(context: &Context, json: &[u8]) -> BuiltinResult {
    context.reserve(json.len().saturating_mul(VALUE_BYTES_PER_JSON_BYTE))?;
    json::parse(json).map_err(|error| unsupported(format!("graphql: {error}")))
}

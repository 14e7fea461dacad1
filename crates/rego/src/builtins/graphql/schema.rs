//! A schema's definitions and extensions, merged and found by name.

use foldhash::{HashMap, HashSet};

use super::ast::{Directive, DirectiveDefinition, FieldDefinition, SchemaDocument, TypeDefinition, TypeKind};
use super::tokens::Tokens;
use super::verdict::{Verdict, require, require_unique};
use crate::builtins::args::undefined;
use crate::builtins::{BuiltinError, Context};

/// The first is a field of every type, and the others are fields of the query type.
const META_FIELDS: &str = "type Meta { __typename: String, __schema: __Schema!, __type(name: String!): __Type }";

#[derive(Default)]
pub struct Schema {
    pub types: HashMap<String, TypeDefinition>,
    pub directives: HashMap<String, DirectiveDefinition>,
    /// The name of each operation's type.
    roots: HashMap<String, String>,
    /// A union's members, an interface's implementers, or an object type itself.
    possible_types: HashMap<String, HashSet<String>>,
    meta_fields: Vec<FieldDefinition>,
}

impl Schema {
    /// Undefined if the parts do not fit together. The rest of its validity is for `check_schema` to say.
    pub fn merge(context: &Context, document: &SchemaDocument) -> Result<Self, BuiltinError> {
        let built_in = Tokens::new(context, include_str!("built_in.graphql"))?.schema_document()?;
        let meta = Tokens::new(context, META_FIELDS)?.schema_document()?;
        let meta_fields = meta.definitions.into_iter().flat_map(|meta| meta.fields).collect();
        let mut schema = Self { meta_fields, ..Self::default() };
        schema.add_directives(context, built_in.directives, document)?;
        schema.add_types(context, built_in.definitions, document)?;
        schema.add_roots(document)?;
        schema.add_possible_types();
        Ok(schema)
    }

    fn add_types(&mut self, context: &Context, built_in: Vec<TypeDefinition>, document: &SchemaDocument) -> Verdict {
        let built_in = built_in.into_iter().map(|definition| TypeDefinition { built_in: true, ..definition });
        for definition in built_in.chain(document.definitions.iter().cloned()) {
            context.tick()?;
            require(self.types.insert(definition.name.clone(), definition).is_none(), "a type is defined twice")?;
        }
        for extension in document.extensions.iter().cloned() {
            context.tick()?;
            let Some(base) = self.types.get_mut(&extension.name) else {
                self.types.insert(extension.name.clone(), TypeDefinition { built_in: false, ..extension });
                continue;
            };
            require(base.kind == extension.kind, "an extension is of another kind than its type")?;
            base.directives.extend(extension.directives);
            base.interfaces.extend(extension.interfaces);
            base.fields.extend(extension.fields);
            base.types.extend(extension.types);
            base.enum_values.extend(extension.enum_values);
        }
        Ok(())
    }

    fn add_directives(
        &mut self,
        context: &Context,
        built_in: Vec<DirectiveDefinition>,
        document: &SchemaDocument,
    ) -> Verdict {
        for definition in built_in.iter().chain(&document.directives) {
            context.tick()?;
            let is_new = self.directives.insert(definition.name.clone(), definition.clone()).is_none();
            let is_built_in = built_in.iter().any(|standard| standard.name == definition.name);
            require(is_new || is_built_in, "a directive is defined twice")?;
        }
        for extension in &document.directive_extensions {
            let base = self.directives.get_mut(&extension.name).ok_or_else(|| undefined("unknown directive"))?;
            base.directives.extend(extension.directives.iter().cloned());
        }
        Ok(())
    }

    fn add_roots(&mut self, document: &SchemaDocument) -> Verdict {
        require(document.schema.len() <= 1, "the schema is defined twice")?;
        for root in document.schema.iter().chain(&document.schema_extension).flat_map(|part| &part.operation_types) {
            let is_new = self.roots.insert(root.operation.clone(), root.r#type.clone()).is_none();
            require(is_new, "an operation has two types")?;
        }
        for name in ["Query", "Mutation", "Subscription"] {
            if document.schema.is_empty() && self.types.contains_key(name) {
                self.roots.entry(name.to_lowercase()).or_insert_with(|| name.into());
            }
        }
        for name in self.roots.values() {
            require(self.named(name)?.kind == TypeKind::Object, "an operation's type is not an object type")?;
        }
        Ok(())
    }

    fn add_possible_types(&mut self) {
        for (name, definition) in &self.types {
            let own = self.possible_types.entry(name.clone()).or_default();
            match definition.kind {
                TypeKind::Union => own.extend(definition.types.iter().cloned()),
                TypeKind::Object => own.extend([name.clone()]),
                _ => {}
            }
            for interface in &definition.interfaces {
                self.possible_types.entry(interface.clone()).or_default().insert(name.clone());
            }
        }
    }

    pub fn named(&self, name: &str) -> Result<&TypeDefinition, BuiltinError> {
        self.types.get(name).ok_or_else(|| undefined("unknown type"))
    }

    /// A directive that may stand at `location`.
    pub fn directive(&self, name: &str, location: &str) -> Result<&DirectiveDefinition, BuiltinError> {
        let definition = self.directives.get(name).ok_or_else(|| undefined("unknown directive"))?;
        require(definition.locations.iter().any(|allowed| allowed == location), "a directive is out of place")?;
        Ok(definition)
    }

    /// But of those that are `repeatable`.
    pub fn require_no_repeats(&self, directives: &[Directive]) -> Verdict {
        let is_single = |name: &&String| !self.directives.get(*name).is_some_and(|known| known.is_repeatable);
        require_unique(directives.iter().map(|directive| &directive.name).filter(is_single))
    }

    pub fn root(&self, operation: &str) -> Result<&TypeDefinition, BuiltinError> {
        self.named(self.roots.get(operation).ok_or_else(|| undefined("the schema has no such operation"))?)
    }

    /// A field that can be selected on `parent`.
    pub fn field<'a>(&'a self, parent: &'a TypeDefinition, name: &str) -> Result<&'a FieldDefinition, BuiltinError> {
        let meta_field = || {
            let is_offered = name == "__typename" || self.roots.get("query") == Some(&parent.name);
            self.meta_fields.iter().find(|field| is_offered && field.name == name)
        };
        parent.field(name).or_else(meta_field).ok_or_else(|| undefined("unknown field"))
    }

    pub fn is_possible_type(&self, of: &str, name: &str) -> bool {
        self.possible_types.get(of).is_some_and(|possible| possible.contains(name))
    }

    /// Whether something can be of both types.
    pub fn overlap(&self, one: &str, other: &str) -> bool {
        let both = self.possible_types.get(one).zip(self.possible_types.get(other));
        both.is_some_and(|(one, other)| !one.is_disjoint(other))
    }
}

//! Whether a schema is valid, by the rules that OPA applies. Unlike the specification, they leave the types of
//! defaults and of directives' arguments alone.

use foldhash::HashMap;

use super::ast::{
    Directive, DirectiveDefinition, FieldDefinition, Literal, LiteralKind, SchemaDocument, TypeDefinition, TypeKind,
    TypeReference,
};
use super::schema::Schema;
use super::verdict::{Verdict, require, require_unique};
use crate::builtins::Context;
use crate::builtins::args::undefined;

/// `schema` is what `document` merges to.
pub fn check_schema(context: &Context, document: &SchemaDocument, schema: &Schema) -> Verdict {
    let checker = SchemaChecker { context, schema };
    for part in document.schema.iter().chain(&document.schema_extension) {
        checker.directives(&part.directives, "SCHEMA")?;
    }
    schema.types.values().try_for_each(|definition| checker.type_definition(definition))?;
    schema.directives.values().try_for_each(|definition| checker.directive_definition(definition))?;
    checker.inputs_can_be_written()
}

struct SchemaChecker<'a> {
    context: &'a Context,
    schema: &'a Schema,
}

impl SchemaChecker<'_> {
    fn type_definition(&self, definition: &TypeDefinition) -> Verdict {
        if !definition.built_in {
            require_unreserved(&definition.name)?;
        }
        let (location, members) = match definition.kind {
            TypeKind::Scalar => ("SCALAR", None),
            TypeKind::Object => ("OBJECT", Some(definition.fields.len())),
            TypeKind::Interface => ("INTERFACE", Some(definition.fields.len())),
            TypeKind::Union => ("UNION", Some(definition.types.len())),
            TypeKind::Enum => ("ENUM", Some(definition.enum_values.len())),
            TypeKind::InputObject => ("INPUT_OBJECT", Some(definition.fields.len())),
        };
        require(members != Some(0), "a type is empty")?;
        // Each extension may repeat a directive, so they are checked one by one.
        definition.directives.iter().try_for_each(|directive| self.directive(directive, location))?;
        if definition.kind == TypeKind::InputObject {
            self.inputs(&definition.fields, "INPUT_FIELD_DEFINITION")?;
        } else {
            self.output_fields(&definition.fields)?;
        }
        require_unique(&definition.types)?;
        for member in &definition.types {
            require(self.schema.named(member)?.kind == TypeKind::Object, "a union's member is not an object type")?;
        }
        require_unique(definition.enum_values.iter().map(|value| &value.name))?;
        for value in &definition.enum_values {
            require_unreserved(&value.name)?;
            require(!matches!(value.name.as_str(), "true" | "false" | "null"), "an enum's value is a keyword")?;
            self.directives(&value.directives, "ENUM_VALUE")?;
        }
        require_unique(&definition.interfaces)?;
        definition.interfaces.iter().try_for_each(|name| self.implementation(definition, self.schema.named(name)?))
    }

    fn output_fields(&self, fields: &[FieldDefinition]) -> Verdict {
        require_unique(fields.iter().map(|field| &field.name))?;
        for field in fields {
            require_unreserved(&field.name)?;
            let kind = self.schema.named(field.r#type.name())?.kind;
            require(kind != TypeKind::InputObject, "a field has an input type")?;
            self.inputs(&field.arguments, "ARGUMENT_DEFINITION")?;
            self.directives(&field.directives, "FIELD_DEFINITION")?;
        }
        Ok(())
    }

    /// Arguments, or the fields of an input object.
    fn inputs(&self, inputs: &[FieldDefinition], location: &str) -> Verdict {
        self.context.tick()?;
        require_unique(inputs.iter().map(|input| &input.name))?;
        for input in inputs {
            require_unreserved(&input.name)?;
            require(self.schema.named(input.r#type.name())?.kind.is_input(), "an input has an output type")?;
            input.default_value.iter().try_for_each(require_unique_fields)?;
            self.directives(&input.directives, location)?;
        }
        Ok(())
    }

    fn implementation(&self, definition: &TypeDefinition, interface: &TypeDefinition) -> Verdict {
        require(interface.kind == TypeKind::Interface, "a type implements what is no interface")?;
        require(interface.name != definition.name, "an interface implements itself")?;
        for inherited in &interface.interfaces {
            self.context.tick()?;
            require(definition.interfaces.contains(inherited), "a type leaves out an interface of its interface")?;
        }
        for promised in &interface.fields {
            self.context.tick()?;
            let field = definition.field(&promised.name).ok_or_else(|| undefined("an interface's field is missing"))?;
            require(self.is_subtype(&field.r#type, &promised.r#type), "a field's type is not its interface's")?;
            for wanted in &promised.arguments {
                self.context.tick()?;
                let accepts = |own: &FieldDefinition| own.name == wanted.name && wanted.r#type.fits(&own.r#type);
                require(field.arguments.iter().any(accepts), "an interface's argument is missing")?;
            }
            for own in field.arguments.iter().filter(|own| own.is_required()) {
                self.context.tick()?;
                let is_promised = promised.arguments.iter().any(|wanted| wanted.name == own.name);
                require(is_promised, "a field requires more arguments than its interface's")?;
            }
        }
        Ok(())
    }

    fn is_subtype(&self, narrow: &TypeReference, wide: &TypeReference) -> bool {
        let inner_fits = match (&narrow.elem, &wide.elem) {
            (Some(narrow), Some(wide)) => self.is_subtype(narrow, wide),
            (None, None) => {
                narrow.named_type == wide.named_type
                    || self.schema.is_possible_type(&wide.named_type, &narrow.named_type)
            }
            _ => false,
        };
        inner_fits && (narrow.non_null || !wide.non_null)
    }

    fn directive_definition(&self, definition: &DirectiveDefinition) -> Verdict {
        require_unreserved(&definition.name)?;
        self.directives(&definition.directives, "DIRECTIVE_DEFINITION")?;
        self.inputs(&definition.arguments, "ARGUMENT_DEFINITION")?;
        let on_arguments = definition.arguments.iter().flat_map(|argument| &argument.directives);
        let mut used = definition.directives.iter().chain(on_arguments);
        require(used.all(|directive| directive.name != definition.name), "a directive refers to itself")
    }

    fn directives(&self, directives: &[Directive], location: &str) -> Verdict {
        directives.iter().try_for_each(|directive| self.directive(directive, location))?;
        self.schema.require_no_repeats(directives)
    }

    fn directive(&self, directive: &Directive, location: &str) -> Verdict {
        let definition = self.schema.directive(&directive.name, location)?;
        require_unique(directive.arguments.iter().map(|argument| &argument.name))?;
        for given in &directive.arguments {
            self.context.tick()?;
            require(definition.arguments.iter().any(|known| known.name == given.name), "unknown argument")?;
            require_unique_fields(&given.value)?;
        }
        for required in definition.arguments.iter().filter(|argument| argument.is_required()) {
            self.context.tick()?;
            let given = directive.arguments.iter().find(|given| given.name == required.name);
            require(given.is_some_and(|given| given.value.kind != LiteralKind::Null), "an argument is missing")?;
        }
        Ok(())
    }

    /// No input object may have to contain itself. Those that need no other are struck out until none is left.
    fn inputs_can_be_written(&self) -> Verdict {
        let mut open_needs = HashMap::<&str, usize>::default();
        let mut needed_by = HashMap::<&str, Vec<&str>>::default();
        for input in self.schema.types.values().filter(|definition| definition.kind == TypeKind::InputObject) {
            let count = open_needs.entry(&input.name).or_default();
            for field in input.fields.iter().filter(|field| field.r#type.non_null && field.r#type.elem.is_none()) {
                if self.schema.named(field.r#type.name())?.kind == TypeKind::InputObject {
                    *count += 1;
                    needed_by.entry(field.r#type.name()).or_default().push(&input.name);
                }
            }
        }
        let mut writable: Vec<&str> =
            open_needs.iter().filter(|(_, count)| **count == 0).map(|(name, _)| *name).collect();
        while let Some(name) = writable.pop() {
            for outer in needed_by.remove(name).unwrap_or_default() {
                let count = open_needs.entry(outer).or_default();
                *count -= 1;
                if *count == 0 {
                    writable.push(outer);
                }
            }
        }
        require(needed_by.is_empty(), "an input object has to contain itself")
    }
}

fn require_unreserved(name: &str) -> Verdict {
    require(!name.starts_with("__"), "a name starts with two underscores")
}

fn require_unique_fields(literal: &Literal) -> Verdict {
    if literal.kind == LiteralKind::Object {
        require_unique(literal.children.iter().map(|child| &child.name))?;
    }
    literal.children.iter().try_for_each(|child| require_unique_fields(&child.value))
}

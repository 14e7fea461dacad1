//! Whether the arguments and directives in a query are what the schema asks for.

use super::ast::{
    Argument, Directive, FieldDefinition, Literal, LiteralKind, TypeDefinition, TypeKind, TypeReference, Variable,
};
use super::schema::Schema;
use super::verdict::{Verdict, require, require_unique};
use crate::builtins::Context;
use crate::builtins::args::undefined;

const BUILT_IN_SCALARS: [&str; 5] = ["Boolean", "Float", "ID", "Int", "String"];

/// What is asked of a value where it stands.
#[derive(Clone, Copy, Default)]
pub struct Position<'a> {
    /// `None` inside a custom scalar, which can be anything.
    expected: Option<&'a TypeReference>,
    has_default: bool,
    in_one_of: bool,
    /// OPA reads every number in a value whose type it knows, even in a field of a custom scalar.
    numbers_are_read: bool,
}

impl<'a> Position<'a> {
    pub fn of_type(expected: &'a TypeReference) -> Self {
        Self { expected: Some(expected), ..Self::default() }
    }

    pub fn accept(&self, variable: &Variable) -> Verdict {
        let is_defaulted = self.has_default || is_given(variable.default_value.as_ref());
        let fits = |expected| {
            if is_defaulted { variable.r#type.fits_unless_null(expected) } else { variable.r#type.fits(expected) }
        };
        require(self.expected.is_none_or(fits), "a variable is of the wrong type")?;
        require(!self.in_one_of || variable.r#type.non_null, "a variable in a @oneOf input may be null")?;
        require(!self.numbers_are_read || variable.default_value.iter().all(is_in_range), "a number is out of range")
    }
}

/// A variable in the place of a value.
pub struct VariableUse<'a> {
    pub name: &'a str,
    pub position: Position<'a>,
}

/// Checks values, and collects their variables, which each operation defines for itself.
pub struct ValueChecker<'a> {
    pub context: &'a Context,
    pub schema: &'a Schema,
    pub variable_uses: Vec<VariableUse<'a>>,
}

impl<'a> ValueChecker<'a> {
    pub fn directives(&mut self, directives: &'a [Directive], location: &str) -> Verdict {
        self.schema.require_no_repeats(directives)?;
        directives.iter().try_for_each(|directive| {
            self.arguments(&directive.arguments, &self.schema.directive(&directive.name, location)?.arguments)
        })
    }

    pub fn arguments(&mut self, given: &'a [Argument], defined: &'a [FieldDefinition]) -> Verdict {
        self.members(given, defined, Position::default())
    }

    /// Arguments, or the fields of an input object. Each stands at `shared`, but for its own type and default.
    fn members(&mut self, given: &'a [Argument], defined: &'a [FieldDefinition], shared: Position<'a>) -> Verdict {
        self.context.tick()?;
        require_unique(given.iter().map(|member| &member.name))?;
        for member in given {
            let definition = defined.iter().find(|definition| definition.name == member.name);
            let definition = definition.ok_or_else(|| undefined("unknown argument or input field"))?;
            let has_default = is_given(definition.default_value.as_ref());
            self.value(&member.value, Position { expected: Some(&definition.r#type), has_default, ..shared })?;
        }
        let is_there = |required: &FieldDefinition| given.iter().any(|member| member.name == required.name);
        require(defined.iter().filter(|member| member.is_required()).all(is_there), "a required input is missing")
    }

    pub fn value(&mut self, value: &'a Literal, mut position: Position<'a>) -> Verdict {
        self.context.tick()?;
        let definition = position.expected.map(|expected| self.schema.named(expected.name())).transpose()?;
        let is_custom_scalar =
            |named: &&TypeDefinition| named.kind == TypeKind::Scalar && !BUILT_IN_SCALARS.contains(&&*named.name);
        let definition = definition.filter(|named| !is_custom_scalar(named));
        position.numbers_are_read |= definition.is_some();
        let inner = Position { numbers_are_read: position.numbers_are_read, ..Position::default() };
        match (value.kind, definition) {
            (LiteralKind::Variable, _) => {
                self.variable_uses.push(VariableUse { name: &value.raw, position });
                Ok(())
            }
            (LiteralKind::Null, _) => {
                let may_be_null = !position.in_one_of && position.expected.is_none_or(|expected| !expected.non_null);
                require(may_be_null, "a value is null")
            }
            (LiteralKind::List, _) => {
                let expected = position.expected.and_then(|list| list.elem.as_deref());
                require(expected.is_some() || definition.is_none(), "a value is a list")?;
                value.children.iter().try_for_each(|item| self.value(&item.value, Position { expected, ..inner }))
            }
            (LiteralKind::Object, Some(definition)) => {
                let in_one_of = definition.directives.iter().any(|directive| directive.name == "oneOf");
                require(!in_one_of || value.children.len() == 1, "a @oneOf input does not have one field")?;
                self.members(&value.children, &definition.fields, Position { in_one_of, ..inner })
            }
            (LiteralKind::Object, None) => {
                require_unique(value.children.iter().map(|member| &member.name))?;
                value.children.iter().try_for_each(|member| self.value(&member.value, inner))
            }
            (_, definition) => {
                require(!position.numbers_are_read || is_in_range(value), "a number is out of range")?;
                require(definition.is_none_or(|named| is_of_type(value, named)), "a value is of the wrong type")
            }
        }
    }
}

fn is_given(default: Option<&Literal>) -> bool {
    default.is_some_and(|default| default.kind != LiteralKind::Null)
}

/// OPA allows an `Int` 64 bits, where the specification has 32.
fn is_in_range(value: &Literal) -> bool {
    match value.kind {
        LiteralKind::Int => value.raw.parse::<i64>().is_ok(),
        LiteralKind::Float => value.raw.parse::<f64>().is_ok_and(f64::is_finite),
        _ => value.children.iter().all(|child| is_in_range(&child.value)),
    }
}

fn is_of_type(scalar: &Literal, definition: &TypeDefinition) -> bool {
    match (scalar.kind, definition.name.as_str()) {
        (LiteralKind::Enum, _) => definition.enum_values.iter().any(|known| known.name == scalar.raw),
        (LiteralKind::Int, "Int" | "Float" | "ID")
        | (LiteralKind::Float, "Float")
        | (LiteralKind::String | LiteralKind::BlockString, "String" | "ID")
        | (LiteralKind::Boolean, "Boolean") => true,
        _ => false,
    }
}

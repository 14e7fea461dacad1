//! Fields that have one name in the response must be able to share it.

use foldhash::HashSet;

use super::ast::{Argument, Field, Selection, TypeDefinition, TypeKind, TypeReference};
use super::fragments::{Fragments, Selected};
use super::schema::Schema;
use super::verdict::{Verdict, require};
use crate::builtins::{BuiltinError, Context};

pub struct MergeChecker<'a> {
    context: &'a Context,
    schema: &'a Schema,
    fragments: &'a Fragments<'a>,
    /// Without this, fragments that spread one another twice would take exponential time.
    compared: HashSet<Comparison>,
}

#[derive(PartialEq, Eq, Hash)]
struct Comparison {
    fields: [*const Field; 2],
    exclusive: bool,
}

impl<'a> MergeChecker<'a> {
    pub fn new(context: &'a Context, schema: &'a Schema, fragments: &'a Fragments<'a>) -> Self {
        Self { context, schema, fragments, compared: HashSet::default() }
    }

    pub fn selection_set(&mut self, parent: &'a TypeDefinition, selections: &'a [Selection]) -> Verdict {
        let fields = self.by_response_name(parent, selections)?;
        for mut namesakes in fields.chunk_by(|one, next| response_name(one) == response_name(next)) {
            while let [one, others @ ..] = namesakes {
                others.iter().try_for_each(|other| self.pair(*one, *other, false))?;
                namesakes = others;
            }
        }
        Ok(())
    }

    fn by_response_name(
        &self,
        parent: &'a TypeDefinition,
        selections: &'a [Selection],
    ) -> Result<Vec<Selected<'a>>, BuiltinError> {
        let mut fields = self.fragments.fields(parent, selections)?;
        fields.sort_by_key(response_name);
        Ok(fields)
    }

    /// Fields are `exclusive` if no object can have both. Then only the shapes of their values have to agree.
    fn pair(&mut self, one: Selected<'a>, other: Selected<'a>, exclusive: bool) -> Verdict {
        self.context.tick()?;
        if std::ptr::eq(one.field, other.field) {
            return Ok(());
        }
        let on_objects = one.parent.kind == TypeKind::Object && other.parent.kind == TypeKind::Object;
        let exclusive = exclusive || (on_objects && one.parent.name != other.parent.name);
        let is_same_call =
            || one.field.name == other.field.name && same_members(&one.field.arguments, &other.field.arguments);
        require(exclusive || is_same_call(), "different fields have one name")?;

        let one_type = &self.schema.field(one.parent, &one.field.name)?.r#type;
        let other_type = &self.schema.field(other.parent, &other.field.name)?.r#type;
        let one_inner = self.schema.named(one_type.name())?;
        let other_inner = self.schema.named(other_type.name())?;
        let has_leaf = one_inner.kind.is_leaf() || other_inner.kind.is_leaf();
        let shapes_agree = same_wrapping(one_type, other_type) && (!has_leaf || one_inner.name == other_inner.name);
        require(shapes_agree, "fields of different types have one name")?;
        if has_leaf || !self.compared.insert(Comparison { fields: [one.field, other.field], exclusive }) {
            return Ok(());
        }

        let others = self.by_response_name(other_inner, &other.field.selection_set)?;
        for inner in self.fragments.fields(one_inner, &one.field.selection_set)? {
            let name = response_name(&inner);
            let first = others.partition_point(|other| response_name(other) < name);
            for namesake in others.iter().skip(first).take_while(|other| response_name(other) == name) {
                self.pair(inner, *namesake, exclusive)?;
            }
        }
        Ok(())
    }
}

fn response_name<'a>(selected: &Selected<'a>) -> &'a str {
    if selected.field.alias.is_empty() { &selected.field.name } else { &selected.field.alias }
}

fn same_wrapping(one: &TypeReference, other: &TypeReference) -> bool {
    let inner_agrees = match (&one.elem, &other.elem) {
        (Some(one), Some(other)) => same_wrapping(one, other),
        (one, other) => one.is_none() && other.is_none(),
    };
    inner_agrees && one.non_null == other.non_null
}

/// In any order. A list's items have no names, so the sort leaves them in theirs.
fn same_members(one: &[Argument], other: &[Argument]) -> bool {
    fn sorted(members: &[Argument]) -> Vec<&Argument> {
        let mut members: Vec<&Argument> = members.iter().collect();
        members.sort_by_key(|member| &member.name);
        members
    }
    let same = |(one, other): (&Argument, &Argument)| {
        one.name == other.name
            && one.value.kind == other.value.kind
            && one.value.raw == other.value.raw
            && same_members(&one.value.children, &other.value.children)
    };
    one.len() == other.len() && sorted(one).into_iter().zip(sorted(other)).all(same)
}

//! A query's fragments, once it is known that following them ends.

use foldhash::{HashMap, HashSet};

use super::ast::{Field, Fragment, QueryDocument, Selection, TypeDefinition};
use super::schema::Schema;
use super::verdict::{require, require_unique};
use crate::builtins::args::{undefined, unsupported};
use crate::builtins::{BuiltinError, Context};

/// How deep a query may nest with each fragment in the place of its spread.
const MAX_EXPANDED_NESTING: usize = 256;

/// Introspection may nest only `MAX_INTROSPECTION_LISTS` of these, since each multiplies its answer.
const INTROSPECTION_LISTS: [&str; 4] = ["fields", "inputFields", "interfaces", "possibleTypes"];
const MAX_INTROSPECTION_LISTS: usize = 2;

pub struct Fragments<'a> {
    context: &'a Context,
    schema: &'a Schema,
    by_name: HashMap<&'a str, &'a Fragment>,
    /// `None` while a fragment is being measured.
    depths: HashMap<&'a str, Option<Depth>>,
}

/// The most that any path through a selection set has.
#[derive(Clone, Copy, Default)]
struct Depth {
    levels: usize,
    introspection_lists: usize,
}

/// A field, and the type that it is selected on.
#[derive(Clone, Copy)]
pub struct Selected<'a> {
    pub parent: &'a TypeDefinition,
    pub field: &'a Field,
}

impl<'a> Fragments<'a> {
    /// Undefined if a fragment is unknown, unused, defined twice or inside itself, or if introspection goes too deep.
    pub fn of(context: &'a Context, schema: &'a Schema, query: &'a QueryDocument) -> Result<Self, BuiltinError> {
        require_unique(query.fragments.iter().map(|fragment| &fragment.name))?;
        let by_name = query.fragments.iter().map(|fragment| (fragment.name.as_str(), fragment)).collect();
        let mut fragments = Self { context, schema, by_name, depths: HashMap::default() };
        for operation in &query.operations {
            fragments.measure(&operation.selection_set, 0)?;
        }
        require(fragments.depths.len() == query.fragments.len(), "a fragment is never used")?;
        Ok(fragments)
    }

    pub fn named(&self, name: &str) -> Result<&'a Fragment, BuiltinError> {
        self.by_name.get(name).copied().ok_or_else(|| undefined("unknown fragment"))
    }

    fn measure(&mut self, selections: &'a [Selection], outer_levels: usize) -> Result<Depth, BuiltinError> {
        require_shallow(outer_levels)?;
        let mut deepest = Depth::default();
        for selection in selections {
            self.context.tick()?;
            let inner = match selection {
                Selection::Field(field) => self.measure_field(field, outer_levels + 1)?,
                Selection::Inline(inline) => self.measure(&inline.selection_set, outer_levels + 1)?,
                Selection::Spread(spread) => self.measure_fragment(&spread.name, outer_levels + 1)?,
            };
            deepest.levels = deepest.levels.max(inner.levels + 1);
            deepest.introspection_lists = deepest.introspection_lists.max(inner.introspection_lists);
        }
        require_shallow(outer_levels + deepest.levels)?;
        Ok(deepest)
    }

    fn measure_field(&mut self, field: &'a Field, outer_levels: usize) -> Result<Depth, BuiltinError> {
        let mut depth = self.measure(&field.selection_set, outer_levels)?;
        if matches!(field.name.as_str(), "__schema" | "__type") {
            require(depth.introspection_lists <= MAX_INTROSPECTION_LISTS, "introspection goes too deep")?;
        }
        depth.introspection_lists += usize::from(INTROSPECTION_LISTS.contains(&field.name.as_str()));
        Ok(depth)
    }

    fn measure_fragment(&mut self, name: &'a str, outer_levels: usize) -> Result<Depth, BuiltinError> {
        if let Some(known) = self.depths.get(name) {
            return known.ok_or_else(|| undefined("a fragment is spread inside itself"));
        }
        self.depths.insert(name, None);
        let depth = self.measure(&self.named(name)?.selection_set, outer_levels)?;
        self.depths.insert(name, Some(depth));
        Ok(depth)
    }

    /// The fields of a selection set, with those of its fragments.
    pub fn fields(
        &self,
        parent: &'a TypeDefinition,
        selections: &'a [Selection],
    ) -> Result<Vec<Selected<'a>>, BuiltinError> {
        let mut fields = Vec::new();
        let mut spread_already = HashSet::default();
        let mut pending = vec![(parent, selections)];
        while let Some((parent, selections)) = pending.pop() {
            for selection in selections {
                self.context.tick()?;
                match selection {
                    Selection::Field(field) => fields.push(Selected { parent, field }),
                    Selection::Inline(inline) if inline.type_condition.is_empty() => {
                        pending.push((parent, &inline.selection_set))
                    }
                    Selection::Inline(inline) => {
                        pending.push((self.schema.named(&inline.type_condition)?, &inline.selection_set))
                    }
                    Selection::Spread(spread) if spread_already.insert(&spread.name) => {
                        let fragment = self.named(&spread.name)?;
                        pending.push((self.schema.named(&fragment.type_condition)?, &fragment.selection_set));
                    }
                    Selection::Spread(_) => {}
                }
            }
        }
        Ok(fields)
    }
}

fn require_shallow(levels: usize) -> Result<(), BuiltinError> {
    if levels > MAX_EXPANDED_NESTING {
        let limit = MAX_EXPANDED_NESTING;
        return Err(unsupported(format!("graphql: a query nests more than {limit} levels deep through its fragments")));
    }
    Ok(())
}

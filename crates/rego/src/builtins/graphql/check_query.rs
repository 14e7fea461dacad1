//! Whether a query is valid for a schema, by the rules that OPA applies.

use foldhash::{HashMap, HashSet};

use super::ast::{Field, Fragment, Operation, QueryDocument, Selection, TypeDefinition};
use super::check_values::{Position, ValueChecker, VariableUse};
use super::fragments::Fragments;
use super::merging::MergeChecker;
use super::schema::Schema;
use super::verdict::{Verdict, require, require_unique};
use crate::builtins::args::undefined;
use crate::builtins::{BuiltinError, Context};

pub fn check_query(context: &Context, schema: &Schema, query: &QueryDocument) -> Verdict {
    require_unique(query.operations.iter().map(|operation| &operation.name))?;
    let has_anonymous = query.operations.iter().any(|operation| operation.name.is_empty());
    require(!has_anonymous || query.operations.len() == 1, "an operation with no name is not alone")?;

    let fragments = &Fragments::of(context, schema, query)?;
    let mut checker = QueryChecker {
        context,
        schema,
        fragments,
        values: ValueChecker { context, schema, variable_uses: Vec::new() },
        merging: MergeChecker::new(context, schema, fragments),
        spreads: Vec::new(),
    };
    let mut of_fragments = HashMap::default();
    for fragment in &query.fragments {
        of_fragments.insert(fragment.name.as_str(), checker.fragment(fragment)?);
    }
    for operation in &query.operations {
        let own = checker.operation(operation)?;
        check_variables(context, operation, &own, &of_fragments)?;
    }
    Ok(())
}

/// What an operation or a fragment refers to.
struct References<'a> {
    variables: Vec<VariableUse<'a>>,
    fragments: Vec<&'a str>,
}

/// An operation defines just the variables that it and its fragments use.
fn check_variables(
    context: &Context,
    operation: &Operation,
    own: &References,
    of_fragments: &HashMap<&str, References>,
) -> Verdict {
    let defined: HashMap<&str, _> =
        operation.variable_definitions.iter().map(|variable| (variable.variable.as_str(), variable)).collect();
    let mut used = HashSet::default();
    let mut reached = HashSet::default();
    let mut pending = vec![own];
    while let Some(references) = pending.pop() {
        for VariableUse { name, position } in &references.variables {
            context.tick()?;
            position.accept(defined.get(name).ok_or_else(|| undefined("unknown variable"))?)?;
            used.insert(name);
        }
        for name in &references.fragments {
            context.tick()?;
            if reached.insert(name) {
                pending.extend(of_fragments.get(name));
            }
        }
    }
    require(used.len() == operation.variable_definitions.len(), "a variable is unused, or defined twice")
}

struct QueryChecker<'a> {
    context: &'a Context,
    schema: &'a Schema,
    fragments: &'a Fragments<'a>,
    values: ValueChecker<'a>,
    merging: MergeChecker<'a>,
    /// The fragments that the operation or fragment in hand spreads.
    spreads: Vec<&'a str>,
}

impl<'a> QueryChecker<'a> {
    fn take_references(&mut self) -> References<'a> {
        References {
            variables: std::mem::take(&mut self.values.variable_uses),
            fragments: std::mem::take(&mut self.spreads),
        }
    }

    fn operation(&mut self, operation: &'a Operation) -> Result<References<'a>, BuiltinError> {
        let keyword = if operation.operation.is_empty() { "query" } else { &operation.operation };
        let root = self.schema.root(keyword)?;
        for variable in &operation.variable_definitions {
            require(self.schema.named(variable.r#type.name())?.kind.is_input(), "a variable has an output type")?;
            if let Some(default) = &variable.default_value {
                self.values.value(default, Position::of_type(&variable.r#type))?;
            }
            self.values.directives(&variable.directives, "VARIABLE_DEFINITION")?;
        }
        self.values.directives(&operation.directives, &keyword.to_uppercase())?;
        self.selections(root, &operation.selection_set)?;
        self.merging.selection_set(root, &operation.selection_set)?;
        if keyword == "subscription" {
            let fields = self.fragments.fields(root, &operation.selection_set)?;
            let names: HashSet<&str> = fields.iter().map(|selected| selected.field.name.as_str()).collect();
            require(names.len() <= 1, "a subscription has several fields")?;
            require(!names.iter().any(|name| name.starts_with("__")), "a subscription is to introspection")?;
        }
        Ok(self.take_references())
    }

    fn fragment(&mut self, fragment: &'a Fragment) -> Result<References<'a>, BuiltinError> {
        self.values.directives(&fragment.directives, "FRAGMENT_DEFINITION")?;
        self.selections(self.schema.named(&fragment.type_condition)?, &fragment.selection_set)?;
        Ok(self.take_references())
    }

    fn selections(&mut self, parent: &'a TypeDefinition, selections: &'a [Selection]) -> Verdict {
        for selection in selections {
            self.context.tick()?;
            match selection {
                Selection::Field(field) => self.field(parent, field)?,
                Selection::Spread(spread) => {
                    self.narrow(parent, &self.fragments.named(&spread.name)?.type_condition)?;
                    self.values.directives(&spread.directives, "FRAGMENT_SPREAD")?;
                    self.spreads.push(&spread.name);
                }
                Selection::Inline(inline) => {
                    let condition = &inline.type_condition;
                    let narrowed = if condition.is_empty() { parent } else { self.narrow(parent, condition)? };
                    self.values.directives(&inline.directives, "INLINE_FRAGMENT")?;
                    self.selections(narrowed, &inline.selection_set)?;
                }
            }
        }
        Ok(())
    }

    /// The type of a fragment that may stand in `parent`.
    fn narrow(&self, parent: &TypeDefinition, condition: &str) -> Result<&'a TypeDefinition, BuiltinError> {
        require(self.schema.overlap(&parent.name, condition), "a fragment can never apply")?;
        self.schema.named(condition)
    }

    fn field(&mut self, parent: &'a TypeDefinition, field: &'a Field) -> Verdict {
        let definition = self.schema.field(parent, &field.name)?;
        self.values.arguments(&field.arguments, &definition.arguments)?;
        self.values.directives(&field.directives, "FIELD")?;
        let inner = self.schema.named(definition.r#type.name())?;
        if inner.kind.is_leaf() {
            return require(field.selection_set.is_empty(), "a scalar has a selection");
        }
        require(!field.selection_set.is_empty(), "an object has no selection")?;
        self.selections(inner, &field.selection_set)?;
        self.merging.selection_set(inner, &field.selection_set)
    }
}

//! A document against compiled schemas.

use std::collections::BTreeMap;
use std::fmt::Display;

use num_bigint::Sign;

use super::formats;
use super::rules::{Counted, Id, Others, Rule, Schema};
use crate::builtins::args::unsupported;
use crate::builtins::json::marshal;
use crate::builtins::{BuiltinError, Context};
use crate::value::bytes::{count_runes, to_text};
use crate::value::{
    Object, Value, as_str, compare, json, number_text, object, shortest_float, to_decimal, to_f64, to_integer,
    type_name,
};

/// How many schemas may be in the middle of being applied. A cycle of references would have no end.
const MAX_DEPTH: usize = 2 * json::MAX_DEPTH;

pub fn errors(context: &Context, schemas: &[Schema], document: &Value) -> Result<Vec<Value>, BuiltinError> {
    let mut validator = Validator { context, schemas, path: Vec::new(), depth: 0, report: Report::default() };
    validator.apply(0, document)?;
    Ok(validator.report.errors)
}

#[derive(Default)]
struct Report {
    errors: Vec<Value>,
    /// OPA's score for how well the value matched. When every branch of an `anyOf` fails, the errors of the branch
    /// with the best score are shown.
    score: i64,
}

struct Validator<'a> {
    context: &'a Context,
    schemas: &'a [Schema],
    path: Vec<Value>,
    depth: usize,
    report: Report,
}

type Done = Result<(), BuiltinError>;

fn text(value: &Value) -> String {
    as_str(value).map_or_else(|| number_text(value), String::from)
}

fn limit_text(number: &Value) -> String {
    shortest_float(to_f64(number).unwrap_or_default(), 6)
}

fn is_multiple(number: &Value, step: &Value) -> Option<bool> {
    let ratio = |number| to_decimal(number)?.ratio();
    let (numerator, denominator) = ratio(number)?;
    let (step_numerator, step_denominator) = ratio(step)?;
    Some((numerator * step_denominator % (denominator * step_numerator)).sign() == Sign::NoSign)
}

fn best_match(reports: Vec<Report>) -> Report {
    reports.into_iter().rev().max_by_key(|report| report.score).unwrap_or_default()
}

impl Validator<'_> {
    fn field(&self) -> String {
        if self.path.is_empty() { "(Root)".into() } else { self.path.iter().map(text).collect::<Vec<_>>().join(".") }
    }

    fn fail(&mut self, kind: &str, description: impl Display) {
        let field = self.field();
        self.report.score -= 2;
        self.report.errors.push(object([
            ("error", format!("{field}: {description}").into()),
            ("type", kind.into()),
            ("field", field.into()),
            ("desc", description.to_string().into()),
        ]));
    }

    fn merge(&mut self, report: Report) {
        self.report.errors.extend(report.errors);
        self.report.score += report.score;
    }

    /// What `check` finds, kept apart from the report so far.
    fn separately(&mut self, check: impl FnOnce(&mut Self) -> Done) -> Result<Report, BuiltinError> {
        let so_far = std::mem::take(&mut self.report);
        check(self)?;
        Ok(std::mem::replace(&mut self.report, so_far))
    }

    fn trial(&mut self, id: Id, value: &Value) -> Result<Report, BuiltinError> {
        self.separately(|validator| validator.apply(id, value))
    }

    fn below(&mut self, step: Value, id: Id, value: &Value) -> Done {
        self.path.push(step);
        self.apply(id, value)?;
        self.path.pop();
        Ok(())
    }

    fn apply(&mut self, id: Id, value: &Value) -> Done {
        self.context.tick()?;
        if self.depth == MAX_DEPTH {
            return Err(unsupported(format!("JSON schemas apply one another more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        match self.schemas.get(id) {
            Some(Schema::Always(true)) => {}
            Some(Schema::Always(false)) | None => self.fail("false", "False always fails validation"),
            Some(Schema::Reference(target)) => self.apply(*target, value)?,
            Some(Schema::Rules { types, .. }) if !self.check_type(types, value) => {}
            Some(Schema::Rules { rules, .. }) => {
                self.report.score += if matches!(value, Value::Null | Value::Bool(_)) { 3 } else { 4 };
                for rule in rules {
                    self.rule(rule, value)?;
                }
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn check_type(&mut self, types: &[&str], value: &Value) -> bool {
        let given = if to_integer(value).is_some() { "integer" } else { type_name(value) };
        let expected = match types {
            _ if types.is_empty() || types.contains(&given) || types.contains(&type_name(value)) => return true,
            [only] => only.to_string(),
            _ => format!("[{}]", types.join(",")),
        };
        self.fail("invalid_type", format!("Invalid type. Expected: {expected}, given: {given}"));
        false
    }

    /// The rules that apply other schemas.
    fn rule(&mut self, rule: &Rule, value: &Value) -> Done {
        match (rule, value) {
            (Rule::AnyOf(ids), _) => self.alternatives(ids, value, false),
            (Rule::OneOf(ids), _) => self.alternatives(ids, value, true),
            (Rule::AllOf(ids), _) => self.all(ids, value),
            (Rule::Not(id), _) => self.not(*id, value),
            (Rule::If { condition, then, otherwise }, _) => self.branch(*condition, *then, *otherwise, value),
            (Rule::DependsOnSchema(key, id), Value::Object(members)) if members.contains_key(key) => {
                self.apply(*id, value)
            }
            (Rule::Items { first, rest }, Value::Array(items)) => self.items(first, *rest, items.as_slice()),
            (Rule::Contains(id), Value::Array(items)) => self.contains(*id, items.as_slice()),
            (Rule::Members { .. }, Value::Object(members)) => self.members(rule, members),
            (Rule::Names(id), Value::Object(members)) => self.names(*id, members),
            (Rule::Property(name, id), Value::Object(members)) => {
                members.get(name).map_or(Ok(()), |member| self.below(name.clone(), *id, member))
            }
            _ => self.assertion(rule, value),
        }
    }

    fn alternatives(&mut self, ids: &[Id], value: &Value, just_one: bool) -> Done {
        let mut failed = Vec::new();
        for id in ids {
            match self.trial(*id, value)? {
                report if !report.errors.is_empty() => failed.push(report),
                _ if just_one => {}
                _ => return Ok(()),
            }
        }
        let matched = ids.len() - failed.len();
        if !just_one {
            self.fail("number_any_of", "Must validate at least one schema (anyOf)");
        } else if matched != 1 {
            self.fail("number_one_of", "Must validate one and only one schema (oneOf)");
        }
        if matched == 0 {
            self.merge(best_match(failed));
        }
        Ok(())
    }

    fn all(&mut self, ids: &[Id], value: &Value) -> Done {
        let before = self.report.errors.len();
        ids.iter().try_for_each(|id| self.apply(*id, value))?;
        if self.report.errors.len() > before {
            self.fail("number_all_of", "Must validate all the schemas (allOf)");
        }
        Ok(())
    }

    fn not(&mut self, id: Id, value: &Value) -> Done {
        if self.trial(id, value)?.errors.is_empty() {
            self.fail("number_not", "Must not validate the schema (not)");
        }
        Ok(())
    }

    /// Applies a schema, and puts an error of its own before any that it has.
    fn apply_with_summary(&mut self, id: Id, value: &Value, kind: &str, description: impl Display) -> Done {
        let report = self.trial(id, value)?;
        if !report.errors.is_empty() {
            self.fail(kind, description);
            self.merge(report);
        }
        Ok(())
    }

    fn branch(&mut self, condition: Id, then: Option<Id>, otherwise: Option<Id>, value: &Value) -> Done {
        match (self.trial(condition, value)?.errors.is_empty(), then, otherwise) {
            (true, Some(id), _) => {
                self.apply_with_summary(id, value, "condition_then", r#"Must validate "then" as "if" was valid"#)
            }
            (false, _, Some(id)) => {
                self.apply_with_summary(id, value, "condition_else", r#"Must validate "else" as "if" was not valid"#)
            }
            _ => Ok(()),
        }
    }

    fn items(&mut self, first: &[Id], rest: Others, items: &[Value]) -> Done {
        for (position, item) in items.iter().enumerate() {
            match first.get(position).map_or(rest, |id| Others::Matching(*id)) {
                Others::Matching(id) => self.below(position.into(), id, item)?,
                Others::Allowed => break,
                Others::Forbidden => {
                    self.fail("array_no_additional_items", "No additional items allowed on array");
                    break;
                }
            }
        }
        Ok(())
    }

    fn contains(&mut self, id: Id, items: &[Value]) -> Done {
        let mut failed = Vec::new();
        for (position, item) in items.iter().enumerate() {
            match self.separately(|validator| validator.below(position.into(), id, item))? {
                report if report.errors.is_empty() => return Ok(()),
                report => failed.push(report),
            }
        }
        self.fail("contains", "At least one of the items must match");
        self.merge(best_match(failed));
        Ok(())
    }

    fn members(&mut self, rule: &Rule, members: &Object) -> Done {
        let Rule::Members { named, patterns, rest } = rule else { return Ok(()) };
        for (key, member) in members.iter() {
            self.context.tick()?;
            let name = as_str(key).unwrap_or_default();
            let mut matched = false;
            for (pattern, id) in patterns {
                if pattern.is_match(self.context, name)? {
                    matched = true;
                    self.below(key.clone(), *id, member)?;
                }
            }
            self.report.score += i64::from(matched);
            match rest {
                _ if matched || !matches!(named[key], Value::Undefined) => {}
                Others::Allowed => {}
                Others::Matching(id) => self.below(key.clone(), *id, member)?,
                Others::Forbidden => {
                    self.fail("additional_property_not_allowed", format!("Additional property {name} is not allowed"))
                }
            }
        }
        Ok(())
    }

    fn names(&mut self, id: Id, members: &Object) -> Done {
        members.keys().try_for_each(|key| {
            self.apply_with_summary(
                id,
                key,
                "invalid_property_name",
                format!("Property name of \"{}\" does not match", text(key)),
            )
        })
    }

    /// The rules that look at the value alone.
    fn assertion(&mut self, rule: &Rule, value: &Value) -> Done {
        match (rule, value) {
            (Rule::DependsOnKeys(key, needs), Value::Object(members)) if members.contains_key(key) => {
                for missing in needs.iter().filter(|needed| !members.contains_key(needed)) {
                    self.fail("missing_dependency", format!("Has a dependency on {}", text(missing)));
                }
            }
            (Rule::Required(names), Value::Object(members)) => {
                for name in names {
                    if members.contains_key(name) {
                        self.report.score += 1;
                    } else {
                        self.fail("required", format!("{} is required", text(name)));
                    }
                }
            }
            (Rule::MultipleOf(step), Value::Number(_)) if is_multiple(value, step) != Some(true) => {
                self.fail("multiple_of", format!("Must be a multiple of {}", limit_text(step)))
            }
            (Rule::Bound { limit, upper, exclusive }, Value::Number(_)) => {
                let order = compare(value, limit);
                let (holds, kind, relation) = match (upper, exclusive) {
                    (true, false) => (order.is_le(), "number_lte", "less than or equal to"),
                    (true, true) => (order.is_lt(), "number_lt", "less than"),
                    (false, false) => (order.is_ge(), "number_gte", "greater than or equal to"),
                    (false, true) => (order.is_gt(), "number_gt", "greater than"),
                };
                if !holds {
                    self.fail(kind, format!("Must be {relation} {}", limit_text(limit)));
                }
            }
            (Rule::Size { of, limit, upper }, _) => self.size(*of, *limit, *upper, value),
            (Rule::Unique, Value::Array(items)) => {
                let mut seen = BTreeMap::new();
                for (position, item) in items.iter().enumerate() {
                    self.context.tick()?;
                    if let Some(earlier) = seen.insert(item, position) {
                        self.fail("unique", format!("array items[{earlier},{position}] must be unique"));
                    }
                }
            }
            (Rule::Const(only), _) if only != value => {
                let only = text(&marshal(self.context, only, None)?);
                self.fail("const", format!("{} does not match: {only}", self.field()))
            }
            (Rule::Enum(allowed), _) if !allowed.contains(value) => {
                let allowed = allowed.iter().map(|item| marshal(self.context, item, None).map(|json| text(&json)));
                let allowed = allowed.collect::<Result<Vec<_>, _>>()?.join(", ");
                self.fail("enum", format!("{} must be one of the following: {allowed}", self.field()))
            }
            (Rule::Format(name), Value::String(string)) if !formats::fits(self.context, name, string)? => {
                self.fail("format", format!("Does not match format '{name}'"))
            }
            (Rule::Pattern(source, pattern), Value::String(string))
                if !pattern.is_match(self.context, &to_text(string))? =>
            {
                self.fail("pattern", format!("Does not match pattern '{source}'"))
            }
            _ => {}
        }
        Ok(())
    }

    fn size(&mut self, of: Counted, limit: usize, upper: bool, value: &Value) {
        let size = match (of, value) {
            (Counted::Items, Value::Array(items)) => items.len(),
            (Counted::Properties, Value::Object(members)) => members.len(),
            (Counted::Characters, Value::String(text)) => count_runes(text),
            _ => return,
        };
        let is_within = if upper { size <= limit } else { size >= limit };
        if is_within {
            return;
        }
        let (kind, start, end) = match (of, upper) {
            (Counted::Items, false) => ("array_min_items", "Array must have at least", " items"),
            (Counted::Items, true) => ("array_max_items", "Array must have at most", " items"),
            (Counted::Properties, false) => ("array_min_properties", "Must have at least", " properties"),
            (Counted::Properties, true) => ("array_max_properties", "Must have at most", " properties"),
            (Counted::Characters, false) => ("string_gte", "String length must be greater than or equal to", ""),
            (Counted::Characters, true) => ("string_lte", "String length must be less than or equal to", ""),
        };
        self.fail(kind, format!("{start} {limit}{end}"));
    }
}

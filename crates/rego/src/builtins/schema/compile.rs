//! A schema's document to rules. What is wrong with it is a builtin error, in OPA's words.

use std::collections::{BTreeSet, HashMap};

use super::references::References;
use super::rules::{Counted, Id, Others, Rule, Schema};
use crate::builtins::args::{integer, undefined};
use crate::builtins::pattern::{PatternError, SharedPattern, Syntax, cached};
use crate::builtins::{BuiltinError, Context};
use crate::value::{Object, Value, as_str};

const TYPES: [&str; 7] = ["array", "boolean", "integer", "number", "null", "object", "string"];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Draft {
    Four,
    Six,
    Seven,
    /// No known `$schema`: what any of the three allows.
    Any,
}

pub fn compile(context: &Context, root: &Value) -> Result<Vec<Schema>, BuiltinError> {
    let draft = match (root, &root["$schema"]) {
        (Value::Object(_) | Value::Bool(_), Value::Undefined) => Draft::Any,
        (_, Value::String(url)) => match url.strip_suffix('#').unwrap_or(url) {
            "http://json-schema.org/draft-04/schema" => Draft::Four,
            "http://json-schema.org/draft-06/schema" => Draft::Six,
            "http://json-schema.org/draft-07/schema" => Draft::Seven,
            _ => Draft::Any,
        },
        (Value::Object(_), _) => return Err(undefined("$schema must be of type string")),
        _ => return Err(undefined("schema is invalid")),
    };
    let references = References::of(context, root)?;
    let mut compiler = Compiler { draft, references, ids: HashMap::new(), sources: Vec::new(), rules: Vec::new() };
    compiler.id(root);
    let mut schemas = Vec::new();
    while let Some(source) = compiler.sources.get(schemas.len()).copied() {
        context.tick()?;
        schemas.push(compiler.schema(source)?);
    }
    Ok(schemas)
}

fn mistyped(expected: &str, given: &str) -> BuiltinError {
    undefined(format!("Invalid type. Expected: {expected}, given: {given}"))
}

fn is_schema(value: &Value) -> bool {
    matches!(value, Value::Object(_) | Value::Bool(_))
}

fn pattern(source: &str, invalid: impl FnOnce() -> String) -> Result<SharedPattern, BuiltinError> {
    cached(&Syntax::Regex, source)
        .map_err(|why| if why == PatternError::Invalid { undefined(invalid()) } else { why.into() })
}

#[derive(Clone, Copy)]
struct Keywords<'a>(&'a Object);

impl<'a> Keywords<'a> {
    fn get(self, name: &str) -> Option<&'a Value> {
        self.0.iter().find(|(key, _)| as_str(key) == Some(name)).map(|(_, value)| value)
    }

    fn typed<T>(
        self,
        name: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
        otherwise: impl FnOnce() -> BuiltinError,
    ) -> Result<Option<T>, BuiltinError> {
        self.get(name).map(|value| read(value).ok_or_else(otherwise)).transpose()
    }

    fn string(self, name: &str) -> Result<Option<&'a str>, BuiltinError> {
        self.typed(name, as_str, || mistyped("string", name))
    }

    fn list(self, name: &str) -> Result<&'a [Value], BuiltinError> {
        let list = self.typed(name, |it| it.as_array().ok(), || undefined(format!("{name} must be of an array")))?;
        Ok(list.map_or(&[], |list| list.as_slice()))
    }

    fn unique(self, name: &str) -> Result<Vec<Value>, BuiltinError> {
        let list = self.list(name)?;
        let is_unique = list.iter().collect::<BTreeSet<_>>().len() == list.len();
        is_unique.then(|| list.to_vec()).ok_or_else(|| undefined(format!("{name} items must be unique")))
    }

    fn map(
        self,
        name: &str,
        otherwise: impl FnOnce() -> BuiltinError,
    ) -> Result<Vec<(&'a Value, &'a Value)>, BuiltinError> {
        Ok(self.typed(name, |it| it.as_object().ok(), otherwise)?.into_iter().flat_map(Object::iter).collect())
    }

    fn count(self, name: &str) -> Result<Option<usize>, BuiltinError> {
        let count = self.typed(name, integer, || undefined(format!("{name} must be of an integer")))?;
        let negative = |_| undefined(format!("{name} must be greater than or equal to 0"));
        count.map(|count| usize::try_from(count).map_err(negative)).transpose()
    }

    fn types(self) -> Result<Vec<&'static str>, BuiltinError> {
        let names = match self.get("type") {
            Some(Value::Array(names)) => names.as_slice(),
            other => other.map_or(&[][..], std::slice::from_ref),
        };
        let mut types = Vec::new();
        for name in names {
            let name = as_str(name).ok_or_else(|| mistyped("type", "string/Array Of Strings"))?;
            let known = TYPES.into_iter().find(|known| *known == name).ok_or_else(|| {
                let valid = TYPES.join(" ");
                undefined(format!(
                    "has a primitive type that is NOT VALID -- given: /{name}/ Expected valid values are:[{valid}]"
                ))
            })?;
            if types.contains(&known) {
                return Err(undefined(format!("{known} type is duplicated")));
            }
            types.push(known);
        }
        Ok(types)
    }
}

struct Compiler<'a> {
    draft: Draft,
    references: References<'a>,
    ids: HashMap<*const Value, Id>,
    /// Every schema met so far. They are compiled in turn, so cycles and depth cost no stack.
    sources: Vec<&'a Value>,
    /// Of the schema being compiled.
    rules: Vec<Rule>,
}

impl<'a> Compiler<'a> {
    fn id(&mut self, source: &'a Value) -> Id {
        *self.ids.entry(source).or_insert_with(|| {
            self.sources.push(source);
            self.sources.len() - 1
        })
    }

    fn nested(&mut self, keywords: Keywords<'a>, name: &str, since: Draft) -> Result<Option<Id>, BuiltinError> {
        match keywords.get(name).filter(|_| self.draft >= since) {
            Some(source) if !is_schema(source) => Err(undefined(format!("{name} must be of an object"))),
            source => Ok(source.map(|source| self.id(source))),
        }
    }

    fn others(&mut self, keywords: Keywords<'a>, name: &str) -> Result<Others, BuiltinError> {
        match keywords.get(name) {
            None | Some(Value::Bool(true)) => Ok(Others::Allowed),
            Some(Value::Bool(false)) => Ok(Others::Forbidden),
            Some(source @ Value::Object(_)) => Ok(Others::Matching(self.id(source))),
            Some(_) => Err(mistyped("boolean/Valid Schema", name)),
        }
    }

    fn schema(&mut self, source: &'a Value) -> Result<Schema, BuiltinError> {
        let keywords = match source {
            Value::Bool(verdict) if self.draft > Draft::Four => return Ok(Schema::Always(*verdict)),
            Value::Object(members) => Keywords(members),
            _ => return Err(undefined("Expected: Valid Schema, given: Invalid JSON")),
        };
        let old_id = self.draft == Draft::Four || self.draft == Draft::Any && keywords.get("id").is_some();
        for name in [if old_id { "id" } else { "$id" }, "title", "description"] {
            keywords.string(name)?;
        }
        let not_schemas = || mistyped("Array Of Schemas", "definitions");
        for (_, definition) in keywords.map("definitions", not_schemas)? {
            if !is_schema(definition) {
                return Err(not_schemas());
            }
            self.id(definition);
        }
        if keywords.string("$ref")?.is_some() {
            let target = self.references.follow(source)?;
            if !is_schema(target) {
                return Err(undefined("Valid Schema must be of type object"));
            }
            return Ok(Schema::Reference(self.id(target)));
        }
        let types = keywords.types()?;
        let properties = keywords.map("properties", || undefined("Properties must be of type object"))?;
        self.combinations(keywords)?;
        self.numbers(keywords)?;
        self.arrays(keywords)?;
        self.objects(keywords)?;
        self.values(keywords)?;
        for (name, source) in properties {
            let id = self.id(source);
            self.rules.push(Rule::Property(name.clone(), id));
        }
        Ok(Schema::Rules { types, rules: std::mem::take(&mut self.rules) })
    }

    fn combinations(&mut self, keywords: Keywords<'a>) -> Result<(), BuiltinError> {
        for (name, rule) in [("anyOf", Rule::AnyOf as fn(_) -> _), ("oneOf", Rule::OneOf), ("allOf", Rule::AllOf)] {
            let ids: Vec<Id> = keywords.list(name)?.iter().map(|source| self.id(source)).collect();
            self.rules.extend((!ids.is_empty()).then(|| rule(ids)));
        }
        let negated = self.nested(keywords, "not", Draft::Four)?;
        self.rules.extend(negated.map(Rule::Not));
        for (key, needs) in keywords.map("dependencies", || undefined("dependencies must be of type object"))? {
            let rule = match needs {
                Value::Array(keys) if keys.iter().all(|key| as_str(key).is_some()) => {
                    Rule::DependsOnKeys(key.clone(), keys.to_vec())
                }
                _ if is_schema(needs) => Rule::DependsOnSchema(key.clone(), self.id(needs)),
                _ => return Err(undefined("Dependency must be of type Schema Or Array Of Strings")),
            };
            self.rules.push(rule);
        }
        let condition = self.nested(keywords, "if", Draft::Seven)?;
        let then = self.nested(keywords, "then", Draft::Seven)?;
        let otherwise = self.nested(keywords, "else", Draft::Seven)?;
        self.rules.extend(condition.map(|condition| Rule::If { condition, then, otherwise }));
        Ok(())
    }

    fn numbers(&mut self, keywords: Keywords<'a>) -> Result<(), BuiltinError> {
        let number = |value: &Value| matches!(value, Value::Number(_)).then(|| value.clone());
        if let Some(step) = keywords.typed("multipleOf", number, || mistyped("Number", "multipleOf"))? {
            if step <= Value::from(0) {
                return Err(undefined("multipleOf must be strictly greater than 0"));
            }
            self.rules.push(Rule::MultipleOf(step));
        }
        for (name, strict_name, upper) in
            [("maximum", "exclusiveMaximum", true), ("minimum", "exclusiveMinimum", false)]
        {
            let mut limit = keywords.typed(name, number, || undefined(format!("{name} must be of a Number")))?;
            let strict = match (keywords.get(strict_name), self.draft) {
                (None, _) => None,
                (Some(Value::Bool(_)), Draft::Four | Draft::Any) if limit.is_none() => {
                    return Err(undefined(format!("{strict_name} cannot be used without {name}")));
                }
                (Some(Value::Bool(strict)), Draft::Four | Draft::Any) => limit.take_if(|_| *strict),
                (_, Draft::Four) => return Err(mistyped("boolean", strict_name)),
                (Some(limit @ Value::Number(_)), _) => Some(limit.clone()),
                (_, Draft::Any) => return Err(mistyped("boolean/number", strict_name)),
                _ => return Err(mistyped("number", strict_name)),
            };
            self.rules.extend(limit.map(|limit| Rule::Bound { limit, upper, exclusive: false }));
            self.rules.extend(strict.map(|limit| Rule::Bound { limit, upper, exclusive: true }));
        }
        Ok(())
    }

    fn sizes(&mut self, keywords: Keywords<'a>, of: Counted, [min, max]: [&str; 2]) -> Result<(), BuiltinError> {
        let least = keywords.count(min)?;
        let most = keywords.count(max)?;
        if of != Counted::Items && most.is_some() && least > most {
            return Err(undefined(format!("{min} cannot be greater than {max}")));
        }
        self.rules.extend(least.map(|limit| Rule::Size { of, limit, upper: false }));
        self.rules.extend(most.map(|limit| Rule::Size { of, limit, upper: true }));
        Ok(())
    }

    fn arrays(&mut self, keywords: Keywords<'a>) -> Result<(), BuiltinError> {
        let rest = self.others(keywords, "additionalItems")?;
        let items = match keywords.get("items") {
            None => None,
            Some(Value::Array(sources)) if sources.iter().all(is_schema) => {
                let first: Vec<Id> = sources.iter().map(|source| self.id(source)).collect();
                (!first.is_empty()).then_some(Rule::Items { first, rest })
            }
            Some(source) if is_schema(source) => {
                Some(Rule::Items { first: Vec::new(), rest: Others::Matching(self.id(source)) })
            }
            Some(_) => return Err(mistyped("Valid Schema/Array Of Schemas", "items")),
        };
        self.rules.extend(items);
        self.sizes(keywords, Counted::Items, ["minItems", "maxItems"])?;
        let not_boolean = || undefined("uniqueItems must be of a boolean");
        if keywords.typed("uniqueItems", |it| it.as_bool().ok(), not_boolean)? == Some(&true) {
            self.rules.push(Rule::Unique);
        }
        let contained = keywords.get("contains").filter(|_| self.draft > Draft::Four).map(|source| self.id(source));
        self.rules.extend(contained.map(Rule::Contains));
        Ok(())
    }

    fn objects(&mut self, keywords: Keywords<'a>) -> Result<(), BuiltinError> {
        self.sizes(keywords, Counted::Properties, ["minProperties", "maxProperties"])?;
        let required = keywords.unique("required")?;
        if required.iter().any(|name| as_str(name).is_none()) {
            return Err(mistyped("string", "required"));
        }
        self.rules.push(Rule::Required(required));
        let mut patterns = Vec::new();
        for (key, source) in keywords.map("patternProperties", || mistyped("Valid Schema", "patternProperties"))? {
            let key = as_str(key).unwrap_or_default();
            patterns.push((pattern(key, || format!("Invalid regex pattern '{key}'"))?, self.id(source)));
        }
        let rest = self.others(keywords, "additionalProperties")?;
        let named = keywords.get("properties").cloned().unwrap_or(Value::Null);
        self.rules.push(Rule::Members { named, patterns, rest });
        let names = self.nested(keywords, "propertyNames", Draft::Six);
        self.rules.extend(names.map_err(|_| mistyped("Valid Schema", "patternProperties"))?.map(Rule::Names));
        Ok(())
    }

    fn values(&mut self, keywords: Keywords<'a>) -> Result<(), BuiltinError> {
        self.rules.extend(keywords.get("const").filter(|_| self.draft > Draft::Four).cloned().map(Rule::Const));
        let allowed = keywords.unique("enum")?;
        self.rules.extend(matches!(keywords.get("enum"), Some(Value::Array(_))).then_some(Rule::Enum(allowed)));
        self.rules.extend(keywords.string("format")?.map(|name| Rule::Format(name.into())));
        self.sizes(keywords, Counted::Characters, ["minLength", "maxLength"])?;
        if let Some(source) = keywords.string("pattern")? {
            self.rules.push(Rule::Pattern(source.into(), pattern(source, || "pattern must be a valid regex".into())?));
        }
        Ok(())
    }
}

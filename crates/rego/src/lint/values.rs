//! What is known of a value without evaluating anything.

use std::rc::Rc;

use super::contract::Shape;
use crate::diagnostics::source::Span;
use crate::ir::table::NodeId;
use crate::ir::tree::show_path;
use crate::ir::types::Type;
use crate::value::{self, Value};

/// Further alternatives are taken as unknown.
const MAX_ALTERNATIVES: usize = 10_000;

/// A key that is computed is `None`.
pub type Path = Vec<Option<Value>>;

/// Everything that a value may be. With no alternatives, it is undefined.
#[derive(Clone, Default)]
pub struct Values<'a>(Rc<[Known<'a>]>);

#[derive(Clone)]
pub enum Known<'a> {
    Nothing,
    /// Only what kind of value it is.
    Kind(Kind),
    Literal(Literal),
    Input(Rc<Part<'a>>),
    /// A path under `data`, and its node if it leads to rules.
    Data(Rc<Path>, Option<NodeId>),
    /// An array, set or object that the policy builds.
    Built(Rc<Built<'a>>),
}

#[derive(Clone)]
pub struct Literal {
    pub value: Value,
    /// It is written somewhere in here.
    pub span: Span,
    /// The literal that it is an item or a key of, if any.
    pub within: Value,
}

/// A part of the input.
pub struct Part<'a> {
    pub path: Rc<Path>,
    pub shape: &'a Shape,
    pub role: Role,
}

/// How a value comes from what is at a path.
#[derive(Clone, Copy)]
pub enum Role {
    Value,
    Key,
    /// Through the builtin of this name.
    Converted(&'static str),
}

pub struct Built<'a> {
    pub kind: Kind,
    pub entries: Vec<Entry<'a>>,
    /// One entry may stand for many items, as in a comprehension.
    pub repeats: bool,
}

#[derive(Clone)]
pub struct Entry<'a> {
    pub key: Values<'a>,
    pub value: Values<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Set,
    Object,
}

impl Kind {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null | Value::Undefined => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Set(_) => Self::Set,
            Value::Object(_) => Self::Object,
        }
    }

    pub fn of_type(of: &Type) -> Option<Self> {
        Some(match of {
            Type::Any | Type::Union(_) => return None,
            Type::Null => Self::Null,
            Type::Boolean => Self::Boolean,
            Type::Number => Self::Number,
            Type::String => Self::String,
            Type::Array(..) => Self::Array,
            Type::Set(_) | Type::EmptySet => Self::Set,
            Type::Object(..) => Self::Object,
        })
    }

    pub fn of_shape(shape: &Shape) -> Option<Self> {
        Some(match shape {
            Shape::Any => return None,
            Shape::Boolean => Self::Boolean,
            Shape::Number => Self::Number,
            Shape::Text(_) | Shape::Fixed(_) => Self::String,
            Shape::List(_) => Self::Array,
            Shape::Record(_) | Shape::Map(..) => Self::Object,
        })
    }

    pub fn fits(self, wanted: &Type) -> bool {
        match wanted {
            Type::Union(members) => members.iter().any(|member| self.fits(member)),
            single => Self::of_type(single).is_none_or(|kind| kind == self),
        }
    }

    pub fn with_article(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Set => "a set",
            Self::Object => "an object",
        }
    }
}

impl<'a> Known<'a> {
    pub fn literal(value: Value, span: Span) -> Self {
        Self::Literal(Literal { value, span, within: Value::Undefined })
    }

    pub fn built(kind: Kind, entries: Vec<Entry<'a>>, repeats: bool) -> Self {
        Self::Built(Rc::new(Built { kind, entries, repeats }))
    }

    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Nothing | Self::Data(..) => None,
            Self::Kind(kind) => Some(*kind),
            Self::Literal(literal) => Some(Kind::of(&literal.value)),
            Self::Input(part) => Kind::of_shape(part.shape),
            Self::Built(built) => Some(built.kind),
        }
    }

    pub fn as_literal(&self) -> Option<&Literal> {
        if let Self::Literal(literal) = self { Some(literal) } else { None }
    }

    /// The keys and values of a collection that is written in the policy.
    pub fn written_entries(&self) -> Option<Vec<Entry<'a>>> {
        match self {
            Self::Built(built) => Some(built.entries.clone()),
            Self::Literal(literal) => {
                let entry = |(key, value): (Value, &Value)| Entry {
                    key: literal.inner(key).into(),
                    value: literal.inner(value.clone()).into(),
                };
                Some(value::items(&literal.value).map(entry).collect())
            }
            _ => None,
        }
    }

    /// How many entries [`Known::written_entries`] has.
    pub fn size(&self) -> usize {
        match self {
            Self::Built(built) => built.entries.len(),
            Self::Literal(Literal { value: Value::Array(items), .. }) => items.len(),
            Self::Literal(Literal { value: Value::Set(items), .. }) => items.len(),
            Self::Literal(Literal { value: Value::Object(members), .. }) => members.len(),
            _ => 0,
        }
    }
}

impl Literal {
    pub fn inner<'a>(&self, value: Value) -> Known<'a> {
        Known::Literal(Self { value, span: self.span, within: self.value.clone() })
    }

    /// Whether the author lists `other` beside it, to cover both.
    pub fn is_listed_with(&self, other: &Value) -> bool {
        match &self.within {
            Value::Array(items) => items.iter().any(|item| item == other),
            Value::Set(items) => items.contains(other),
            Value::Object(members) => members.get(other).is_some(),
            _ => false,
        }
    }
}

impl<'a> Part<'a> {
    pub fn path_to(&self, key: Option<Value>) -> Path {
        self.path.iter().cloned().chain([key]).collect()
    }

    pub fn name(&self) -> String {
        let path = show("input", &self.path);
        match self.role {
            Role::Value => path,
            Role::Key => format!("a key of {path}"),
            Role::Converted(builtin) => format!("{builtin}({path})"),
        }
    }
}

/// The path as Rego would write it.
pub fn show(root: &str, path: &[Option<Value>]) -> String {
    path.iter().fold(root.to_owned(), |text, key| match key {
        Some(key) => show_path(&text, std::slice::from_ref(key)),
        None => format!("{text}[_]"),
    })
}

impl<'a> Values<'a> {
    pub fn unknown() -> Self {
        Known::Nothing.into()
    }

    pub fn alternatives(&self) -> &[Known<'a>] {
        &self.0
    }

    pub fn is_undefined(&self) -> bool {
        self.0.is_empty()
    }

    pub fn literals(&self) -> impl Iterator<Item = &Literal> {
        self.0.iter().filter_map(Known::as_literal)
    }

    pub fn parts(&self) -> impl Iterator<Item = &Rc<Part<'a>>> {
        self.0.iter().filter_map(|known| if let Known::Input(part) = known { Some(part) } else { None })
    }

    /// The one literal that it is.
    pub fn constant(&self) -> Option<&Literal> {
        if let [Known::Literal(literal)] = &*self.0 { Some(literal) } else { None }
    }

    pub fn may_be(&self, value: &Value) -> bool {
        self.0.iter().any(|known| match known {
            Known::Literal(literal) => literal.value == *value,
            other => other.kind().is_none_or(|kind| kind == Kind::of(value)),
        })
    }

    /// Whether a function could find a mistake in it.
    pub fn tells_anything(&self) -> bool {
        self.0.iter().any(|known| !matches!(known, Known::Nothing))
    }

    pub fn union(all: impl IntoIterator<Item = Self>) -> Self {
        let mut all: Vec<Self> = all.into_iter().collect();
        if all.len() == 1 {
            return all.pop().unwrap_or_default();
        }
        all.iter().flat_map(|values| values.0.iter().cloned()).collect()
    }
}

impl<'a> From<Known<'a>> for Values<'a> {
    fn from(known: Known<'a>) -> Self {
        Self(Rc::new([known]))
    }
}

impl<'a> FromIterator<Known<'a>> for Values<'a> {
    fn from_iter<I: IntoIterator<Item = Known<'a>>>(alternatives: I) -> Self {
        let mut kept: Vec<Known> = Vec::new();
        for known in alternatives {
            let is_repeat = match (kept.last(), &known) {
                (Some(Known::Nothing), Known::Nothing) => true,
                (Some(Known::Kind(last)), Known::Kind(next)) => last == next,
                (Some(Known::Literal(last)), Known::Literal(next)) => {
                    matches!(next.value, Value::Bool(_)) && last.value == next.value
                }
                _ => false,
            };
            if kept.len() == MAX_ALTERNATIVES {
                kept.push(Known::Nothing);
                break;
            } else if !is_repeat {
                kept.push(known);
            }
        }
        Self(kept.into())
    }
}

//! The static types that OPA infers and checks at load.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::value::{Value, to_rego};

/// A union of more members is taken as any type, which keeps checking linear and refuses nothing more.
const MAX_UNION: usize = 24;
/// A type that is described by more parts is taken as any type, for the same reason.
const MAX_PARTS: usize = 20_000;
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub enum Type {
    Any,
    Null,
    Boolean,
    Number,
    String,
    /// The first items, and all that follow.
    Array(Arc<[Type]>, Option<Arc<Type>>),
    Set(Arc<Type>),
    EmptySet,
    /// Members with constant keys, and the key and value of all others.
    Object(Arc<BTreeMap<Value, Type>>, Option<Arc<(Type, Type)>>),
    Union(Arc<[Type]>),
}

impl Type {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(items) => Self::array(items.iter().map(Self::of).collect()),
            Value::Set(items) => Self::union(items.iter().map(Self::of)).map_or(Self::EmptySet, Self::set),
            Value::Object(members) => {
                Self::object(members.iter().map(|(key, value)| (key.clone(), Self::of(value))).collect(), None)
            }
            Value::Undefined => Self::Any,
        }
    }

    pub fn array(items: Vec<Type>) -> Self {
        Self::Array(items.into(), None)
    }

    pub fn list(item: Type) -> Self {
        Self::Array([].into(), Some(item.into()))
    }

    pub fn set(item: Type) -> Self {
        Self::Set(item.into())
    }

    pub fn object(fixed: BTreeMap<Value, Type>, others: Option<(Type, Type)>) -> Self {
        Self::Object(fixed.into(), others.map(Arc::new))
    }

    pub fn map(key: Type, value: Type) -> Self {
        Self::object(BTreeMap::new(), Some((key, value)))
    }

    /// `None` if there are no types.
    pub fn union(types: impl IntoIterator<Item = Type>) -> Option<Self> {
        let mut members: Vec<Type> = Vec::new();
        for next in types {
            for member in next.members() {
                if *member == Self::Any || members.len() > MAX_UNION {
                    return Some(Self::Any);
                }
                if !members.contains(member) {
                    members.push(member.clone());
                }
            }
        }
        if members.len() > 1 { Some(Self::Union(members.into())) } else { members.pop() }
    }

    /// Types share their parts, so `[a, a]` over and over would describe an exponential value.
    pub fn bounded(self) -> Self {
        let mut pending = vec![(&self, 0)];
        let mut parts = 0;
        while let Some((next, depth)) = pending.pop() {
            parts += 1;
            if parts > MAX_PARTS || depth > MAX_DEPTH {
                return Self::Any;
            }
            let inner: Vec<&Type> = match next {
                Self::Array(fixed, rest) => fixed.iter().chain(rest.as_deref()).collect(),
                Self::Set(item) => vec![item],
                Self::Object(fixed, rest) => {
                    fixed.values().chain(rest.iter().flat_map(|rest| [&rest.0, &rest.1])).collect()
                }
                Self::Union(members) => members.iter().collect(),
                _ => Vec::new(),
            };
            pending.extend(inner.into_iter().map(|part| (part, depth + 1)));
        }
        self
    }

    /// The type of `[]`, `{}` or `set()`.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Array(fixed, None) => fixed.is_empty(),
            Self::Object(fixed, None) => fixed.is_empty(),
            other => *other == Self::EmptySet,
        }
    }

    /// Whether `set()` is this type, or a part of it that is no mere alternative.
    pub fn has_empty_set(&self) -> bool {
        match self {
            Self::Array(fixed, rest) => fixed.iter().chain(rest.as_deref()).any(Self::has_empty_set),
            Self::Set(item) => item.has_empty_set(),
            Self::Object(fixed, rest) => {
                fixed.values().chain(rest.iter().flat_map(|rest| [&rest.0, &rest.1])).any(Self::has_empty_set)
            }
            other => *other == Self::EmptySet,
        }
    }

    /// The same, with any type in place of each empty collection.
    pub fn with_empties_open(&self) -> Self {
        let open = Self::with_empties_open;
        match self {
            _ if self.is_empty() => Self::Any,
            Self::Array(fixed, rest) => {
                Self::Array(fixed.iter().map(open).collect(), rest.as_deref().map(|rest| open(rest).into()))
            }
            Self::Set(item) => Self::set(open(item)),
            Self::Object(fixed, rest) => Self::object(
                fixed.iter().map(|(key, value)| (key.clone(), open(value))).collect(),
                rest.as_deref().map(|(key, value)| (key.clone(), open(value))),
            ),
            Self::Union(members) => Self::union(members.iter().map(open)).unwrap_or(Self::Any),
            scalar => scalar.clone(),
        }
    }

    fn members(&self) -> &[Type] {
        match self {
            Self::Union(members) => members,
            other => std::slice::from_ref(other),
        }
    }

    /// Whether some value could have both types.
    pub fn overlaps(&self, other: &Type) -> bool {
        let both = |left: Option<Type>, right: Option<Type>| left.zip(right).is_some_and(|(a, b)| a.overlaps(&b));
        let at = |key: &Value| both(self.at(key), other.at(key));
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) => true,
            (Self::Union(members), single) | (single, Self::Union(members)) => {
                members.iter().any(|member| member.overlaps(single))
            }
            (Self::Array(left, left_rest), Self::Array(right, right_rest)) => {
                (0..left.len().max(right.len())).all(|position| at(&position.into()))
                    && left_rest.iter().zip(right_rest).all(|(left, right)| left.overlaps(right))
            }
            (Self::Object(left, left_rest), Self::Object(right, right_rest)) => {
                // Where either has further members, a constant key need not be in both.
                let open = left_rest.is_some() || right_rest.is_some();
                let fits = |key: &Value| at(key) || open && (self.at(key).is_none() || other.at(key).is_none());
                left.keys().chain(right.keys()).all(fits)
                    && left_rest.iter().zip(right_rest).all(|(left, right)| left.1.overlaps(&right.1))
            }
            (Self::Set(left), Self::Set(right)) => left.overlaps(right),
            (Self::Set(_), Self::EmptySet) | (Self::EmptySet, Self::Set(_)) => true,
            (left, right) => std::mem::discriminant(left) == std::mem::discriminant(right),
        }
    }

    /// The type at a constant key, or `None` if there can be nothing there.
    pub fn at(&self, key: &Value) -> Option<Type> {
        Self::union(self.members().iter().filter_map(|member| match member {
            Self::Any => Some(Self::Any),
            Self::Array(fixed, rest) => {
                let position = usize::try_from(key.as_u64().ok()?).ok()?;
                fixed.get(position).or(rest.as_deref()).cloned()
            }
            Self::Object(fixed, rest) => {
                let other =
                    || rest.as_deref().filter(|(keys, _)| keys.overlaps(&Self::of(key))).map(|(_, value)| value);
                fixed.get(key).or_else(other).cloned()
            }
            Self::Set(item) => Some(Self::of(key)).filter(|key| item.overlaps(key)),
            _ => None,
        }))
    }

    /// As [`Type::items`], for a loop. One over an empty collection is allowed, and tells nothing of its variables.
    pub fn iterated(&self) -> Option<(Type, Type)> {
        let can_be_empty_array = || self.members().contains(&Self::array(Vec::new()));
        self.items().or_else(|| (self.is_empty() || can_be_empty_array()).then_some((Self::Any, Self::Any)))
    }

    /// The types of a collection's keys and of its values. `None` for what is no collection, or an empty one.
    pub fn items(&self) -> Option<(Type, Type)> {
        let each = self.members().iter().filter_map(|member| match member {
            Self::Any => Some((Self::Any, Self::Any)),
            Self::Array(fixed, rest) => {
                Some((Self::Number, Self::union(fixed.iter().chain(rest.as_deref()).cloned())?))
            }
            Self::Set(item) => Some((Type::clone(item), Type::clone(item))),
            Self::Object(fixed, rest) => Some((
                Self::union(fixed.keys().map(Self::of).chain(rest.iter().map(|rest| rest.0.clone())))?,
                Self::union(fixed.values().cloned().chain(rest.iter().map(|rest| rest.1.clone())))?,
            )),
            _ => None,
        });
        let (keys, values): (Vec<_>, Vec<_>) = each.unzip();
        Self::union(keys).zip(Self::union(values))
    }
}

/// The notation of OPA's messages and of `signatures.txt`.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let within = |open: &str, parts: Vec<String>, close: &str| match parts.as_slice() {
            [] => String::new(),
            _ if parts.len() > 8 => format!("{open}…{close}"),
            _ => format!("{open}{}{close}", parts.join(", ")),
        };
        match self {
            Self::Any => f.write_str("any"),
            Self::Null => f.write_str("null"),
            Self::Boolean => f.write_str("boolean"),
            Self::Number => f.write_str("number"),
            Self::String => f.write_str("string"),
            Self::Array(fixed, rest) => {
                let fixed = within("<", fixed.iter().map(Type::to_string).collect(), ">");
                write!(f, "array{fixed}{}", within("[", rest.iter().map(ToString::to_string).collect(), "]"))
            }
            Self::EmptySet => f.write_str("set"),
            Self::Set(item) => write!(f, "set[{item}]"),
            Self::Object(fixed, rest) => {
                let fixed = fixed.iter().map(|(key, value)| format!("{}: {value}", to_rego(key))).collect();
                let rest = rest.iter().map(|rest| format!("{}: {}", rest.0, rest.1)).collect();
                write!(f, "object{}{}", within("<", fixed, ">"), within("[", rest, "]"))
            }
            Self::Union(members) => f.write_str(&members.iter().map(Type::to_string).collect::<Vec<_>>().join("|")),
        }
    }
}

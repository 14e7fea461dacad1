//! A compiled schema.

use crate::builtins::pattern::SharedPattern;
use crate::value::Value;

/// A schema's position among those that were compiled together. The root's is 0.
pub type Id = usize;

pub enum Schema {
    Always(bool),
    Reference(Id),
    /// The rules are in the order in which OPA reports their errors. No types means any.
    Rules {
        types: Vec<&'static str>,
        rules: Vec<Rule>,
    },
}

/// A rule about one type of value holds for every other.
pub enum Rule {
    AnyOf(Vec<Id>),
    OneOf(Vec<Id>),
    AllOf(Vec<Id>),
    Not(Id),
    DependsOnKeys(Value, Vec<Value>),
    DependsOnSchema(Value, Id),
    If { condition: Id, then: Option<Id>, otherwise: Option<Id> },
    MultipleOf(Value),
    Bound { limit: Value, upper: bool, exclusive: bool },
    Items { first: Vec<Id>, rest: Others },
    Size { of: Counted, limit: usize, upper: bool },
    Unique,
    Contains(Id),
    Required(Vec<Value>),
    Members { named: Value, patterns: Vec<(SharedPattern, Id)>, rest: Others },
    Names(Id),
    Const(Value),
    Enum(Vec<Value>),
    Format(String),
    Pattern(String, SharedPattern),
    Property(Value, Id),
}

#[derive(Clone, Copy)]
pub enum Others {
    Allowed,
    Forbidden,
    Matching(Id),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Counted {
    Items,
    Properties,
    Characters,
}

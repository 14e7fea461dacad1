//! What planning puts in place of a body's own steps. The VM runs each [`Operation`] as one host call.

use crate::builtins::{BoundBuiltin, PatternKind};
use crate::check::program::Program;
use crate::ir::core::Body;
use crate::ir::stored::PathPattern;
use crate::ir::table::{BuiltinId, HelperId, LookupId, LoopIndexId, OperationId, RuleId};
use crate::syntax::ast::Collection;
use crate::value::{Data, Value};

/// A loop over fewer items is as quick as a lookup.
pub const MIN_INDEXED: usize = 32;

pub enum Operation {
    /// The part of a set or object rule whose keys are the arguments.
    Part(LookupId),
    /// The helper's value, worked out once: at load if it is constant, or else in each evaluation for each argument.
    Once(HelperId),
    /// Reads base data. The arguments are the path's computed keys.
    Read(StoredPath, Reading),
    /// Starts a loop, and gives an array with an item for each of its batches.
    Open(LoopPlan),
    /// From one of those items, the loop's next batch: a collection with some of the loop's items.
    Batch(OperationId),
    /// A builtin that has prepared for its constant arguments.
    Builtin(BoundBuiltin),
    /// Goes over the first argument. The others are the values from outside the loop that its steps read.
    Loop(FlatLoop),
    /// One array or set from an array of them.
    Join(Collection),
}

pub const MAX_ARGUMENTS: usize = 3;

/// A call that looks up its own arguments.
pub struct MemberCall {
    pub function: Function,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Copy)]
pub enum Function {
    Builtin(BuiltinId),
    Planned(OperationId),
    /// Whether two values unify.
    Equal,
    /// Its one argument.
    Read,
}

#[derive(Clone)]
pub enum Argument {
    Const(Value),
    /// What lies at this path in the input.
    Input(Vec<Value>),
    /// What lies at this path in one of the values that the VM passes.
    Passed(usize, Vec<Value>),
}

/// A loop that only reads members and calls builtins.
///
/// Its calls find these values by position: those from outside, the `inputs`, the item, and each earlier call's result.
pub struct FlatLoop {
    pub gathering: Gathering,
    /// The paths in the input that it reads.
    pub inputs: Vec<Vec<Value>>,
    pub calls: Vec<TurnCall>,
    /// What an item gives if none of its calls fails.
    pub result: Argument,
}

/// A call in one turn of a loop. An undefined result fails the item.
pub struct TurnCall {
    pub call: MemberCall,
    /// So does `false`.
    pub must_hold: bool,
}

/// What a loop makes of its items' results.
#[derive(Clone, Copy, PartialEq)]
pub enum Gathering {
    /// Whether every item gives one.
    All,
    /// Whether any does.
    Any,
    /// An array or a set of them.
    Each(Collection),
}

#[derive(Clone)]
pub struct StoredPath {
    pub keys: PathPattern,
    /// How many of the keys were written in a reference that starts with `data`.
    pub written: usize,
    /// How many keys at the start are constants, and the node that they lead to.
    pub fixed: (usize, Option<Data>),
}

#[derive(PartialEq)]
pub enum Reading {
    Value,
    /// The value, though an object need have no other members than these.
    Members(Vec<Value>),
    /// Null, if anything is there. The steps that use the result go to the data themselves.
    Presence,
    /// What `count` gives.
    Count,
    /// The object with only what `object.get` looks at, given one more argument, which is a path this deep.
    Member {
        depth: usize,
    },
}

pub struct LoopPlan {
    pub source: LoopSource,
    /// The loop reads its items' keys.
    pub needs_keys: bool,
    /// The names that it reads of each item, if it needs no more of them.
    pub members: Option<Vec<Value>>,
    /// An item that cannot pass all of these is left out.
    pub tests: Vec<LoopTest>,
    /// One evaluation can start the loop many times, so an index can be worth building as it runs.
    pub repeats: bool,
}

/// The arguments that a source names come first. The rest are for the tests.
pub enum LoopSource {
    /// The collection is the first argument.
    Value,
    /// The arguments are the path's computed keys.
    Stored(StoredPath),
    /// The items are what `walk` finds in the first argument: pairs, or without `paths`, only the values.
    Walk { paths: bool },
}

/// A comparison in a loop between a key, which follows from the item, and a probe, which does not.
pub struct LoopTest {
    pub index: LoopIndexId,
    /// Gives an array of the probes.
    pub probes: HelperId,
    /// Each probe is a collection, and stands for its items.
    pub is_spread: bool,
}

/// How to find a collection's items by their keys.
#[derive(Clone)]
pub struct LoopIndexPlan {
    /// Gives an array of one item's keys. Its parameters are the item's value and, if it has two, the item's own key.
    pub keys: HelperId,
    pub takes_key: bool,
    pub matching: Matching,
    /// The collection, if it and the keys are the same in every evaluation.
    pub constant: Option<ConstantCollection>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Matching {
    Equal,
    /// Each key is a collection, with the probe among its items.
    Among,
    /// Each key is a pattern, which the probe matches.
    Pattern(PatternKind),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConstantCollection {
    Stored(Vec<Value>),
    Computed(HelperId),
}

/// A body that planning has made of some of another's steps.
pub struct Helper {
    pub body: Body,
    /// It gives an array of all its solutions, and not the first.
    pub collects: bool,
    pub is_constant: bool,
}

/// One of a definition's results, and a path inside it. In `p[[user, role]] := 1`, `role` is `(0, [1])`.
pub type KeyPlace = (usize, Vec<Value>);

/// A way to ask a set or object rule for only some of its keys.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lookup {
    pub rule: RuleId,
    pub places: Vec<KeyPlace>,
    /// False where OPA would build the whole rule, so that a bound number must not find a string in base data.
    pub binds_as_opa: bool,
}

impl Lookup {
    /// By as many of the rule's first keys as it has, up to `count`.
    pub fn of_first_keys(program: &Program, rule: RuleId, count: usize) -> Option<Self> {
        let places: Vec<KeyPlace> = (0..count.min(program.key_count(rule))).map(|key| (key, Vec::new())).collect();
        (!places.is_empty() && !program.graph.reads_itself[rule]).then_some(Self { rule, places, binds_as_opa: true })
    }
}

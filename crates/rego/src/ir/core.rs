//! The core that all of Rego is lowered to: steps in a fixed order, each of which binds, tests or loops.
//!
//! A step whose result is undefined fails. Failure goes on with the next item of the innermost loop, or
//! ends the block if there is none.

use foldhash::{HashMap, HashSet};

use crate::diagnostics::source::Span;
use crate::ir::table::{BuiltinId, Local, OperationId, ProbeId, RuleId, Table};
use crate::syntax::ast::Collection;
use crate::value::Value;

/// One definition of a rule: its body, then that of each `else`.
pub struct Definition {
    pub default: bool,
    pub contains: bool,
    pub branches: Vec<Body>,
}

pub type Definitions = Table<RuleId, Vec<Definition>>;

#[derive(Clone)]
pub struct Body {
    pub span: Span,
    /// The user's name for each local that has one.
    pub locals: Table<Local, Option<String>>,
    pub params: Vec<Local>,
    pub steps: Block,
    /// Yielded with `value` each time that the steps get to their end.
    pub keys: Vec<Operand>,
    pub value: Operand,
}

impl Body {
    /// Whether the constants in its rule's head let it add to what is at `keys`. `None` stands for any key.
    pub fn may_yield<'a>(&self, keys: impl IntoIterator<Item = Option<&'a Value>>) -> bool {
        self.keys.iter().zip(keys).all(|(own, key)| own.constant().zip(key).is_none_or(|(own, key)| own == key))
    }
}

pub type Block = Vec<Step>;

#[derive(Clone)]
pub struct Step {
    pub op: Op,
    pub span: Span,
    /// The whole expression that the step came from.
    pub expr: Span,
}

impl Step {
    /// Another step for the same piece of source.
    pub fn with(&self, op: Op) -> Self {
        Self { op, span: self.span, expr: self.expr }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Operand {
    Local(Local),
    Const(Value),
}

#[derive(Clone, PartialEq)]
pub enum Origin {
    Input,
    /// Base data, where no rule can be, read as [`crate::ir::stored`] says.
    Data,
    Value(Operand),
}

#[derive(Clone)]
pub enum Op {
    Copy(Local, Operand),
    Get(Local, Origin, Vec<Operand>),
    /// The value of a complete rule or of a set rule.
    Rule(Local, RuleId),
    /// A path under `data` where rules and base data may mix.
    Document(Local, Vec<Operand>),
    /// An array of the keys that the document at this path can have.
    Keys(Local, Vec<Operand>),
    Array(Local, Vec<Operand>),
    Set(Local, Vec<Operand>),
    Object(Local, Vec<(Operand, Operand)>),
    Call(Local, Callee, Vec<Operand>),
    Equal(Operand, Operand),
    NotFalse(Operand),
    /// The value is this kind of collection, and of this size if one is given.
    Shape(Operand, Collection, Option<usize>),
    /// The rest of the block runs for each item.
    Each(Items),
    Every(Items, Block),
    Not(Negation, Block),
    /// Holds once if the block has a solution. `a and b` is two of these.
    Exists(Block),
    /// Holds once if one of its steps does, and runs no more of them than that takes. Each is an [`Op::Exists`].
    Or(Block),
    Collect {
        dest: Local,
        collection: Collection,
        steps: Block,
        key: Option<Operand>,
        value: Operand,
        /// It stands where OPA may work it out for all values of its outer variables at once.
        may_group: bool,
    },
    /// The rest of the block runs for each solution of `steps`, with the `outputs` that it bound.
    With {
        changes: Vec<(Target, Replacement)>,
        steps: Block,
        outputs: Vec<Local>,
    },
    Print(Vec<Operand>),
    /// Tells the trace that the evaluation has got here.
    Probe(ProbeId, Option<Operand>),
    /// Stops the evaluation if a withheld part of the input is there. It comes before the step that reads it.
    Require(Origin, Extent),
    /// Only in the copy of a body that planning makes for the VM.
    Planned(Local, OperationId, Vec<Operand>),
}

/// How a `not` was written.
#[derive(Clone, Copy)]
pub enum Negation {
    /// The old `not`. The steps before it have evaluated its operands.
    Test,
    /// The new `not` over one expression. As it was lowered, this many of its first steps evaluate the operands.
    Whole { operands: usize },
    /// The new `not` over braces or a group. The old one read some braces as a set.
    Body { was_set: bool },
}

/// How much of a value a step reads.
#[derive(Clone)]
pub enum Extent {
    /// What lies along these keys, but not what is inside the last.
    Path(Vec<Operand>),
    Whole,
    /// What a builtin reads of it, given its other argument.
    Selected(MemberSelector, Operand),
}

/// How a builtin's second argument selects from its first.
#[derive(Clone, Copy)]
pub enum MemberSelector {
    /// A key, or an array of keys, as for `object.get`.
    Key,
    /// As for `object.union`, which looks only under the members that are objects.
    Overlay,
    /// As for `object.subset`, which compares every member.
    Pattern,
}

#[derive(Clone)]
pub struct Items {
    pub of: Operand,
    pub key: Local,
    pub value: Local,
}

#[derive(Clone)]
pub enum Replacement {
    Value(Operand),
    Call(Callee),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Callee {
    Builtin(BuiltinId),
    Function(RuleId),
}

/// What a `with` replaces.
#[derive(Debug, Clone)]
pub enum Target {
    Input(Vec<Value>),
    Data(Vec<Value>),
    Call(Callee),
}

impl Operand {
    pub fn constant(&self) -> Option<&Value> {
        match self {
            Self::Const(value) => Some(value),
            Self::Local(_) => None,
        }
    }

    /// It is known to find the same in base data as anywhere else.
    pub fn is_plain_key(&self) -> bool {
        self.constant().is_some_and(super::stored::is_plain)
    }

    pub fn local(&self) -> Option<Local> {
        match self {
            Self::Local(local) => Some(*local),
            Self::Const(_) => None,
        }
    }
}

impl Op {
    pub fn inner(&self) -> Option<&Block> {
        match self {
            Self::Every(_, steps)
            | Self::Not(_, steps)
            | Self::Exists(steps)
            | Self::Or(steps)
            | Self::Collect { steps, .. }
            | Self::With { steps, .. } => Some(steps),
            _ => None,
        }
    }

    pub fn inner_mut(&mut self) -> Option<&mut Block> {
        match self {
            Self::Every(_, steps)
            | Self::Not(_, steps)
            | Self::Exists(steps)
            | Self::Or(steps)
            | Self::Collect { steps, .. }
            | Self::With { steps, .. } => Some(steps),
            _ => None,
        }
    }

    /// What the step itself reads, leaving out its inner block.
    pub fn operands(&self) -> Vec<&Operand> {
        match self {
            Self::Copy(_, value) | Self::NotFalse(value) | Self::Shape(value, ..) => {
                vec![value]
            }
            Self::Each(items) | Self::Every(items, _) => vec![&items.of],
            Self::Get(_, Origin::Value(origin), path) => [origin].into_iter().chain(path).collect(),
            Self::Get(_, _, all)
            | Self::Document(_, all)
            | Self::Keys(_, all)
            | Self::Array(_, all)
            | Self::Set(_, all)
            | Self::Call(_, _, all)
            | Self::Planned(_, _, all)
            | Self::Print(all) => all.iter().collect(),
            Self::Object(_, members) => members.iter().flat_map(|(key, value)| [key, value]).collect(),
            Self::Equal(left, right) => vec![left, right],
            Self::Collect { key, value, .. } => key.iter().chain([value]).collect(),
            Self::With { changes, .. } => {
                let values = changes.iter().filter_map(|(_, replacement)| match replacement {
                    Replacement::Value(value) => Some(value),
                    Replacement::Call(_) => None,
                });
                values.collect()
            }
            Self::Probe(_, value) => value.iter().collect(),
            Self::Require(origin, extent) => {
                let origin = if let Origin::Value(value) = origin { Some(value) } else { None };
                let keys = match extent {
                    Extent::Path(keys) => keys.as_slice(),
                    Extent::Selected(_, argument) => std::slice::from_ref(argument),
                    Extent::Whole => &[],
                };
                origin.into_iter().chain(keys).collect()
            }
            Self::Rule(..) | Self::Not(..) | Self::Exists(_) | Self::Or(_) => Vec::new(),
        }
    }

    /// The one value that the step computes.
    pub fn dest(&self) -> Option<Local> {
        match self {
            Self::Copy(dest, _)
            | Self::Get(dest, ..)
            | Self::Rule(dest, _)
            | Self::Document(dest, _)
            | Self::Keys(dest, _)
            | Self::Array(dest, _)
            | Self::Set(dest, _)
            | Self::Object(dest, _)
            | Self::Call(dest, ..)
            | Self::Planned(dest, ..)
            | Self::Collect { dest, .. } => Some(*dest),
            _ => None,
        }
    }

    /// Every local that the step binds.
    pub fn binds(&self) -> Vec<Local> {
        match self {
            Self::Each(items) | Self::Every(items, _) => vec![items.key, items.value],
            Self::With { outputs, .. } => outputs.clone(),
            other => other.dest().into_iter().collect(),
        }
    }
}

/// Visits every step, each before those inside it.
pub fn walk<'a>(steps: &'a [Step], visit: &mut impl FnMut(&'a Step)) {
    for step in steps {
        visit(step);
        if let Some(inner) = step.op.inner() {
            walk(inner, visit);
        }
    }
}

/// What each `with` in the block replaces.
fn targets(steps: &[Step]) -> impl Iterator<Item = &Target> {
    let mut targets = Vec::new();
    walk(steps, &mut |step| {
        if let Op::With { changes, .. } = &step.op {
            targets.extend(changes.iter().map(|(target, _)| target));
        }
    });
    targets.into_iter()
}

/// The functions that a `with` in the block replaces.
pub fn replaced_calls(steps: &[Step]) -> Vec<Callee> {
    targets(steps).filter_map(|target| if let Target::Call(callee) = target { Some(*callee) } else { None }).collect()
}

/// The paths under `data` that a `with` in the block replaces.
pub fn replaced_paths(steps: &[Step]) -> Vec<Vec<Value>> {
    targets(steps)
        .filter_map(|target| if let Target::Data(path) = target { Some(path.clone()) } else { None })
        .collect()
}

/// How many times each local is read, by a step or as one of `results`.
pub fn read_counts<'a>(steps: &[Step], results: impl IntoIterator<Item = &'a Operand>) -> HashMap<Local, usize> {
    let mut counts = HashMap::default();
    let mut count = |local: Local| *counts.entry(local).or_default() += 1;
    results.into_iter().filter_map(Operand::local).for_each(&mut count);
    walk(steps, &mut |step| {
        step.op.operands().into_iter().filter_map(Operand::local).for_each(&mut count);
        if let Op::With { outputs, .. } = &step.op {
            outputs.iter().copied().for_each(&mut count);
        }
    });
    counts
}

/// The locals that the steps read and do not bind.
pub fn free_locals(steps: &[Step]) -> Vec<Local> {
    let mut read = Vec::new();
    let mut bound = HashSet::default();
    walk(steps, &mut |step| {
        read.extend(step.op.operands().into_iter().filter_map(Operand::local));
        bound.extend(step.op.binds());
    });
    // This drops the locals that are bound inside, and repeats of the others.
    read.retain(|local| bound.insert(*local));
    read
}

/// Whether the step, or one inside it, reads a local from outside for which `is_wanted` holds.
pub fn reads_any(step: &Step, is_wanted: impl Fn(&Local) -> bool) -> bool {
    free_locals(std::slice::from_ref(step)).iter().any(is_wanted)
}

/// The keys, if all of them are constants.
pub fn constant_path(keys: &[Operand]) -> Option<Vec<Value>> {
    keys.iter().map(|key| key.constant().cloned()).collect()
}

/// The locals that hold the arguments of `print`. Each is computed by one step, for that `print` alone.
pub fn printed(steps: &[Step]) -> HashSet<Local> {
    let mut printed = HashSet::default();
    walk(steps, &mut |step| {
        if let Op::Print(args) = &step.op {
            printed.extend(args.iter().filter_map(Operand::local));
        }
    });
    printed
}

/// Whether the block can get to its end more than once.
pub fn loops(steps: &[Step]) -> bool {
    steps.iter().any(|step| match &step.op {
        Op::Each(_) => true,
        Op::With { steps, .. } => loops(steps),
        _ => false,
    })
}

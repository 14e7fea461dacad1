//! What OPA's rule index notes about a body: the places that it reads, and the constants that it wants there.
//!
//! For `input.method == "GET"`, it wants "GET" at `input.method`. OPA does not run the body for any
//! other method. Where this file knows less than OPA's index, a body runs that OPA skips; it never knows more.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::builtins::signatures;
use crate::ir::core::{self, Body, Callee, Negation, Op, Operand, Origin, Step};
use crate::ir::table::Local;
use crate::syntax::ast::Collection;
use crate::value::{self, Value, is_collection};

/// How many alternatives a body's `or`s may multiply into.
const MAX_ALTERNATIVES: usize = 32;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookup {
    Input(Vec<Value>),
    Data(Vec<Value>),
    Param(Local),
}

#[derive(Clone, PartialEq)]
pub enum Wanted {
    /// Any value, which this variable then holds. It counts only where nothing else is wanted.
    Defined(Option<Local>),
    Value(Value),
    /// Any value, whatever else is wanted. OPA files an object or a set among the choices of an `in` so.
    Anything,
    /// A collection with this item.
    Item(Value),
    /// A string for which this builtin, `startswith` or `endswith`, holds with this constant.
    Affix(&'static str, Value),
    /// An array of this length, with these constants.
    Pattern(Vec<Option<Value>>),
}

/// Each place must have one of the things that are wanted there.
pub type Requirements = BTreeMap<Lookup, Vec<Wanted>>;

/// What a local holds.
#[derive(Clone)]
enum Held {
    Const(Value),
    /// A reference that is still an operand as it was written.
    Reference(Lookup),
    /// A variable that holds what is at this place.
    Variable(Lookup),
    /// An item of the collection at this place.
    Item(Lookup),
    /// The array at this place, as a pattern takes it apart, or its item at this position.
    Matched(Lookup, Option<usize>),
}

#[derive(Default)]
struct Notes {
    held: HashMap<Local, Held>,
    /// The locals that stand for a reference, a literal or a comprehension.
    written_in_place: HashSet<Local>,
    wanted: Requirements,
    /// Patterns that are being matched, by their place.
    patterns: BTreeMap<Lookup, Vec<Option<Value>>>,
    /// The alternatives of each `or`.
    disjunctions: Vec<Vec<Requirements>>,
}

/// The body is run if it meets any one of these.
pub fn indexed(body: &Body) -> Vec<Requirements> {
    let mut prints = false;
    core::walk(&body.steps, &mut |step| prints |= matches!(step.op, Op::Print(_)));
    if prints {
        return Vec::new();
    }
    let params = body.params.iter().map(|param| (*param, Held::Variable(Lookup::Param(*param))));
    let mut notes = Notes { held: params.collect(), ..Notes::default() };
    notes.block(&body.steps);
    let mut alternatives = notes.alternatives();
    alternatives.iter_mut().for_each(drop_unreached);
    drop_unshared_reads(&mut alternatives);
    alternatives
}

/// A place that only has to be defined counts if every alternative reads it.
fn drop_unshared_reads(alternatives: &mut [Requirements]) {
    let all = alternatives.to_vec();
    for requirements in alternatives {
        requirements.retain(|lookup, wanted| {
            wanted.iter().any(|one| !matches!(one, Wanted::Defined(_)))
                || all.iter().all(|other| other.contains_key(lookup))
        });
    }
}

/// OPA looks no further than a place with several choices of which one is an affix or an array. With two such
/// places, only one of them is tested.
fn drop_unreached(requirements: &mut Requirements) {
    let is_last = |wanted: &Vec<Wanted>| {
        let is_wide = |one: &Wanted| match one {
            Wanted::Value(value) => is_collection(value),
            other => matches!(other, Wanted::Affix(..) | Wanted::Pattern(_)),
        };
        wanted.iter().filter(|one| !matches!(one, Wanted::Defined(_))).count() > 1 && wanted.iter().any(is_wide)
    };
    if requirements.values().filter(|wanted| is_last(wanted)).count() > 1 {
        requirements.retain(|_, wanted| !is_last(wanted));
    }
}

fn is_indexed(value: &Value) -> bool {
    !is_collection(value) || matches!(value, Value::Array(items) if !items.iter().any(is_collection))
}

impl Lookup {
    /// `None` inside a parameter, where OPA does not look.
    fn join(&self, keys: &[Value]) -> Option<Self> {
        match self {
            Self::Input(path) => Some(Self::Input([path, keys].concat())),
            Self::Data(path) => Some(Self::Data([path, keys].concat())),
            Self::Param(_) => None,
        }
    }
}

impl Notes {
    fn alternatives(self) -> Vec<Requirements> {
        let mut all = vec![self.wanted];
        for choices in self.disjunctions {
            if all.len() * choices.len() > MAX_ALTERNATIVES {
                continue;
            }
            let both = |base: &Requirements, choice: &Requirements| {
                let mut both = base.clone();
                for (lookup, wanted) in choice {
                    both.entry(lookup.clone()).or_default().extend(wanted.iter().cloned());
                }
                both
            };
            all = all.iter().flat_map(|base| choices.iter().map(move |choice| both(base, choice))).collect();
        }
        all
    }

    fn get(&self, operand: &Operand) -> Option<Held> {
        match operand {
            Operand::Const(value) => Some(Held::Const(value.clone())),
            Operand::Local(local) => self.held.get(local).cloned(),
        }
    }

    /// A constant takes the place of the first read that took any value, whose variable is then forgotten.
    fn want(&mut self, lookup: Lookup, wanted: Wanted) {
        let all = self.wanted.entry(lookup).or_default();
        let replaces = !matches!(wanted, Wanted::Defined(_) | Wanted::Affix(..));
        let open = all.iter().take(MAX_ALTERNATIVES).position(|one| matches!(one, Wanted::Defined(_)));
        if let Some(position) = open.filter(|_| replaces)
            && let Wanted::Defined(Some(variable)) = all.remove(position)
        {
            self.held.remove(&variable);
        }
        all.push(wanted);
    }

    fn hold(&mut self, variable: Local, lookup: Lookup) {
        self.held.insert(variable, Held::Variable(lookup.clone()));
        self.want(lookup, Wanted::Defined(Some(variable)));
    }

    /// OPA moves a reference into a variable of its own, unless it is a side of a comparison.
    fn used(&mut self, operand: &Operand) {
        if let Some(local) = operand.local()
            && let Some(Held::Reference(lookup)) = self.get(operand)
        {
            self.hold(local, lookup);
        }
    }

    fn block(&mut self, steps: &[Step]) {
        for expr in steps.chunk_by(|one, next| one.expr == next.expr) {
            expr.iter().for_each(|step| self.step(step));
            for (lookup, items) in std::mem::take(&mut self.patterns) {
                self.want(lookup, Wanted::Pattern(items));
            }
        }
    }

    /// What one operand of `and` or `or` requires, apart from the rest of the body.
    fn apart(&mut self, steps: &[Step]) -> Vec<Requirements> {
        let mut notes = Self { held: self.held.clone(), ..Self::default() };
        notes.block(steps);
        notes.alternatives()
    }

    fn require(&mut self, alternatives: Vec<Requirements>) {
        match <[Requirements; 1]>::try_from(alternatives) {
            Ok([only]) => {
                for (lookup, wanted) in only {
                    wanted.into_iter().for_each(|one| self.want(lookup.clone(), one));
                }
            }
            Err(several) if several.iter().any(Requirements::is_empty) => {}
            Err(several) => self.disjunctions.push(several),
        }
    }

    fn step(&mut self, step: &Step) {
        match &step.op {
            Op::Copy(..) | Op::Call(..) | Op::With { .. } => {}
            other => self.written_in_place.extend(other.binds()),
        }
        match &step.op {
            Op::Equal(left, right) => {
                self.compared(left, right);
                self.compared(right, left);
            }
            Op::Each(items) => {
                if let Some(Held::Reference(lookup) | Held::Variable(lookup)) = self.get(&items.of) {
                    self.held.extend(lookup.join(&[]).map(|lookup| (items.value, Held::Item(lookup))));
                }
            }
            Op::Shape(_, _, None) => {}
            Op::Shape(value, collection, Some(length)) => self.shaped(value, *collection, *length),
            Op::Get(dest, origin, keys) => {
                keys.iter().for_each(|key| self.used(key));
                let held = self.read(origin, keys);
                self.held.extend(held.map(|held| (*dest, held)));
            }
            Op::Copy(dest, value) => match self.get(value) {
                Some(Held::Reference(lookup) | Held::Variable(lookup)) => self.hold(*dest, lookup),
                Some(held @ (Held::Const(_) | Held::Item(_))) => _ = self.held.insert(*dest, held),
                _ => {}
            },
            Op::Exists(steps) => {
                let alternatives = self.apart(steps);
                self.require(alternatives);
            }
            Op::Or(operands) => {
                let alternatives = operands.iter().filter_map(|operand| operand.op.inner());
                let alternatives = alternatives.flat_map(|steps| self.apart(steps)).collect();
                self.require(alternatives);
            }
            Op::Not(Negation::Test, steps) => {
                core::walk(steps, &mut |inner| inner.op.operands().into_iter().for_each(|operand| self.used(operand)));
            }
            op => {
                op.operands().into_iter().for_each(|operand| self.used(operand));
                if let Op::Call(_, Callee::Builtin(id), args) = op
                    && let [first, second] = args.as_slice()
                    && step.span == step.expr
                {
                    self.tested(signatures::get(*id).name, first, second);
                }
            }
        }
    }

    fn read(&self, origin: &Origin, keys: &[Operand]) -> Option<Held> {
        let scalar = |key: &Operand| match (key, self.get(key)?) {
            (Operand::Const(value), _) => Some(value.clone()),
            (_, Held::Const(value)) => (!is_collection(&value)).then_some(value),
            _ => None,
        };
        let path: Vec<Value> = keys.iter().map_while(scalar).collect();
        let root = match origin {
            Origin::Input => Lookup::Input(Vec::new()),
            Origin::Data => Lookup::Data(Vec::new()),
            Origin::Value(of) => match self.get(of)? {
                Held::Variable(lookup) => lookup,
                Held::Matched(lookup, None) => {
                    return Some(Held::Matched(lookup, usize::try_from(path.first()?.as_u64().ok()?).ok()));
                }
                _ => return None,
            },
        };
        let lookup = root.join(&path)?;
        match keys.len() - path.len() {
            0 => Some(Held::Reference(lookup)),
            1 => Some(Held::Item(lookup)),
            _ => None,
        }
    }

    /// OPA indexes a pattern only if it is an array with no collection in it.
    fn shaped(&mut self, value: &Operand, collection: Collection, length: usize) {
        match self.get(value) {
            Some(Held::Matched(lookup, Some(_))) => _ = self.patterns.remove(&lookup),
            Some(Held::Reference(lookup)) if collection == Collection::Array => {
                self.patterns.insert(lookup.clone(), vec![None; length]);
                self.held.extend(value.local().map(|local| (local, Held::Matched(lookup, None))));
            }
            _ => {}
        }
    }

    fn compared(&mut self, one: &Operand, other: &Operand) {
        let is_literal = other.constant().is_some();
        match (self.get(one), self.get(other)) {
            (Some(Held::Reference(lookup)), Some(Held::Const(value))) if is_indexed(&value) => {
                self.want(lookup, Wanted::Value(value));
            }
            (Some(Held::Variable(lookup)), Some(Held::Const(value))) if is_literal && is_indexed(&value) => {
                self.want(lookup, Wanted::Value(value));
            }
            (Some(Held::Item(lookup)), Some(Held::Const(value))) if is_literal && !is_collection(&value) => {
                self.want(lookup, Wanted::Item(value));
            }
            (Some(Held::Matched(lookup, Some(position))), Some(Held::Const(value))) if is_literal => {
                if is_collection(&value) {
                    self.patterns.remove(&lookup);
                } else if let Some(item) = self.patterns.get_mut(&lookup).and_then(|items| items.get_mut(position)) {
                    *item = Some(value);
                }
            }
            (Some(Held::Reference(lookup)), _) if self.is_variable(other) => self.want(lookup, Wanted::Defined(None)),
            _ => {}
        }
    }

    /// Whether OPA sees a variable here, and not a reference, a literal or a comprehension.
    fn is_variable(&self, operand: &Operand) -> bool {
        operand.local().is_some_and(|local| !self.written_in_place.contains(&local))
    }

    /// A call that is a whole expression, and so has to hold.
    fn tested(&mut self, builtin: &'static str, first: &Operand, second: &Operand) {
        let is_document = |lookup: &Lookup| !matches!(lookup, Lookup::Param(_));
        match (builtin, self.get(first), self.get(second)) {
            ("internal.member_2", Some(Held::Variable(lookup)), Some(Held::Const(all)))
                if value::items(&all).all(|(_, one)| is_indexed(one)) =>
            {
                let mut values = value::items(&all).map(|(_, one)| Wanted::Value(one.clone()));
                if let Some(first) = values.next() {
                    self.want(lookup.clone(), first);
                    self.wanted.entry(lookup).or_default().extend(values);
                }
            }
            ("internal.member_2", Some(Held::Variable(lookup)), Some(Held::Const(_))) => {
                self.want(lookup, Wanted::Anything);
            }
            ("internal.member_2", Some(Held::Const(one)), Some(Held::Variable(lookup)))
                if is_document(&lookup) && !is_collection(&one) =>
            {
                self.want(lookup, Wanted::Item(one));
            }
            ("startswith" | "endswith", Some(Held::Variable(lookup)), Some(Held::Const(affix @ Value::String(_))))
                if is_document(&lookup) =>
            {
                self.want(lookup, Wanted::Affix(builtin, affix));
            }
            _ => {}
        }
    }
}

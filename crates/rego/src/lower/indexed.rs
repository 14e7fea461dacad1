//! What OPA's rule index notes about a body: the places that it reads, and the constants that it wants there.
//!
//! For `input.method == "GET"`, it wants "GET" at `input.method`. OPA does not run the body for any
//! other method.

use foldhash::HashMap;

use crate::builtins::signatures;
use crate::diagnostics::source::Span;
use crate::ir::core::{self, Body, Callee, Op, Operand, Origin, Step};
use crate::ir::table::Local;
use crate::syntax::ast::Collection;
use crate::value::{self, Value, is_collection};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookup {
    Input(Vec<Value>),
    Data(Vec<Value>),
    Param(usize),
}

pub struct Wanted {
    pub span: Span,
    pub mentions: usize,
    /// Of an array pattern: its length, and the constants in it by position.
    pub pattern: Option<(usize, Vec<(Value, Value)>)>,
    values: Vec<Value>,
    /// How many reads take any value.
    open: usize,
}

impl Wanted {
    /// With none, the place need only be defined.
    pub fn values(&self) -> &[Value] {
        if self.open > 0 { &[] } else { &self.values }
    }
}

/// What a local holds.
#[derive(Clone)]
enum Held {
    Const(Value),
    /// A reference that is still an operand as it was written.
    Reference(Option<Lookup>),
    /// The same, for an item of the collection at this place.
    Item(Lookup),
    /// A variable that holds what is at this place.
    Variable(Lookup),
    /// The array at this place, as a pattern takes it apart, or its item at this position.
    Matched(Lookup, Option<Value>),
}

#[derive(Default)]
struct Notes {
    held: HashMap<Local, Held>,
    wanted: Vec<(Lookup, Wanted)>,
    positions: std::collections::BTreeMap<Lookup, usize>,
    span: Span,
}

pub fn indexed(body: &Body) -> Vec<(Lookup, Wanted)> {
    if body.steps.iter().any(|step| matches!(step.op, Op::Print(_))) {
        return Vec::new();
    }
    let params =
        body.params.iter().enumerate().map(|(position, param)| (*param, Held::Variable(Lookup::Param(position))));
    let mut notes = Notes { held: params.collect(), ..Notes::default() };
    body.steps.iter().for_each(|step| notes.step(step));
    notes.wanted.retain(|(_, wanted)| wanted.mentions > 0);
    notes.wanted
}

fn is_indexed(value: &Value) -> bool {
    !is_collection(value) || matches!(value, Value::Array(items) if !items.iter().any(is_collection))
}

impl Notes {
    fn get(&self, operand: &Operand) -> Option<Held> {
        match operand {
            Operand::Const(value) => Some(Held::Const(value.clone())),
            Operand::Local(local) => self.held.get(local).cloned(),
        }
    }

    /// A constant takes the place of one earlier read that took any value.
    fn want(&mut self, place: Lookup, value: Option<Value>) {
        let position = *self.positions.entry(place.clone()).or_insert_with(|| {
            self.wanted
                .push((place, Wanted { span: self.span, mentions: 0, pattern: None, values: Vec::new(), open: 0 }));
            self.wanted.len() - 1
        });
        if let Some((_, wanted)) = self.wanted.get_mut(position) {
            wanted.mentions += 1;
            wanted.pattern = None;
            wanted.open = if value.is_some() { wanted.open.saturating_sub(1) } else { wanted.open + 1 };
            wanted.values.extend(value);
        }
    }

    fn noted(&mut self, place: &Lookup) -> Option<&mut Wanted> {
        self.wanted.get_mut(*self.positions.get(place)?).map(|(_, wanted)| wanted)
    }

    /// OPA does not index a pattern that has a collection in it.
    fn forget_pattern(&mut self, place: &Lookup) {
        if let Some(wanted) = self.noted(place).filter(|wanted| wanted.pattern.is_some()) {
            wanted.mentions = 0;
            wanted.open = 0;
            wanted.pattern = None;
        }
    }

    /// OPA moves a reference into a variable of its own, unless it is a side of a comparison.
    fn used(&mut self, operand: &Operand) {
        if let Some(local) = operand.local()
            && let Some(Held::Reference(Some(place))) = self.get(operand)
        {
            self.held.insert(local, Held::Variable(place.clone()));
            self.want(place, None);
        }
    }

    fn step(&mut self, step: &Step) {
        self.span = step.expr;
        let held = match &step.op {
            Op::Equal(left, right) => return self.compared(self.get(left), self.get(right)),
            Op::Each(items) => {
                let item = match self.get(&items.of) {
                    Some(Held::Reference(Some(place))) => Held::Item(place),
                    _ => Held::Reference(None),
                };
                self.held.insert(items.value, item);
                return;
            }
            Op::Shape(_, _, None) => return,
            Op::Shape(value, ..) if let Some(Held::Matched(place, Some(_))) = self.get(value) => {
                return self.forget_pattern(&place);
            }
            Op::Shape(value, collection, Some(length)) => {
                if let Some(local) = value.local()
                    && let Some(Held::Reference(Some(place))) = self.get(value)
                    && *collection == Collection::Array
                {
                    self.want(place.clone(), None);
                    // Where a place is read twice, OPA asks only that it is defined.
                    if let Some(wanted) = self.noted(&place).filter(|wanted| wanted.mentions == 1) {
                        wanted.pattern = Some((*length, Vec::new()));
                    }
                    self.held.insert(local, Held::Matched(place, None));
                }
                return;
            }
            Op::Get(_, Origin::Value(of), keys) if let Some(Held::Matched(place, None)) = self.get(of) => {
                Some(Held::Matched(place, keys.first().and_then(Operand::constant).cloned()))
            }
            Op::Not { steps, closed: false } => {
                return core::walk(steps, &mut |inner| {
                    inner.op.operands().into_iter().for_each(|operand| self.used(operand))
                });
            }
            Op::Get(_, origin, keys) => {
                keys.iter().for_each(|key| self.used(key));
                let path: Vec<Value> = keys.iter().map_while(|key| key.constant().cloned()).collect();
                let rest = keys.len() - path.len();
                match (origin, rest) {
                    (Origin::Input, 0) => Some(Held::Reference(Some(Lookup::Input(path)))),
                    (Origin::Data, 0) => Some(Held::Reference(Some(Lookup::Data(path)))),
                    (Origin::Input, 1) => Some(Held::Item(Lookup::Input(path))),
                    (Origin::Data, 1) => Some(Held::Item(Lookup::Data(path))),
                    _ => Some(Held::Reference(None)),
                }
            }
            Op::Copy(_, value) => {
                let read_here = matches!(self.get(value), Some(Held::Reference(_) | Held::Const(_)));
                self.used(value);
                self.get(value).filter(|held| read_here && matches!(held, Held::Const(_) | Held::Variable(_)))
            }
            op => {
                op.operands().into_iter().for_each(|operand| self.used(operand));
                if let Op::Call(_, Callee::Builtin(id), args) = op
                    && signatures::get(*id).name == "internal.member_2"
                    && let [item, collection] = args.as_slice()
                    && step.span == step.expr
                {
                    self.member(self.get(item), self.get(collection));
                }
                matches!(op, Op::Rule(..) | Op::Document(..) | Op::Collect { .. }).then_some(Held::Reference(None))
            }
        };
        self.held.extend(step.op.dest().zip(held));
    }

    fn compared(&mut self, left: Option<Held>, right: Option<Held>) {
        for pair in [(left.clone(), right.clone()), (right, left)] {
            match pair {
                (Some(Held::Reference(Some(place)) | Held::Variable(place)), Some(Held::Const(value)))
                    if is_indexed(&value) =>
                {
                    self.want(place, Some(value));
                }
                (Some(Held::Matched(place, Some(at))), Some(Held::Const(value))) if !is_collection(&value) => {
                    if let Some((_, items)) = self.noted(&place).and_then(|wanted| wanted.pattern.as_mut()) {
                        items.push((at, value));
                    }
                }
                (Some(Held::Matched(place, Some(_))), Some(Held::Const(_))) => self.forget_pattern(&place),
                (Some(Held::Item(place)), Some(Held::Const(value))) if !is_collection(&value) => {
                    self.want(place, Some(value))
                }
                (Some(Held::Reference(Some(place))), None | Some(Held::Variable(_))) => self.want(place, None),
                _ => {}
            }
        }
    }

    fn member(&mut self, item: Option<Held>, collection: Option<Held>) {
        match (item, collection) {
            (Some(Held::Variable(place)), Some(Held::Const(all)))
                if value::items(&all).all(|(_, one)| is_indexed(one)) =>
            {
                value::items(&all).for_each(|(_, one)| self.want(place.clone(), Some(one.clone())));
            }
            (Some(Held::Const(one)), Some(Held::Variable(place @ (Lookup::Input(_) | Lookup::Data(_)))))
                if !is_collection(&one) =>
            {
                self.want(place, Some(one));
            }
            _ => {}
        }
    }
}

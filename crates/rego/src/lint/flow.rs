//! Follows values through variables, rules and functions, starting at the rules that the caller asks for.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::rc::Rc;

use super::contract::Contract;
use super::data::{DataReads, Need};
use super::entries::{Entries, is_under, read_any_member, replaces_input};
use super::findings::Finding;
use super::values::{Entry, Kind, Known, Part, Path, Role, Values};
use crate::check::program::Program;
use crate::diagnostics::source::Span;
use crate::ir::core::{Body, Callee, Items, Op, Operand, Origin, Step};
use crate::ir::table::{Local, RuleId, Table};
use crate::ir::tree::RuleKind;
use crate::syntax::ast::Collection;
use crate::value::{Value, as_str};

/// How many steps and alternatives may be gone through beyond one pass over each rule. After that, what is large or
/// is passed to a function is taken as unknown.
const FUEL: usize = 500_000;
/// Work on so few alternatives is always done.
const FREE_WORK: usize = 16;

pub struct Flow<'a> {
    pub program: &'a Program,
    pub contract: &'a Contract,
    pub entries: Entries,
    pub findings: Vec<Finding>,
    pub data_reads: DataReads,
    pub frame: Frame,
    /// Whether the rules that are being followed are known to be the caller's decision.
    pub is_decision: bool,
    /// Of a function, its result for arguments of which nothing is known.
    results: Table<RuleId, Option<Values<'a>>>,
    locals: Table<Local, Option<Values<'a>>>,
    /// The current step's result is only tested for being true.
    is_flag: bool,
    fuel: usize,
}

/// What has been seen in the rule that is being followed.
#[derive(Default)]
pub struct Frame {
    pub rule: Option<RuleId>,
    pub reads: Vec<Rc<Path>>,
    /// Each with the path that was probably meant. A rule may try both on purpose.
    pub doubts: Vec<(Finding, Path)>,
}

impl<'a> Flow<'a> {
    pub fn run(program: &'a Program, contract: &'a Contract, decision: Option<&[Value]>) -> (Vec<Finding>, DataReads) {
        let rules = decision.map(|path| program.tree.reachable(&Vec::from_iter(path.iter().map(Some)), false));
        let rules = rules.unwrap_or_default();
        // A sidecar that only answers queries must name some rule as its decision all the same.
        let decision = decision.filter(|path| {
            is_under(path.iter().map(Some), contract.usual_decisions) || read_any_member(program, contract, &rules)
        });
        let entries = Entries::find(program, contract, if decision.is_some() { &rules } else { &[] });
        let mut flow = Self {
            program,
            contract,
            findings: Vec::new(),
            data_reads: DataReads::of(program, &entries.replaced),
            entries,
            frame: Frame::default(),
            is_decision: true,
            results: program.tree.rules.map(|_, _| None),
            locals: Table::default(),
            is_flag: false,
            fuel: FUEL,
        };
        if let Some(path) = decision {
            let keys = path.iter().map(|key| Known::literal(key.clone(), Span::default()).into());
            let value = keys.fold(flow.data(), |value, key| flow.get(&value, &key, &[], Span::default()));
            flow.check_decision(&value);
        }
        flow.is_decision = false;
        for rule in std::mem::take(&mut flow.entries.guessed) {
            let value = flow.call(rule, &[]);
            flow.check_decision(&value);
        }
        (flow.findings, flow.data_reads)
    }

    pub fn can_afford(&mut self, work: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(work);
        self.fuel > 0 || work <= FREE_WORK
    }

    fn data(&self) -> Values<'a> {
        Known::Data(Rc::default(), Some(self.program.tree.root)).into()
    }

    fn input(&self) -> Values<'a> {
        Known::Input(Rc::new(Part { path: Rc::default(), shape: &self.contract.input, role: Role::Value })).into()
    }

    /// The value of a rule, or the result of a function.
    pub fn call(&mut self, rule: RuleId, args: &[Values<'a>]) -> Values<'a> {
        if self.fuel > 0 && args.iter().any(Values::tells_anything) {
            return self.follow(rule, args);
        }
        if let Some(known) = &self.results[rule] {
            return known.clone();
        }
        // An object rule may read itself.
        self.results[rule] = Some(Values::unknown());
        let value = self.follow(rule, &[]);
        self.results[rule] = Some(value.clone());
        value
    }

    fn follow(&mut self, rule: RuleId, args: &[Values<'a>]) -> Values<'a> {
        let program = self.program;
        let outer = std::mem::replace(&mut self.frame, Frame { rule: Some(rule), ..Frame::default() });
        let outer_locals = std::mem::take(&mut self.locals);
        let mut yielded = Vec::new();
        for definition in &program.definitions[rule] {
            yielded.extend(definition.branches.iter().filter_map(|body| self.body(body, args, definition.contains)));
        }
        let kind = program.tree.rules[rule].kind;
        let value = match kind {
            RuleKind::Complete | RuleKind::Function(_) => Values::union(yielded),
            RuleKind::Set => self.merged(Kind::Set, &Values::union(yielded)),
            RuleKind::Object => self.merged(Kind::Object, &Values::union(yielded)),
        };
        self.locals = outer_locals;
        let frame = std::mem::replace(&mut self.frame, outer);
        self.settle(frame, kind, &value);
        value
    }

    /// A rule that fetches a value may look for it under several spellings, and a function may take several types.
    fn settle(&mut self, Frame { reads, doubts, .. }: Frame, kind: RuleKind, value: &Values) {
        if doubts.is_empty() {
            return;
        }
        let is_fetched =
            |known: &Known| !matches!(known, Known::Literal(_) | Known::Built(_) | Known::Kind(Kind::Boolean));
        let fetches = value.alternatives().iter().any(is_fetched);
        let read: BTreeSet<&[Option<Value>]> =
            reads.iter().flat_map(|path| (0..=path.len()).filter_map(|length| path.get(..length))).collect();
        for (finding, meant) in doubts {
            let is_about_type = meant.last() == Some(&None);
            let may_try_both = fetches || is_about_type && matches!(kind, RuleKind::Function(_));
            if !(may_try_both && read.contains(meant.as_slice())) {
                self.findings.push(finding);
            }
        }
    }

    /// What the body adds to its rule. `None` if it cannot hold.
    fn body(&mut self, body: &'a Body, args: &[Values<'a>], contains: bool) -> Option<Values<'a>> {
        self.locals = body.locals.map(|_, _| None);
        for (param, arg) in body.params.iter().zip(args) {
            self.locals[*param] = Some(arg.clone());
        }
        self.block(&body.steps).continue_value()?;
        let mut value = self.value(&body.value, body.span);
        if contains {
            value = Known::built(Kind::Set, vec![Entry { key: value.clone(), value }], !body.steps.is_empty()).into();
        }
        for key in body.keys.iter().rev() {
            let entry = Entry { key: self.value(key, body.span), value };
            value = Known::built(Kind::Object, vec![entry], false).into();
        }
        Some(value)
    }

    fn value(&self, operand: &Operand, span: Span) -> Values<'a> {
        match operand {
            Operand::Const(value) => Known::literal(value.clone(), span).into(),
            Operand::Local(local) => self.locals[*local].clone().unwrap_or_else(Values::unknown),
        }
    }

    fn values(&self, operands: &[Operand], span: Span) -> Vec<Values<'a>> {
        operands.iter().map(|operand| self.value(operand, span)).collect()
    }

    /// From here on, nothing is known of it.
    pub fn forget(&mut self, operand: &Operand) {
        if let Some(local) = operand.local() {
            self.locals[local] = None;
        }
    }

    /// Breaks where the rest cannot be reached with this caller's input.
    fn block(&mut self, steps: &'a [Step]) -> ControlFlow<()> {
        self.can_afford(steps.len() + 1);
        for (position, step) in steps.iter().enumerate() {
            let next = steps.get(position + 1).map(|next| &next.op);
            self.is_flag = matches!(next, Some(Op::NotFalse(tested)) if tested.local() == step.op.dest());
            let value = self.step(step)?;
            self.forget_sorted_row(&step.op, next);
            if let Some(dest) = step.op.dest() {
                self.locals[dest] = value;
            }
        }
        ControlFlow::Continue(())
    }

    /// After `row.kind == "header"`, the other rows of its table no longer count, and it is not known which those are.
    fn forget_sorted_row(&mut self, read: &Op, next: Option<&Op>) {
        let (Op::Get(member, Origin::Value(row), _), Some(test @ (Op::Equal(..) | Op::Call(..)))) = (read, next) else {
            return;
        };
        let operands = test.operands();
        let is_tested =
            operands.contains(&&Operand::Local(*member)) && operands.iter().any(|it| it.constant().is_some());
        if is_tested && self.value(row, Span::default()).literals().nth(1).is_some() {
            self.forget(row);
        }
    }

    fn step(&mut self, step: &'a Step) -> ControlFlow<(), Option<Values<'a>>> {
        let span = step.span;
        ControlFlow::Continue(Some(match &step.op {
            Op::Copy(_, value) => self.value(value, step.expr),
            Op::Get(_, Origin::Input, keys)
                if is_under(keys.iter().map(Operand::constant), self.contract.foreign_signs) =>
            {
                return ControlFlow::Break(());
            }
            Op::Get(_, Origin::Input, keys) => self.path(self.input(), keys, span),
            Op::Get(_, Origin::Value(value), keys) => self.path(self.value(value, span), keys, span),
            Op::Get(_, Origin::Data, keys) | Op::Document(_, keys) => self.path(self.data(), keys, span),
            Op::Keys(_, keys) => {
                let document = self.path(self.data(), keys, span);
                let key = self.items(&document, span).key;
                Known::built(Kind::Array, vec![Entry { key: Values::unknown(), value: key }], true).into()
            }
            Op::Rule(_, rule) => self.call(*rule, &[]),
            Op::Call(_, Callee::Function(rule), args) => self.call(*rule, &self.values(args, span)),
            Op::Call(_, Callee::Builtin(builtin), args) => self.builtin(*builtin, args, &self.values(args, span), span),
            Op::Array(_, items) => {
                let entry = |(at, value): (usize, _)| Entry { key: Known::literal(at.into(), span).into(), value };
                Known::built(Kind::Array, self.values(items, span).into_iter().enumerate().map(entry).collect(), false)
                    .into()
            }
            Op::Set(_, items) => {
                let entry = |value: Values<'a>| Entry { key: value.clone(), value };
                Known::built(Kind::Set, self.values(items, span).into_iter().map(entry).collect(), false).into()
            }
            Op::Object(_, members) => {
                let entry =
                    |(key, value): &(_, _)| Entry { key: self.value(key, span), value: self.value(value, span) };
                Known::built(Kind::Object, members.iter().map(entry).collect(), false).into()
            }
            Op::Collect { collection, steps, key, value, .. } => {
                let holds = self.block(steps).is_continue();
                let value = self.value(value, span);
                let (kind, key) = match (collection, key) {
                    (Collection::Object, Some(key)) => (Kind::Object, self.value(key, span)),
                    (Collection::Set, _) => (Kind::Set, value.clone()),
                    _ => (Kind::Array, Known::Kind(Kind::Number).into()),
                };
                Known::built(kind, Vec::from_iter(holds.then_some(Entry { key, value })), true).into()
            }
            _ => return self.test(step).map_continue(|()| None),
        }))
    }

    /// A step that computes no value.
    fn test(&mut self, step: &'a Step) -> ControlFlow<()> {
        match &step.op {
            Op::Equal(left, right) => {
                let left = self.value(left, step.expr);
                let right = self.value(right, step.expr);
                self.compare(&left, &right, step.expr);
                self.check_subset(&left, &right, step.expr);
                self.check_subset(&right, &left, step.expr);
                if left.constant().zip(right.constant()).is_some_and(|(left, right)| left.value != right.value) {
                    return ControlFlow::Break(());
                }
            }
            Op::Each(items) => self.bind(items, step.span),
            Op::Every(items, steps) => {
                self.bind(items, step.span);
                _ = self.block(steps);
            }
            Op::Not(_, steps) if self.always_holds(steps) => return ControlFlow::Break(()),
            // What runs in there has another input.
            Op::With { .. } if replaces_input(step) => {}
            Op::With { steps, .. } | Op::Exists(steps) => self.block(steps)?,
            Op::Or(alternatives) => alternatives.iter().for_each(|alternative| _ = self.step(alternative)),
            other => _ = other.inner().map(|steps| self.block(steps)),
        }
        ControlFlow::Continue(())
    }

    /// As `input.attributes` does, whose absence tells a policy that it has another caller.
    fn always_holds(&self, steps: &[Step]) -> bool {
        let [Step { op: Op::Get(_, Origin::Input, keys), .. }, Step { op: Op::NotFalse(_), .. }] = steps else {
            return false;
        };
        let [Operand::Const(key)] = keys.as_slice() else { return false };
        as_str(key).is_some_and(|key| self.contract.always_present.contains(&key))
    }

    fn bind(&mut self, items: &Items, span: Span) {
        let Entry { key, value } = self.items(&self.value(&items.of, span), span);
        self.locals[items.key] = Some(key);
        self.locals[items.value] = Some(value);
    }

    fn path(&mut self, mut value: Values<'a>, keys: &[Operand], span: Span) -> Values<'a> {
        for (position, key) in keys.iter().enumerate() {
            let written: Vec<Value> = keys.iter().skip(position).map_while(|key| key.constant().cloned()).collect();
            value = self.get(&value, &self.value(key, span), &written, span);
            if !value.tells_anything() {
                break;
            }
        }
        self.note_data_reads(&value, span, false);
        value
    }

    pub fn note_data_reads(&mut self, value: &Values, span: Span, is_optional: bool) {
        if let [Known::Data(path, None)] = value.alternatives() {
            let gatherer = self.frame.rule.filter(|rule| self.program.tree.rules[*rule].kind == RuleKind::Set);
            let need = match (is_optional, self.is_flag) {
                (true, _) => Need::NearName,
                (false, true) => Need::Parent,
                (false, false) => Need::Nothing,
            };
            self.data_reads.add(Path::clone(path), span, need, gatherer);
        }
    }
}

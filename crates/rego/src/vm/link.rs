//! A program in bytecode, with each rule tied to the units of its definitions.

use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_queue::SegQueue;
use foldhash::HashSet;

use super::assemble::{self, Unit, Yields};
use super::emit::{Bytecode, Job, Site};
use super::rules::Known;
use super::run::Workspace;
use crate::core::{self, Body, Definition, Operand};
use crate::host::Host;
use crate::plan::{Facts, Index};
use crate::program::Program;
use crate::resolve::flat::Callee;
use crate::source::{Fault, Files};
use crate::table::{RuleId, Table, UnitId};
use crate::trace::Trace;
use crate::tree::Kind;
use crate::value::{self, Value, as_str};
use crate::withheld::Withholdable;

pub struct Linked {
    pub host: &'static Host,
    pub files: Files,
    pub program: Program,
    pub data: Value,
    pub query: Option<UnitId>,
    pub rules: Table<RuleId, Rule>,
    /// Of a program with probes, which is evaluated once.
    pub trace: Option<Mutex<Trace>>,
    /// The parts of the input that may be withheld.
    pub withholdable: Vec<&'static Withholdable>,
    pub(super) programs: Vec<Arc<regorus::rvm::Program>>,
    pub(super) units: Table<UnitId, Unit>,
    pub(super) sites: Vec<Site>,
    /// Idle VMs. They belong to the policy, so they go when it does.
    pub(super) workspaces: SegQueue<Box<Workspace>>,
}

pub struct Rule {
    pub definitions: Vec<Bodies>,
    pub(super) default: Option<UnitId>,
    /// The default, where it is a constant and so needs no run.
    pub(super) default_value: Option<Value>,
    pub(super) index: Option<Index>,
    /// Its value is the same in every evaluation, and may be kept in `fixed`.
    pub constant: bool,
    pub(super) fixed: OnceLock<Known>,
}

/// One definition.
pub struct Bodies {
    pub units: Vec<UnitId>,
    pub contains: bool,
    /// If the rule already has this value, running the definition can change nothing.
    pub(super) settled_by: Option<Value>,
    /// Of a test with cases: a unit that gives the cases, whether or not they pass.
    pub cases: Option<UnitId>,
}

impl Linked {
    pub fn new(
        host: &'static Host,
        files: Files,
        program: Program,
        data: Value,
        planned: bool,
    ) -> Result<Self, (Files, Fault)> {
        let facts = Facts::new(&program.tree, &program.definitions, &program.graph);
        let mut linker = Linker {
            program: &program,
            facts,
            code: Bytecode { replaced: replaced_calls(&program), ..Bytecode::default() },
            planned,
        };
        let linked = (|| {
            let rules = program.tree.rules.iter().map(|(rule, _)| linker.rule(rule)).collect::<Result<_, _>>()?;
            Ok((rules, program.query.as_ref().map(|body| linker.unit(body, Yields::Array)).transpose()?))
        })();
        let Bytecode { programs, units, sites, .. } = linker.code;
        let (programs, workspaces) = (assemble::finish(programs), SegQueue::new());
        match linked {
            Ok((rules, query)) => Ok(Self {
                host,
                files,
                program,
                data,
                query,
                rules,
                trace: None,
                withholdable: Vec::new(),
                programs,
                units,
                sites,
                workspaces,
            }),
            Err(fault) => Err((files, fault)),
        }
    }

    /// Each value that a unit's result stands for.
    pub fn solutions(&self, unit: UnitId, result: Option<Value>) -> Vec<Value> {
        match (result, self.units[unit].yields) {
            (Some(all), Yields::Set | Yields::Array) => value::items(&all).map(|(_, one)| one.clone()).collect(),
            (one, _) => one.into_iter().collect(),
        }
    }

    pub fn span(&self, unit: UnitId) -> crate::source::Span {
        self.units[unit].span
    }
}

fn replaced_calls(program: &Program) -> HashSet<Callee> {
    let bodies = program.definitions.iter().flat_map(|(_, all)| all).flat_map(|definition| &definition.branches);
    bodies.chain(&program.query).flat_map(|body| core::replaced_calls(&body.steps)).collect()
}

struct Linker<'a> {
    program: &'a Program,
    facts: Facts<'a>,
    code: Bytecode,
    planned: bool,
}

impl Linker<'_> {
    fn rule(&mut self, rule: RuleId) -> Result<Rule, Fault> {
        let (tree, head) = (&self.program.tree, &self.program.tree.rules[rule]);
        let (defaults, definitions): (Vec<&Definition>, Vec<_>) =
            self.program.definitions[rule].iter().partition(|definition| definition.default);
        // OPA passes over a default that lies under a rule with a variable in its name.
        let outermost = tree.first_rule(&head.path).is_some_and(|(first, _)| first == rule);
        let default = defaults.first().and_then(|default| default.branches.first()).filter(|_| outermost);
        Ok(Rule {
            default: default.map(|body| self.unit(body, Yields::First)).transpose()?,
            default_value: default.and_then(|body| body.value.constant().cloned()),
            index: self.planned.then(|| Index::new(&self.facts, &definitions)).flatten(),
            definitions: definitions
                .iter()
                .map(|definition| self.definition(rule, definition))
                .collect::<Result<_, _>>()?,
            constant: self.planned
                && self.facts.rules[rule].varies().is_none()
                && !matches!(head.kind, Kind::Function(_)),
            fixed: OnceLock::new(),
        })
    }

    fn definition(&mut self, rule: RuleId, definition: &Definition) -> Result<Bodies, Fault> {
        let head = &self.program.tree.rules[rule];
        let (mut units, mut settled_by, mut cases) = (Vec::new(), None, None);
        for body in &definition.branches {
            // Stopping at the first solution must not hide a conflict that OPA would go on to find.
            let may_stop = self.facts.uniform[rule] || !self.facts.of(&body.steps).fallible;
            let constant = body.value.constant().filter(|_| may_stop);
            let yields = match head.kind {
                Kind::Object => Yields::Array,
                Kind::Set => Yields::Set,
                _ if constant.is_some() || !core::loops(&body.steps) => Yields::First,
                _ => Yields::Set,
            };
            settled_by = constant.filter(|_| definition.branches.len() == 1 || self.facts.uniform[rule]).cloned();
            units.push(self.unit(body, yields)?);
            if head.kind == Kind::Object && head.path.iter().filter_map(as_str).any(|name| name.starts_with("test_")) {
                cases = Some(self.cases(body)?);
            }
        }
        Ok(Bodies { units, contains: definition.contains, settled_by, cases })
    }

    fn unit(&mut self, body: &Body, yields: Yields) -> Result<UnitId, Fault> {
        let results = [body.keys.as_slice(), std::slice::from_ref(&body.value)].concat();
        self.code.add(&Job { span: body.span, params: &body.params, steps: &body.steps, results: &results, yields })
    }

    /// The body as far as it takes to know the keys, with `false` for a value.
    fn cases(&mut self, body: &Body) -> Result<UnitId, Fault> {
        let binds_key =
            |step: &core::Step| step.op.binds().into_iter().any(|local| body.keys.contains(&Operand::Local(local)));
        let length = body.steps.iter().rposition(binds_key).map_or(0, |last| last + 1);
        let steps = body.steps.iter().take(length).cloned().collect();
        self.unit(&Body { steps, value: Operand::Const(false.into()), ..body.clone() }, Yields::Array)
    }
}

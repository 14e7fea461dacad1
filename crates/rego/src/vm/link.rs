//! Linking: emits each body of a program, and ties the units to their rules.

use std::sync::OnceLock;

use crossbeam_queue::SegQueue;
use foldhash::HashSet;

use super::assemble::{self, Yields};
use super::emit::{Bytecode, Job};
use super::linked::{Bodies, Linked, Rule};
use crate::builtins::host::Host;
use crate::check::program::Program;
use crate::diagnostics::source::{CompileError, SourceFiles};
use crate::ir::core::{self, Body, Callee, Definition, Operand};
use crate::ir::table::{RuleId, Table, UnitId};
use crate::ir::tree::RuleKind;
use crate::plan::{Facts, Index};
use crate::value::{Value, as_str};

impl Linked {
    pub fn new(
        host: &'static Host,
        files: SourceFiles,
        program: Program,
        data: Value,
        planned: bool,
    ) -> Result<Self, (SourceFiles, CompileError)> {
        let facts = Facts::new(&program.tree, &program.definitions, &program.graph);
        let mut linker = Linker {
            program: &program,
            facts,
            code: Bytecode { replaced: replaced_calls(&program), ..Bytecode::default() },
            planned,
        };
        let linked = linker.all();
        let Bytecode { programs, units, sites, .. } = linker.code;
        let programs = assemble::finish(programs);
        let workspaces = SegQueue::new();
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
            Err(error) => Err((files, error)),
        }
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
    /// Every rule, and the query if there is one.
    fn all(&mut self) -> Result<(Table<RuleId, Rule>, Option<UnitId>), CompileError> {
        let program = self.program;
        let rules = program.tree.rules.iter().map(|(rule, _)| self.rule(rule)).collect::<Result<_, _>>()?;
        let query = program.query.as_ref().map(|body| self.unit(body, Yields::Array)).transpose()?;
        Ok((rules, query))
    }

    fn rule(&mut self, rule: RuleId) -> Result<Rule, CompileError> {
        let tree = &self.program.tree;
        let head = &self.program.tree.rules[rule];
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
                && !matches!(head.kind, RuleKind::Function(_)),
            fixed: OnceLock::new(),
        })
    }

    fn definition(&mut self, rule: RuleId, definition: &Definition) -> Result<Bodies, CompileError> {
        let head = &self.program.tree.rules[rule];
        let mut units = Vec::new();
        let mut settled_by = None;
        let mut cases = None;
        for body in &definition.branches {
            // Stopping at the first solution must not hide a conflict that OPA would go on to find.
            let may_stop = self.facts.uniform[rule] || !self.facts.of(&body.steps).fallible;
            let constant = body.value.constant().filter(|_| may_stop);
            let yields = match head.kind {
                RuleKind::Object => Yields::Array,
                RuleKind::Set => Yields::Set,
                _ if constant.is_some() || !core::loops(&body.steps) => Yields::First,
                _ => Yields::Set,
            };
            settled_by = constant.filter(|_| definition.branches.len() == 1 || self.facts.uniform[rule]).cloned();
            units.push(self.unit(body, yields)?);
            if head.kind == RuleKind::Object
                && head.path.iter().filter_map(as_str).any(|name| name.starts_with("test_"))
            {
                cases = Some(self.cases(body)?);
            }
        }
        Ok(Bodies { units, contains: definition.contains, settled_by, cases })
    }

    fn unit(&mut self, body: &Body, yields: Yields) -> Result<UnitId, CompileError> {
        let results = [body.keys.as_slice(), std::slice::from_ref(&body.value)].concat();
        self.code.add(&Job {
            span: body.span,
            params: &body.params,
            steps: &body.steps,
            results: &results,
            yields,
            order_shows: false,
        })
    }

    /// The body as far as it takes to know the keys, with `false` for a value.
    fn cases(&mut self, body: &Body) -> Result<UnitId, CompileError> {
        let binds_key =
            |step: &core::Step| step.op.binds().into_iter().any(|local| body.keys.contains(&Operand::Local(local)));
        let length = body.steps.iter().rposition(binds_key).map_or(0, |last| last + 1);
        let steps = body.steps.iter().take(length).cloned().collect();
        self.unit(&Body { steps, value: Operand::Const(false.into()), ..body.clone() }, Yields::Array)
    }
}

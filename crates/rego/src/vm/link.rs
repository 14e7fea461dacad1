//! Linking: emits each body of a program, and ties the units to their rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use crossbeam_queue::SegQueue;
use foldhash::{HashMap, HashSet};

use super::assemble::{self, Yields};
use super::emit::{Bytecode, Job};
use super::linked::{Bodies, Fixed, Linked, LinkedDefinitions, LinkedHelper, LinkedIndex, LinkedLookup, Rule};
use super::needs::{Need, NeedList};
use super::planned::by_first_keys;
use crate::builtins::host::Host;
use crate::check::program::Program;
use crate::diagnostics::source::{CompileError, SourceFiles};
use crate::ir::core::{self, Body, Callee, Definition, Operand};
use crate::ir::stored::Unpacked;
use crate::ir::table::{HelperId, LookupId, RuleId, Table, UnitId};
use crate::ir::tree::RuleKind;
use crate::plan::operations::Lookup;
use crate::plan::{Facts, Index, KeyedBody, Rewriter, Rewrites, Runs, SubjectRoot};
use crate::value::{Data, as_str};

impl Linked {
    pub fn new(
        host: &'static Host,
        files: SourceFiles,
        program: Program,
        data: Data,
        unpacked: Arc<Unpacked>,
        planned: bool,
    ) -> Result<Self, (SourceFiles, CompileError)> {
        let facts = Facts::new(&program.tree, &program.definitions, &program.graph);
        let replaced: HashSet<Callee> =
            program.all_bodies().flat_map(|body| core::replaced_calls(&body.steps)).collect();
        let mut linker = Linker {
            program: &program,
            facts: &facts,
            rewriter: Rewriter::new(&program, &facts, &data, &unpacked, &replaced, planned),
            code: Bytecode { replaced: replaced.clone(), ..Bytecode::default() },
            needs: NeedList::default(),
            planned,
        };
        let Parts { rules, query, lookups, helpers } = match linker.all() {
            Ok(parts) => parts,
            Err(error) => return Err((files, error)),
        };
        let Bytecode { programs, units, sites, .. } = linker.code;
        let Rewrites { operations, indexes, .. } = linker.rewriter.rewrites;
        Ok(Self {
            host,
            files,
            program,
            data,
            unpacked,
            query,
            rules,
            lookups,
            helpers,
            indexes: indexes.map(|_, plan| LinkedIndex { plan: plan.clone(), fixed: Fixed::default() }),
            operations,
            trace: None,
            withholdable: Vec::new(),
            programs: assemble::finish(programs),
            units,
            sites,
            workspaces: SegQueue::new(),
        })
    }
}

/// A lookup can pass its key on to another, which finds it in base data.
fn spread_stored_keys(lookups: &mut Table<LookupId, LinkedLookup>) {
    loop {
        let reads_one = |need: &Need| matches!(need, Need::Part(other) if lookups[*other].reads_stored_key);
        let passing =
            lookups.iter().filter(|(_, lookup)| !lookup.reads_stored_key && lookup.needs.iter().any(reads_one));
        let passing: Vec<LookupId> = passing.map(|(id, _)| id).collect();
        if passing.is_empty() {
            return;
        }
        passing.into_iter().for_each(|id| lookups[id].reads_stored_key = true);
    }
}

struct Parts {
    rules: Table<RuleId, Rule>,
    query: Option<UnitId>,
    lookups: Table<LookupId, LinkedLookup>,
    helpers: Table<HelperId, LinkedHelper>,
}

struct Linker<'a> {
    program: &'a Program,
    facts: &'a Facts<'a>,
    rewriter: Rewriter<'a>,
    code: Bytecode,
    /// Of the units since the last rule, lookup or helper ended.
    needs: NeedList,
    planned: bool,
}

impl Linker<'_> {
    fn all(&mut self) -> Result<Parts, CompileError> {
        let program = self.program;
        let mut rules: Table<_, _> =
            program.tree.rules.iter().map(|(rule, _)| self.rule(rule)).collect::<Result<_, _>>()?;
        let query = program.query.as_ref().map(|body| self.unit(body, Yields::Array, Runs::AsAsked)).transpose()?;
        self.needs = NeedList::default();

        // The bodies of one lookup can ask for others.
        let mut lookups = Table::default();
        while let Some(lookup) = self.rewriter.rewrites.lookups.at(lookups.len()).cloned() {
            lookups.push(self.lookup(&lookup)?);
        }
        spread_stored_keys(&mut lookups);
        let mut of_rules = HashMap::<RuleId, Vec<_>>::default();
        for entry @ (lookup, _) in &self.rewriter.rewrites.lookup_ids {
            of_rules.entry(lookup.rule).or_default().push(entry);
        }
        for (rule, own) in of_rules {
            rules[rule].reads_stored_key = own.iter().any(|(_, id)| lookups[**id].reads_stored_key);
            rules[rule].by_first_keys = by_first_keys(own.into_iter());
        }

        let mut helpers = Table::default();
        for (_, helper) in std::mem::take(&mut self.rewriter.rewrites.helpers).iter() {
            let unit = self.emit(&helper.body, if helper.collects { Yields::Array } else { Yields::First })?;
            let needs = std::mem::take(&mut self.needs).found;
            helpers.push(LinkedHelper { unit, needs, constant: helper.is_constant, fixed: Fixed::default() });
        }
        Ok(Parts { rules, query, lookups, helpers })
    }

    fn rule(&mut self, rule: RuleId) -> Result<Rule, CompileError> {
        let tree = &self.program.tree;
        let head = &self.program.tree.rules[rule];
        let (defaults, definitions): (Vec<&Definition>, Vec<_>) =
            self.program.definitions[rule].iter().partition(|definition| definition.default);
        // OPA passes over a default that lies under a rule with a variable in its name.
        let outermost = tree.first_rule(&head.path).is_some_and(|(first, _)| first == rule);
        let default = defaults.first().and_then(|default| default.branches.first()).filter(|_| outermost);
        let (arity, is_function) = if let RuleKind::Function(arity) = head.kind { (arity, true) } else { (0, false) };
        let constant = self.planned && self.facts.rules[rule].varies().is_none() && !is_function;
        let runs = if constant { Runs::AtLoad } else { Runs::AsAsked };
        Ok(Rule {
            default: default.map(|body| self.unit(body, Yields::First, runs)).transpose()?,
            default_value: default.and_then(|body| body.value.constant().cloned()),
            definitions: self.definitions(rule, &definitions, arity, runs)?,
            by_first_keys: Vec::new(),
            reads_stored_key: false,
            needs: std::mem::take(&mut self.needs).found,
            constant,
            fixed: Fixed::default(),
        })
    }

    fn lookup(&mut self, lookup: &Lookup) -> Result<LinkedLookup, CompileError> {
        let mut reads_stored_key = false;
        let mut bound = Vec::new();
        for definition in self.program.definitions[lookup.rule].iter().filter(|definition| !definition.default) {
            let keyed =
                definition.branches.iter().map(|body| KeyedBody::new(self.facts, body, definition.contains, lookup));
            let bodies = keyed.inspect(|keyed| reads_stored_key |= keyed.reads_stored_key).map(|keyed| keyed.body);
            bound.push(Definition { branches: bodies.collect(), ..*definition });
        }
        Ok(LinkedLookup {
            rule: lookup.rule,
            binds_as_opa: lookup.binds_as_opa,
            definitions: self.definitions(
                lookup.rule,
                &Vec::from_iter(&bound),
                lookup.places.len(),
                Runs::ForEachKey,
            )?,
            reads_stored_key,
            needs: std::mem::take(&mut self.needs).found,
        })
    }

    fn definitions(
        &mut self,
        rule: RuleId,
        definitions: &[&Definition],
        arity: usize,
        runs: Runs,
    ) -> Result<LinkedDefinitions, CompileError> {
        let index = self.planned.then(|| Index::new(self.facts, definitions)).flatten();
        let mut subjects = BTreeSet::new();
        index.iter().for_each(|index| index.subjects(&mut subjects));
        for subject in subjects {
            if let SubjectRoot::Rule(read) = subject.root {
                self.needs.add(Need::Rule(read));
            }
        }
        Ok(LinkedDefinitions {
            index,
            all: definitions.iter().map(|one| self.definition(rule, one, runs)).collect::<Result<_, _>>()?,
            arity,
        })
    }

    fn definition(&mut self, rule: RuleId, definition: &Definition, runs: Runs) -> Result<Bodies, CompileError> {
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
            units.push(self.unit(body, yields, runs)?);
            if head.kind == RuleKind::Object
                && head.path.iter().filter_map(as_str).any(|name| name.starts_with("test_"))
            {
                cases = Some(self.cases(body)?);
            }
        }
        Ok(Bodies { units, contains: definition.contains, settled_by, cases })
    }

    fn unit(&mut self, body: &Body, yields: Yields, runs: Runs) -> Result<UnitId, CompileError> {
        let rewritten = self.rewriter.rewrite(body.clone(), runs);
        self.emit(&rewritten, yields)
    }

    fn emit(&mut self, body: &Body, yields: Yields) -> Result<UnitId, CompileError> {
        self.needs.add_steps(&body.steps, self.program, &self.rewriter.rewrites, &self.code.replaced);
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
        self.unit(&Body { steps, value: Operand::Const(false.into()), ..body.clone() }, Yields::Array, Runs::AsAsked)
    }
}

//! Which parts of the input a set of rules can read, followed through variables, rules and functions.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::builtins::signatures;
use crate::check::dependencies;
use crate::check::program::Program;
use crate::diagnostics::source::Span;
use crate::ir::core::{self, Body, Callee, Items, Op, Operand, Origin, Step};
use crate::ir::table::{Local, RuleId};
use crate::ir::tree::RuleKind;
use crate::plan::reads::{EACH_ITEM, Reads};
use crate::value::Value;

/// A place in the input (`None`), or in one of a function's arguments.
#[derive(Clone)]
struct Part {
    param: Option<usize>,
    path: Vec<Value>,
}

/// Each path that is read: whether all of it is, and where it first is.
type Paths = BTreeMap<Vec<Value>, (bool, Span)>;

/// Paths deeper than this are cut and read whole, and so is an argument that is read in more ways.
const MAX_DEPTH: usize = 12;
const MAX_PARAM_PATHS: usize = 256;

#[derive(Default)]
pub struct InputReads {
    pub paths: Paths,
    params: HashMap<(RuleId, usize), Paths>,
    /// Rules that only name a part of the input.
    aliases: HashMap<RuleId, Part>,
    /// Some function is replaced by `with`, so nothing can be assumed of what a call reads.
    mocked: bool,
}

impl InputReads {
    pub fn new(program: &Program, roots: &[RuleId]) -> Self {
        Self::find(program, roots, |_| HashSet::default())
    }

    /// Leaves out what is only printed.
    pub fn deciding(program: &Program, roots: &[RuleId]) -> Self {
        Self::find(program, roots, core::printed)
    }

    fn find(program: &Program, roots: &[RuleId], skipped: fn(&[Step]) -> HashSet<Local>) -> Self {
        let rules = program.graph.closure(roots.to_vec());
        let bodies = |rule: RuleId| program.definitions[rule].iter().flat_map(|definition| &definition.branches);
        let mocked =
            rules.iter().flat_map(|rule| bodies(*rule)).any(|body| !core::replaced_calls(&body.steps).is_empty());
        let mut reads = Self { mocked, ..Self::default() };
        for rule in rules {
            let lone = program.tree.rules[rule].kind == RuleKind::Complete && bodies(rule).count() == 1;
            for body in bodies(rule) {
                let skipped = skipped(&body.steps);
                Flow { reads: &mut reads, program, rule, parts: HashMap::default(), skipped }.body(body, lone);
            }
        }
        roots.iter().for_each(|root| reads.read_alias(*root, program.tree.rules[*root].span));
        reads
    }

    pub fn tree(&self) -> Reads {
        let mut reads = Reads::default();
        self.paths.iter().for_each(|(path, (whole, _))| reads.add(path, *whole));
        reads
    }

    fn read_alias(&mut self, rule: RuleId, span: Span) {
        if let Some(part) = self.aliases.get(&rule).cloned() {
            self.read(rule, part, true, span);
        }
    }

    fn read(&mut self, rule: RuleId, Part { param, mut path }: Part, whole: bool, span: Span) {
        let paths = match param {
            Some(position) => self.params.entry((rule, position)).or_default(),
            None => &mut self.paths,
        };
        let depth = if param.is_some() && paths.len() >= MAX_PARAM_PATHS { 0 } else { MAX_DEPTH };
        let whole = whole || path.len() > depth;
        path.truncate(depth);
        let known = paths.entry(path).or_insert((whole, span));
        if whole && !known.0 {
            *known = (whole, span);
        }
    }
}

struct Flow<'a> {
    reads: &'a mut InputReads,
    program: &'a Program,
    rule: RuleId,
    parts: HashMap<Local, Part>,
    /// The steps that compute these do not count.
    skipped: HashSet<Local>,
}

impl Flow<'_> {
    fn body(mut self, body: &Body, lone: bool) {
        let params = body.params.iter().enumerate();
        self.parts.extend(params.map(|(position, local)| (*local, Part { param: Some(position), path: Vec::new() })));
        self.block(&body.steps);
        match self.part(&body.value) {
            // Two items conflict if they differ anywhere, so one that is a rule's value is read whole.
            Some(part) if lone && !part.path.contains(&EACH_ITEM) => _ = self.reads.aliases.insert(self.rule, part),
            _ => body.keys.iter().chain([&body.value]).for_each(|result| self.escape(result, body.span)),
        }
    }

    fn part(&self, operand: &Operand) -> Option<Part> {
        self.parts.get(&operand.local()?).cloned()
    }

    fn escape(&mut self, operand: &Operand, span: Span) {
        if let Some(part) = self.part(operand) {
            self.reads.read(self.rule, part, true, span);
        }
    }

    fn block(&mut self, steps: &[Step]) {
        for step in steps {
            if step.op.dest().is_some_and(|dest| self.skipped.contains(&dest)) {
                continue;
            }
            if let Op::Each(items) | Op::Every(items, _) = &step.op {
                self.enter_loop(items, step.span);
            }
            if let Some(inner) = step.op.inner() {
                self.block(inner);
            }
            let part = self.step(step);
            self.parts.extend(step.op.dest().zip(part));
        }
    }

    fn enter_loop(&mut self, items: &Items, span: Span) {
        let Some(mut part) = self.part(&items.of) else { return };
        part.path.push(EACH_ITEM);
        self.reads.read(self.rule, part.clone(), false, span);
        self.parts.insert(items.value, part);
    }

    /// Notes what the step reads, and gives the part that its result is.
    fn step(&mut self, step: &Step) -> Option<Part> {
        let span = step.span;
        match &step.op {
            Op::Copy(_, value) => return self.part(value),
            Op::Rule(_, rule) => return self.reads.aliases.get(rule).cloned(),
            Op::Call(_, Callee::Function(rule), args) if args.is_empty() => {
                return self.reads.aliases.get(rule).cloned();
            }
            Op::NotFalse(_) | Op::Require(..) | Op::Each(_) | Op::Every(..) => {}
            Op::Get(_, origin, keys) => {
                keys.iter().for_each(|key| self.escape(key, span));
                let mut part = match origin {
                    Origin::Input => Part { param: None, path: Vec::new() },
                    Origin::Data => return None,
                    Origin::Value(value) => self.part(value)?,
                };
                let names = keys.iter().map_while(|key| key.constant().filter(|key| matches!(key, Value::String(_))));
                let named = names.clone().count() == keys.len();
                part.path.extend(names.cloned());
                self.reads.read(self.rule, part.clone(), !named, span);
                return named.then_some(part);
            }
            Op::Call(_, callee, args) if !self.reads.mocked => self.call(*callee, args, span),
            other => {
                other.operands().into_iter().for_each(|operand| self.escape(operand, span));
                dependencies(&self.program.tree, step).into_iter().for_each(|rule| self.reads.read_alias(rule, span));
            }
        }
        None
    }

    fn call(&mut self, callee: Callee, args: &[Operand], span: Span) {
        for (position, arg) in args.iter().enumerate() {
            let Some(part) = self.part(arg) else { continue };
            let inside = match (callee, args) {
                (Callee::Function(function), _) => {
                    self.reads.params.get(&(function, position)).cloned().unwrap_or_default()
                }
                (Callee::Builtin(id), [_, Operand::Const(key), _])
                    if position == 0 && signatures::get(id).name == "object.get" =>
                {
                    let path = key.as_array().map_or_else(|_| vec![key.clone()], |keys| keys.to_vec());
                    Paths::from([(path, (true, span))])
                }
                _ => Paths::from([(Vec::new(), (true, span))]),
            };
            for (path, (whole, span)) in inside {
                let path = [part.path.as_slice(), &path].concat();
                self.reads.read(self.rule, Part { param: part.param, path }, whole, span);
            }
        }
    }
}

//! From the core's steps to bytecode.

use foldhash::HashSet;
use regorus::rvm::instructions::{ChainedIndexParams, GuardMode, LiteralOrRegister, LoopMode};
use regorus::rvm::{Instruction, Program};

use super::assemble::{self, Assembler, Loop, Scratch, Unit, WIDTH, Yields};
use super::calls::{self, HostCall};
use super::comparison::{Comparison, comparison, counts};
use super::linked::Site;
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::{CompileError, Span};
use crate::ir::core::{self, Callee, Extent, Items, Op, Operand, Origin, Replacement, Step, Target};
use crate::ir::table::{Id, Local, OperationId, Table, UnitId};
use crate::syntax::ast::Collection;
use crate::value::Value;

/// A program this full takes no more units, which leaves the last one room to be large.
const FULL: usize = 8192;

/// The host call for a planned operation, by how many arguments it has.
const PLANNED: [HostCall; 4] = [HostCall::Planned0, HostCall::Planned1, HostCall::Planned2, HostCall::Planned3];

/// A body to compile. It yields `results`, in an array unless there is just one.
pub struct Job<'a> {
    pub span: Span,
    pub params: &'a [Local],
    pub steps: &'a [Step],
    pub results: &'a [Operand],
    pub yields: Yields,
    /// Whether the order of its solutions can show in a value.
    pub order_shows: bool,
}

#[derive(Default)]
pub struct Bytecode {
    pub programs: Vec<Program>,
    pub units: Table<UnitId, Unit>,
    pub sites: Vec<Site>,
    /// The functions that some `with` replaces.
    pub replaced: HashSet<Callee>,
}

/// The inside of a `with`, which becomes a unit of its own.
struct Outlined<'a> {
    site: usize,
    captured: Vec<Local>,
    steps: &'a [Step],
    outputs: Vec<Operand>,
    order_shows: bool,
}

impl Bytecode {
    pub fn add(&mut self, job: &Job) -> Result<UnitId, CompileError> {
        let mut program = self.programs.pop_if(|last| assemble::size(last) < FULL).unwrap_or_else(calls::empty_program);
        let start = program.instructions.len();
        let entry = program.entry_points.len();
        program.entry_points.insert(entry.to_string(), start);

        let mut locals = job.params.len();
        let mut used = HashSet::from_iter(job.results.iter().filter_map(Operand::local));
        core::walk(job.steps, &mut |step| {
            locals += step.op.binds().len();
            used.extend(step.op.operands().into_iter().filter_map(Operand::local));
        });
        let code = Assembler::new(&mut program, locals);
        let mut emitter = Emitter {
            code,
            used,
            counts: counts(job.steps, &self.replaced),
            sites: &mut self.sites,
            replaced: &self.replaced,
            outlined: Vec::new(),
            depth: 0,
            takes_arguments: !job.params.is_empty(),
            open_loops: 0,
            order_shows: job.order_shows,
        };
        emitter.unit(job);
        let Assembler { registers, overflowed, .. } = emitter.code;
        let outlined = emitter.outlined;
        if overflowed || registers > usize::from(u8::MAX) || assemble::size(&program) >= usize::from(u16::MAX) {
            return Err(job
                .span
                .error(ErrorCode::Unsupported, "this rule is too large or too deeply nested: split it"));
        }
        let unit = Unit { program: self.programs.len(), entry, registers, yields: job.yields, span: job.span };
        self.programs.push(program);
        for Outlined { site, captured, steps, outputs, order_shows } in outlined {
            let inner = self.add(&Job {
                params: &captured,
                steps,
                results: &outputs,
                yields: Yields::Array,
                order_shows,
                ..*job
            })?;
            if let Some(site) = self.sites.get_mut(site) {
                site.unit = Some(inner);
            }
        }
        Ok(self.units.push(unit))
    }
}

struct Emitter<'a, 'b> {
    code: Assembler<'b>,
    used: HashSet<Local>,
    counts: HashSet<Local>,
    sites: &'b mut Vec<Site>,
    replaced: &'b HashSet<Callee>,
    outlined: Vec<Outlined<'a>>,
    open_loops: usize,
    takes_arguments: bool,
    /// How many collections are being built.
    depth: usize,
    /// The innermost of them is an array, in which the order of a loop shows.
    order_shows: bool,
}

impl<'a> Emitter<'a, '_> {
    fn unit(&mut self, job: &Job<'a>) {
        let packed = self.code.scratch(Scratch::Result(2));
        if !job.params.is_empty() {
            self.code.push(Instruction::LoadContext { dest: packed });
            self.unpack(packed, job.params);
        }
        let value = if job.yields == Yields::First {
            self.block(job.steps, LoopMode::ForEach, |emitter| {
                let value = emitter.pack(job.results);
                emitter.code.push(Instruction::Return { value });
            });
            self.code.read(&Operand::Const(Value::Undefined), 0)
        } else {
            self.collect(job.steps, job.results, job.yields)
        };
        self.code.push(Instruction::Return { value });
    }

    /// Several values travel between units as an array, and one as itself.
    fn pack(&mut self, values: &[Operand]) -> u8 {
        match values {
            [value] => self.code.read(value, WIDTH),
            _ => self.temporary_array(values, 2),
        }
    }

    fn temporary_array(&mut self, items: &[Operand], slot: usize) -> u8 {
        let dest = self.code.scratch(Scratch::Result(slot));
        self.code.array(dest, items);
        dest
    }

    fn unpack(&mut self, container: u8, locals: &[Local]) {
        for (position, local) in locals.iter().enumerate() {
            let dest = self.code.target(*local, 0);
            let literal_idx = self.code.literal(position.into());
            self.code.push(match locals {
                [_] => Instruction::Move { dest, src: container },
                _ => Instruction::IndexLiteral { dest, container, literal_idx },
            });
            self.code.keep(*local, dest);
        }
    }

    /// Emits `steps`, then `end` inside all their loops. `Any` stops at the first time that `end` is reached,
    /// and fails if it never is.
    fn block(&mut self, steps: &'a [Step], mode: LoopMode, end: impl FnOnce(&mut Self)) {
        let mut loops = Vec::new();
        let outside = self.open_loops;
        let mut rest = steps;
        while let Some((step, after)) = rest.split_first() {
            match &step.op {
                Op::Each(items) => {
                    self.enter_loop(after);
                    if self.order_shows && mode == LoopMode::ForEach {
                        loops.extend(self.items_in_order(items));
                    } else {
                        loops.push(self.items(items, mode));
                    }
                    self.tick_for(after);
                }
                Op::With { changes, steps, outputs } => {
                    self.enter_loop(after);
                    loops.push(self.with(step.span, changes, steps, outputs, mode));
                    self.tick_for(after);
                }
                _ => self.step(step, after.first()),
            }
            rest = after;
        }
        end(self);
        for open in loops.into_iter().rev() {
            let found = self.code.close(open);
            if mode == LoopMode::Any {
                self.code.guard(found, GuardMode::Condition);
            }
        }
        self.leave_loops(outside);
    }

    /// Before the outermost loop, loads the constants that `inside` would load in each turn.
    fn enter_loop(&mut self, inside: &[Step]) {
        self.open_loops += 1;
        if self.open_loops > 1 {
            return;
        }
        core::walk(inside, &mut |step| {
            if let Op::Planned(_, operation, _) = &step.op {
                self.code.pin(&operation.position().into());
            }
            if matches!(step.op, Op::Equal(..) | Op::Call(..) | Op::Planned(..)) {
                step.op.operands().into_iter().filter_map(Operand::constant).for_each(|value| self.code.pin(value));
            }
        });
    }

    fn leave_loops(&mut self, still_open: usize) {
        self.open_loops = still_open;
        if still_open == 0 {
            self.code.unpin();
        }
    }

    /// The VM cannot be paused or stopped but in a host call, so each turn of a loop makes one.
    ///
    /// A loop that runs once in an evaluation leaves that to a builtin which it calls before any test. It then goes
    /// without only over items that lack a member, which takes less time than reading them did.
    fn tick_for(&mut self, inside: &[Step]) {
        let first = inside.iter().find(|step| !matches!(step.op, Op::Get(..) | Op::Copy(..)));
        let calls_builtin = first.is_some_and(|step| match &step.op {
            Op::Call(_, callee @ Callee::Builtin(_), args) => self.comparison(*callee, args).is_none(),
            _ => false,
        });
        if !calls_builtin || self.open_loops > 1 || self.takes_arguments {
            let ignored = self.code.scratch(Scratch::Result(0));
            self.code.call(ignored, HostCall::Tick.index(), &[]);
        }
    }

    fn items(&mut self, items: &Items, mode: LoopMode) -> Loop {
        let collection = self.code.read(&items.of, 0);
        self.items_of(collection, items, mode)
    }

    /// regorus's order of a set or an object is not always OPA's, so an outer loop hands it over in runs that agree.
    fn items_in_order(&mut self, items: &Items) -> [Loop; 2] {
        let collection = self.code.read(&items.of, 0);
        let runs = self.code.scratch(Scratch::Result(0));
        let run = self.code.scratch(Scratch::Result(2));
        self.code.call(runs, HostCall::Runs.index(), &[collection]);
        let outer = self.code.open(LoopMode::ForEach, runs, run, run);
        [outer, self.items_of(run, items, LoopMode::ForEach)]
    }

    fn items_of(&mut self, collection: u8, items: &Items, mode: LoopMode) -> Loop {
        let value = self.code.target(items.value, 0);
        let key = if self.used.contains(&items.key) { self.code.target(items.key, 1) } else { value };
        let open = self.code.open(mode, collection, key, value);
        self.code.keep(items.value, value);
        self.code.keep(items.key, key);
        open
    }

    fn collect(&mut self, steps: &'a [Step], results: &[Operand], yields: Yields) -> u8 {
        let dest = self.code.scratch(Scratch::Collection(self.depth));
        self.code.push(if yields == Yields::Set {
            Instruction::SetNew { dest }
        } else {
            Instruction::ArrayNew { dest }
        });
        self.depth += 1;
        let once = self.code.open_once();
        self.block(steps, LoopMode::ForEach, |emitter| {
            let value = emitter.pack(results);
            emitter.code.push(match yields {
                Yields::Set => Instruction::SetAdd { set: dest, value },
                _ => Instruction::ArrayPush { arr: dest, value },
            });
        });
        self.code.close(once);
        self.depth -= 1;
        dest
    }

    fn site(&mut self, site: Site) -> usize {
        self.sites.push(site);
        self.sites.len() - 1
    }

    /// A host call whose first argument is a number that says what it is about.
    fn host(&mut self, dest: u8, host: HostCall, about: usize, args: &[u8]) {
        let about = self.code.read(&Operand::Const(about.into()), WIDTH + 1);
        self.code.call(dest, host.index(), &[&[about], args].concat());
    }

    fn with(
        &mut self,
        span: Span,
        changes: &[(Target, Replacement)],
        steps: &'a [Step],
        outputs: &[Local],
        mode: LoopMode,
    ) -> Loop {
        let mut values = Vec::new();
        let mut site = Site { span, ..Site::default() };
        for (target, replacement) in changes {
            let (value, callee) = match replacement {
                Replacement::Value(value) => (value.clone(), None),
                Replacement::Call(callee) => (Operand::Const(Value::Null), Some(*callee)),
            };
            values.push(value);
            site.changes.push((target.clone(), callee));
        }
        let site = self.site(site);
        let captured = core::free_locals(steps);
        let operands = |locals: &[Local]| locals.iter().copied().map(Operand::Local).collect::<Vec<_>>();
        let args = [self.temporary_array(&values, 1), self.pack(&operands(&captured))];
        self.outlined.push(Outlined {
            site,
            captured,
            steps,
            outputs: operands(outputs),
            order_shows: self.order_shows,
        });

        let solutions = self.code.scratch(Scratch::Result(0));
        let solution = self.code.scratch(Scratch::Result(2));
        self.host(solutions, HostCall::With, site, &args);
        let open = self.code.open(mode, solutions, solution, solution);
        self.unpack(solution, outputs);
        open
    }

    fn step(&mut self, step: &'a Step, next: Option<&Step>) {
        match &step.op {
            Op::Copy(dest, value) => self.code.alias(*dest, value),
            Op::Equal(left, right) => {
                let left = self.code.read(left, 0);
                let right = self.code.read(right, 1);
                self.code.push(Instruction::AssertEq { left, right });
            }
            Op::NotFalse(value) => {
                let value = self.code.read(value, 0);
                self.code.guard(value, GuardMode::Condition);
            }
            Op::Shape(value, collection, size) => {
                let host = match collection {
                    Collection::Array => HostCall::ArrayOf,
                    Collection::Set => HostCall::SetOf,
                    Collection::Object => HostCall::ObjectOf,
                };
                let value = self.code.read(value, 0);
                let fits = self.code.scratch(Scratch::Result(0));
                let size = self.code.read(&Operand::Const(size.map_or(Value::Null, Value::from)), 1);
                self.code.call(fits, host.index(), &[size, value]);
                self.code.guard(fits, GuardMode::Condition);
            }
            Op::Every(items, steps) => {
                let outside = self.open_loops;
                self.enter_loop(steps);
                let open = self.items(items, LoopMode::Every);
                self.tick_for(steps);
                self.block(steps, LoopMode::Any, |_| ());
                let held = self.code.close(open);
                self.leave_loops(outside);
                self.code.guard(held, GuardMode::Condition);
            }
            Op::Not(_, steps) => self.test(steps, GuardMode::Not),
            Op::Exists(steps) => self.test(steps, GuardMode::Condition),
            // The VM has no jumps, so this is "not all of them fail".
            Op::Or(alternatives) => {
                let once = self.code.open_once();
                for steps in alternatives.iter().filter_map(|alternative| alternative.op.inner()) {
                    self.test(steps, GuardMode::Not);
                }
                let all_failed = self.code.close(once);
                self.code.guard(all_failed, GuardMode::Not);
            }
            Op::Print(args) => {
                let site = self.site(Site { span: step.span, ..Site::default() });
                let args = self.temporary_array(args, 0);
                self.host(args, HostCall::Print, site, &[args]);
            }
            Op::Probe(probe, value) => {
                let value = self.code.read(value.as_ref().unwrap_or(&Operand::Const(Value::Null)), 0);
                let ignored = self.code.scratch(Scratch::Result(0));
                self.host(ignored, HostCall::Probe, probe.position(), &[value]);
            }
            Op::Require(origin, extent) => self.require(step.span, origin, extent),
            op => {
                let Some(local) = op.dest() else { return };
                let (dest, partial) = self.value(local, step);
                if partial && !next.is_some_and(|next| fails_on_undefined(&next.op, local)) {
                    self.code.guard(dest, GuardMode::NotUndefined);
                }
            }
        }
    }

    fn require(&mut self, span: Span, origin: &Origin, extent: &Extent) {
        let selector = if let Extent::Selected(selector, _) = extent { Some(*selector) } else { None };
        let site = self.site(Site { span, selector, ..Site::default() });
        let path = match extent {
            Extent::Path(keys) => match keys.iter().map(|key| key.constant().cloned()).collect::<Option<Vec<_>>>() {
                Some(constants) => self.code.read(&Operand::Const(constants.into()), 0),
                None => self.temporary_array(keys, 1),
            },
            Extent::Selected(_, argument) => self.code.read(argument, 0),
            Extent::Whole => self.code.read(&Operand::Const(Value::Null), 0),
        };
        let scratch = self.code.scratch(Scratch::Result(0));
        let value = match origin {
            Origin::Value(value) => self.code.read(value, WIDTH),
            _ => {
                self.get(scratch, origin, &[]);
                scratch
            }
        };
        self.host(scratch, HostCall::Require, site, &[value, path]);
    }

    /// Goes on if the steps have a solution, or with `GuardMode::Not`, if they have none.
    fn test(&mut self, steps: &'a [Step], mode: GuardMode) {
        let held = match steps {
            // A single test needs no loop around it: its result is guarded directly.
            [first, Step { op: Op::NotFalse(Operand::Local(tested)), .. }]
                if first.op.dest() == Some(*tested) && !matches!(first.op, Op::Copy(..)) =>
            {
                let (register, _) = self.value(*tested, first);
                register
            }
            _ => {
                let once = self.code.open_once();
                self.block(steps, LoopMode::Any, |_| ());
                self.code.close(once)
            }
        };
        self.code.guard(held, mode);
    }

    /// Computes the step's result. Gives its register, and whether it can be undefined.
    fn value(&mut self, local: Local, step: &'a Step) -> (u8, bool) {
        let dest = self.code.target(local, 0);
        match &step.op {
            Op::Planned(_, operation, args) => self.planned(dest, *operation, args),
            Op::Get(_, origin, path) => self.get(dest, origin, path),
            Op::Rule(_, rule) => self.host(dest, HostCall::Rule, rule.position(), &[]),
            Op::Document(_, path) => self.at_path(dest, HostCall::Document, path),
            Op::Keys(_, path) => self.at_path(dest, HostCall::Keys, path),
            Op::Call(_, callee @ Callee::Builtin(id), args) => {
                match (self.comparison(*callee, args), self.code.read_all(args).as_slice()) {
                    (Some(instruction), &[left, right]) => self.code.push(instruction(dest, left, right)),
                    (_, args) => {
                        let index = self.code.narrow(id.position());
                        self.code.call(dest, index, args);
                    }
                }
            }
            Op::Call(_, Callee::Function(rule), args) if args.is_empty() => {
                self.host(dest, HostCall::Rule, rule.position(), &[])
            }
            Op::Call(_, Callee::Function(rule), args) => {
                let args = self.pack(args);
                self.host(dest, HostCall::Function, rule.position(), &[args]);
            }
            Op::Array(_, items) => self.code.array(dest, items),
            Op::Set(_, items) => {
                self.code.push(Instruction::SetNew { dest });
                for item in items {
                    let value = self.code.read(item, 0);
                    self.code.push(Instruction::SetAdd { set: dest, value });
                }
            }
            Op::Object(_, members) => {
                self.code.load(dest, Value::new_object());
                for (key, value) in members {
                    let key = self.code.read(key, 0);
                    let value = self.code.read(value, 1);
                    self.code.push(Instruction::ObjectSet { obj: dest, key, value });
                }
            }
            Op::Collect { key: Some(key), steps, value, .. } => {
                let pairs = self.collect(steps, &[key.clone(), value.clone()], Yields::Array);
                let site = self.site(Site { span: step.span, ..Site::default() });
                self.host(dest, HostCall::Object, site, &[pairs]);
            }
            Op::Collect { collection, steps, value, .. } => {
                let yields = if *collection == Collection::Set { Yields::Set } else { Yields::Array };
                let outside = std::mem::replace(&mut self.order_shows, yields == Yields::Array);
                let src = self.collect(steps, std::slice::from_ref(value), yields);
                self.order_shows = outside;
                self.code.push(Instruction::Move { dest, src });
            }
            _ => {}
        }
        self.code.keep(local, dest);
        (dest, matches!(step.op, Op::Get(..) | Op::Rule(..) | Op::Document(..) | Op::Call(..) | Op::Planned(..)))
    }

    fn comparison(&self, callee: Callee, args: &[Operand]) -> Option<Comparison> {
        comparison(callee, args, &self.counts).filter(|_| !self.replaced.contains(&callee))
    }

    fn planned(&mut self, dest: u8, operation: OperationId, args: &[Operand]) {
        let (host, args) = match PLANNED.get(args.len()) {
            Some(host) => (*host, self.code.read_all(args)),
            None => (HostCall::PlannedMany, vec![self.temporary_array(args, 1)]),
        };
        self.host(dest, host, operation.position(), &args);
    }

    fn at_path(&mut self, dest: u8, host: HostCall, path: &[Operand]) {
        let path = self.temporary_array(path, 1);
        self.code.call(dest, host.index(), &[path]);
    }

    fn get(&mut self, dest: u8, origin: &Origin, path: &[Operand]) {
        let mut root = dest;
        match origin {
            Origin::Input => self.code.push(Instruction::LoadInput { dest }),
            // Planning has made an operation of each read of base data.
            Origin::Data => self.code.overflowed = true,
            Origin::Value(value) => root = self.code.read(value, WIDTH),
        }
        for keys in path.chunks(WIDTH) {
            let keys = keys.iter().enumerate().map(|(slot, key)| match key {
                Operand::Const(key) => LiteralOrRegister::Literal(self.code.literal(key.clone())),
                Operand::Local(_) => LiteralOrRegister::Register(self.code.read(key, slot)),
            });
            let container = std::mem::replace(&mut root, dest);
            let path_components: Vec<_> = keys.collect();
            let instruction = match *path_components.as_slice() {
                [LiteralOrRegister::Literal(literal_idx)] => Instruction::IndexLiteral { dest, container, literal_idx },
                [LiteralOrRegister::Register(key)] => Instruction::Index { dest, container, key },
                _ => {
                    let params = ChainedIndexParams { dest, root: container, path_components };
                    let params_index = self.code.program().instruction_data.add_chained_index_params(params);
                    Instruction::ChainedIndex { params_index }
                }
            };
            self.code.push(instruction);
        }
    }
}

/// The VM itself fails these steps, or makes their result undefined, when an operand is undefined.
fn fails_on_undefined(op: &Op, local: Local) -> bool {
    let passes_it_on = match op {
        Op::Planned(_, _, args) => args.len() < PLANNED.len(),
        Op::Call(_, callee, args) => matches!(callee, Callee::Builtin(_)) || args.len() == 1,
        other => matches!(other, Op::Equal(..) | Op::NotFalse(_) | Op::Each(_) | Op::Get(..)),
    };
    passes_it_on && op.operands().contains(&&Operand::Local(local))
}

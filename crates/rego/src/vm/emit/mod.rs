//! From the core's steps to bytecode.

mod loops;
mod member_calls;
mod values;

use foldhash::{HashMap, HashSet};
use regorus::rvm::instructions::{GuardMode, LoopMode};
use regorus::rvm::{Instruction, Program};

use self::member_calls::{Invocation, MemberCalls, Search};
use self::values::PLANNED;
use super::assemble::{self, Assembler, Loop, Scratch, Unit, WIDTH, Yields};
use super::calls::{self, HostCall};
use super::comparison::counts;
use super::linked::Site;
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::{CompileError, Span};
use crate::ir::core::{self, Callee, Extent, Op, Operand, Origin, Replacement, Step, Target};
use crate::ir::table::{Id, Local, Table, UnitId};
use crate::syntax::ast::Collection;
use crate::value::Value;

/// A program this full takes no more units, which leaves the last one room to be large.
const FULL: usize = 8192;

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
        core::walk(job.steps, &mut |step| locals += step.op.binds().len());
        let reads = core::read_counts(job.steps, job.results);
        let member_calls = MemberCalls::find(job.steps, &mut Search { reads: &reads, sites: &mut self.sites });
        let code = Assembler::new(&mut program, locals);
        let mut emitter = Emitter {
            code,
            reads,
            member_calls,
            counts: counts(job.steps, &self.replaced),
            sites: &mut self.sites,
            replaced: &self.replaced,
            outlined: Vec::new(),
            depth: 0,
            takes_arguments: !job.params.is_empty(),
            open_loops: 0,
            hoisted: Vec::new(),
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
    /// How many times each local is read.
    reads: HashMap<Local, usize>,
    member_calls: MemberCalls,
    counts: HashSet<Local>,
    sites: &'b mut Vec<Site>,
    replaced: &'b HashSet<Callee>,
    outlined: Vec<Outlined<'a>>,
    open_loops: usize,
    takes_arguments: bool,
    /// The paths in the input that were read before the open loops.
    hoisted: Vec<&'a [Operand]>,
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
            self.block(job.steps, LoopMode::ForEach, None, |emitter| {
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

    fn invoke(&mut self, dest: u8, Invocation { host, site, passed }: Invocation) {
        let passed = self.code.read_all(&passed);
        self.host(dest, host, site, &passed);
    }

    /// With `is_guarded_later`, what comes next copes with an undefined result.
    fn step(&mut self, step: &'a Step, is_guarded_later: bool) {
        match &step.op {
            Op::Copy(dest, value) => self.code.alias(*dest, value),
            Op::Equal(..) if let Some(invocation) = self.member_calls.invocation(step).cloned() => {
                let are_equal = self.code.scratch(Scratch::Result(0));
                self.invoke(are_equal, invocation);
                self.code.guard(are_equal, GuardMode::Condition);
            }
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
                let ticks = self.enter_loop(Some(items), steps);
                let open = self.items(items, LoopMode::Every);
                self.tick(ticks);
                self.block(steps, LoopMode::Any, None, |_| ());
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
                if partial && !is_guarded_later {
                    self.code.guard(dest, GuardMode::NotUndefined);
                }
            }
        }
    }

    fn require(&mut self, span: Span, origin: &Origin, extent: &Extent) {
        let selector = if let Extent::Selected(selector, _) = extent { Some(*selector) } else { None };
        let site = self.site(Site { span, selector, ..Site::default() });
        let path = match extent {
            Extent::Path(keys) => match core::constant_path(keys) {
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
                self.block(steps, LoopMode::Any, None, |_| ());
                self.code.close(once)
            }
        };
        self.code.guard(held, mode);
    }

    /// The VM itself fails these steps, or makes their result undefined, when an operand is undefined.
    fn fails_on_undefined(&self, step: &Step, local: Local) -> bool {
        let local = Operand::Local(local);
        if let Some(invocation) = self.member_calls.invocation(step) {
            return invocation.passed.contains(&local);
        }
        let passes_it_on = match &step.op {
            Op::Planned(_, _, args) => args.len() < PLANNED.len(),
            Op::Call(_, callee, args) => matches!(callee, Callee::Builtin(_)) || args.len() == 1,
            other => matches!(other, Op::Equal(..) | Op::NotFalse(_) | Op::Each(_) | Op::Get(..)),
        };
        passes_it_on && step.op.operands().contains(&&local)
    }
}

//! Loops that only read members and call builtins. Each becomes one host call, since the VM takes longer to go to the
//! next item than most builtins take to run.
//!
//! ```rego
//! every line in order { line.copies <= 12 }
//! totals := [line.copies * line.cents | some line in order]
//! some role in user.roles; startswith(role, "admin")    # at the end of a body
//! ```

use foldhash::HashMap;

use super::{Frame, Rewriter};
use crate::builtins::signatures;
use crate::ir::core::{self, Block, Body, Callee, Items, Op, Operand, Origin, Step};
use crate::ir::table::Local;
use crate::plan::operations::{
    Argument, FlatLoop, Function, Gathering, MAX_ARGUMENTS, MemberCall, Operation, TurnCall,
};
use crate::syntax::ast::Collection;
use crate::value::Value;

impl Rewriter<'_> {
    pub(super) fn flatten_loops(&mut self, body: &mut Body) {
        let is_only_tested = body.keys.is_empty() && body.value.constant().is_some();
        let mut frame = Frame { locals: &mut body.locals, span: body.span };
        self.flatten_in_block(&mut frame, &mut body.steps, is_only_tested);
    }

    /// With `is_only_tested`, all that matters of the block is whether it has a solution.
    fn flatten_in_block(&mut self, frame: &mut Frame, steps: &mut Block, is_only_tested: bool) {
        for mut step in std::mem::take(steps) {
            let is_test = !matches!(step.op, Op::Collect { .. } | Op::With { .. });
            step.op.inner_mut().into_iter().for_each(|inner| self.flatten_in_block(frame, inner, is_test));
            let flat = match &step.op {
                Op::Every(items, inner) => self.flat_test(frame, &step, items, inner, Gathering::All),
                Op::Collect { .. } => self.flat_comprehension(frame, &step),
                _ => None,
            };
            steps.extend(flat.unwrap_or_else(|| vec![step]));
        }
        if is_only_tested
            && let Some(last) = last_loop(steps)
            && let Some(flat) = self.flat_test(frame, last.each, last.items, last.inside, Gathering::Any)
        {
            steps.truncate(last.before.len());
            steps.extend(flat);
        }
    }

    fn flat_test(
        &mut self,
        frame: &mut Frame,
        like: &Step,
        items: &Items,
        inside: &[Step],
        gathering: Gathering,
    ) -> Option<Block> {
        let held = frame.local();
        let run = self.flat_loop(held, items, inside, gathering, &Operand::Const(true.into()))?;
        Some(vec![like.with(run), like.with(Op::NotFalse(Operand::Local(held)))])
    }

    /// The steps before the loop can fail, or give it a batch at a time. So they stay in a comprehension, which
    /// collects what each run of the loop gives.
    fn flat_comprehension(&mut self, frame: &mut Frame, step: &Step) -> Option<Block> {
        let Op::Collect { dest, collection, steps, key: None, value, .. } = &step.op else { return None };
        let last = last_loop(steps).filter(|last| !core::loops(self.without_batches(last.before)))?;
        let results = frame.local();
        let run = self.flat_loop(results, last.items, last.inside, Gathering::Each(*collection), value)?;
        let parts = frame.local();
        let outer = Op::Collect {
            dest: parts,
            collection: Collection::Array,
            steps: [last.before, &[last.each.with(run)]].concat(),
            key: None,
            value: Operand::Local(results),
            may_group: false,
        };
        let join = self.rewrites.operations.push(Operation::Join(*collection));
        Some(vec![step.with(outer), step.with(Op::Planned(*dest, join, vec![Operand::Local(parts)]))])
    }

    /// The steps, but for a loop over batches at their end.
    fn without_batches<'s>(&self, steps: &'s [Step]) -> &'s [Step] {
        match steps {
            [before @ .., Step { op: Op::Each(_), .. }, Step { op: Op::Planned(_, next, _), .. }]
                if matches!(self.rewrites.operations[*next], Operation::Batch(_)) =>
            {
                before
            }
            _ => steps,
        }
    }

    fn flat_loop(
        &mut self,
        dest: Local,
        items: &Items,
        inside: &[Step],
        gathering: Gathering,
        result: &Operand,
    ) -> Option<Op> {
        let mut outer = core::free_locals(inside);
        outer.extend(result.local().filter(|local| !inside.iter().any(|step| step.op.dest() == Some(*local))));
        outer.retain(|local| *local != items.value);
        if outer.contains(&items.key) {
            return None;
        }
        let inputs: Vec<_> = inside.iter().filter_map(input_read).collect();
        let passed = outer.iter().copied().chain(inputs.iter().map(|(local, _)| *local)).chain([items.value]);
        let mut turn = Turn::starting_with(passed);
        for step in inside {
            turn.add(step, self.flat_function(&step.op))?;
        }
        let place = turn.argument(result)?;
        turn.test_unread_members(&[result]);
        let inputs = inputs.into_iter().map(|(_, path)| path).collect();
        let flat = FlatLoop { gathering, inputs, calls: turn.calls, result: place };
        let args = [items.of.clone()].into_iter().chain(outer.into_iter().map(Operand::Local)).collect();
        Some(Op::Planned(dest, self.rewrites.operations.push(Operation::Loop(flat)), args))
    }

    /// The function that the step calls, if that has no effects and no `with` replaces it.
    fn flat_function(&self, op: &Op) -> Option<Function> {
        match op {
            Op::Equal(..) => Some(Function::Equal),
            Op::Planned(_, id, _) => {
                matches!(self.rewrites.operations[*id], Operation::Builtin(_)).then_some(Function::Planned(*id))
            }
            Op::Call(_, callee @ Callee::Builtin(id), _) => {
                (!self.replaced.contains(callee) && !signatures::get(*id).varying).then_some(Function::Builtin(*id))
            }
            _ => None,
        }
    }
}

struct LastLoop<'s> {
    before: &'s [Step],
    each: &'s Step,
    items: &'s Items,
    inside: &'s [Step],
}

fn last_loop(steps: &[Step]) -> Option<LastLoop<'_>> {
    let (before, rest) = steps.split_at(steps.iter().rposition(|step| matches!(step.op, Op::Each(_)))?);
    let [each @ Step { op: Op::Each(items), .. }, inside @ ..] = rest else { return None };
    Some(LastLoop { before, each, items, inside })
}

fn input_read(step: &Step) -> Option<(Local, Vec<Value>)> {
    let Op::Get(dest, Origin::Input, keys) = &step.op else { return None };
    Some((*dest, core::constant_path(keys)?))
}

/// The calls of one turn, as they are written.
struct Turn {
    /// Where each local is found.
    places: HashMap<Local, Argument>,
    /// How many values there are before the first call's result.
    passed: usize,
    calls: Vec<TurnCall>,
    /// The members that may be missing, and that no call has read yet.
    unread: Vec<Local>,
}

impl Turn {
    fn starting_with(passed: impl Iterator<Item = Local>) -> Self {
        let passed: Vec<Local> = passed.collect();
        let places =
            passed.iter().enumerate().map(|(position, local)| (*local, Argument::Passed(position, Vec::new())));
        Self { places: places.collect(), passed: passed.len(), calls: Vec::new(), unread: Vec::new() }
    }

    fn argument(&self, operand: &Operand) -> Option<Argument> {
        match operand {
            Operand::Const(value) => Some(Argument::Const(value.clone())),
            Operand::Local(local) => self.places.get(local).cloned(),
        }
    }

    /// `None` if a flat loop cannot have the step.
    fn add(&mut self, step: &Step, function: Option<Function>) -> Option<()> {
        match &step.op {
            Op::Get(dest, Origin::Input, _) => self.unread.push(input_read(step).map(|_| *dest)?),
            Op::Get(dest, Origin::Value(of), keys) => {
                let Argument::Passed(position, path) = self.argument(of)? else { return None };
                self.derive(*dest, Argument::Passed(position, [path, core::constant_path(keys)?].concat()), of);
                self.unread.push(*dest);
            }
            Op::Copy(dest, value) => {
                let is_unread = value.local().is_some_and(|local| self.unread.contains(&local));
                self.derive(*dest, self.argument(value)?, value);
                self.unread.extend(is_unread.then_some(*dest));
            }
            Op::NotFalse(value) => match (self.is_latest_result(value), self.calls.last_mut()) {
                (true, Some(latest)) => latest.must_hold = true,
                _ => self.call(Function::Read, &[value], true)?,
            },
            op => {
                self.call(function?, &op.operands(), matches!(op, Op::Equal(..)))?;
                self.places.extend(op.dest().map(|dest| (dest, Argument::Passed(self.latest(), Vec::new()))));
            }
        }
        Some(())
    }

    /// Places `local`, which lies at or under `source`. Reading it will show whether that is there too.
    fn derive(&mut self, local: Local, place: Argument, source: &Operand) {
        self.places.insert(local, place);
        self.unread.retain(|unread| Some(*unread) != source.local());
    }

    fn latest(&self) -> usize {
        self.passed + self.calls.len() - 1
    }

    fn is_latest_result(&self, operand: &Operand) -> bool {
        matches!(self.argument(operand), Some(Argument::Passed(position, path)) if position == self.latest() && path.is_empty())
    }

    fn call(&mut self, function: Function, operands: &[&Operand], must_hold: bool) -> Option<()> {
        let arguments = operands.iter().map(|operand| self.argument(operand)).collect::<Option<Vec<_>>>()?;
        self.test_unread_members(operands);
        let fits = (1..=MAX_ARGUMENTS).contains(&arguments.len());
        fits.then(|| self.calls.push(TurnCall { call: MemberCall { function, arguments }, must_hold }))
    }

    /// A missing member ends the turn before the next call, even if that call does not read it.
    fn test_unread_members(&mut self, read_next: &[&Operand]) {
        let unread = std::mem::take(&mut self.unread).into_iter();
        let places = unread.filter(|local| !read_next.contains(&&Operand::Local(*local)));
        for place in places.filter_map(|local| self.places.get(&local)) {
            let call = MemberCall { function: Function::Read, arguments: vec![place.clone()] };
            self.calls.push(TurnCall { call, must_hold: false });
        }
    }
}

//! Blocks, with the loops in them and the collections that they build.

use regorus::rvm::Instruction;
use regorus::rvm::instructions::{GuardMode, LoopMode};

use super::Emitter;
use crate::ir::core::{self, Callee, Items, Op, Operand, Origin, Step};
use crate::ir::table::{Id, Local};
use crate::vm::assemble::{Loop, Scratch, Yields};
use crate::vm::calls::HostCall;

const MAX_HOISTED: usize = 4;

impl<'a> Emitter<'a, '_> {
    /// Emits `steps`, then `end` inside all their loops. `Any` stops at the first time that `end` is reached,
    /// and fails if it never is. `end` does nothing if `guarded_at_end` is undefined.
    pub(super) fn block(
        &mut self,
        steps: &'a [Step],
        mode: LoopMode,
        guarded_at_end: Option<Local>,
        end: impl FnOnce(&mut Self),
    ) {
        let mut loops = Vec::new();
        let outside = self.open_loops;
        let mut rest = steps;
        while let Some((step, after)) = rest.split_first() {
            match &step.op {
                Op::Each(items) => {
                    let ticks = self.enter_loop(Some(items), after);
                    if self.order_shows && mode == LoopMode::ForEach {
                        loops.extend(self.items_in_order(items));
                    } else {
                        loops.push(self.items(items, mode));
                    }
                    self.tick(ticks);
                }
                Op::With { changes, steps, outputs } => {
                    let ticks = self.enter_loop(None, after);
                    loops.push(self.with(step.span, changes, steps, outputs, mode));
                    self.tick(ticks);
                }
                _ if self.member_calls.absorbs(step) => {}
                op => {
                    let next = after.iter().find(|next| !self.member_calls.absorbs(next));
                    let is_guarded_later = op.dest().is_some_and(|dest| match next {
                        Some(next) => self.fails_on_undefined(next, dest),
                        None => guarded_at_end == Some(dest),
                    });
                    self.step(step, is_guarded_later);
                }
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

    /// Emits what goes before a loop whose steps are `inside`. Gives whether each of its turns must tick.
    ///
    /// The VM cannot be paused or stopped but in a host call. A loop that calls a builtin before any test leaves that
    /// to the builtin. It then goes without only over items that lack a member, which takes less time than reading
    /// them did. If it can run many times, it ticks for its items before it starts, unless a member call comes first:
    /// that ticks for a missing member too.
    pub(super) fn enter_loop(&mut self, items: Option<&Items>, inside: &'a [Step]) -> bool {
        self.open_loops += 1;
        if self.open_loops == 1 {
            self.load_invariants(inside);
        }
        let is_member_call = |step: &Step| self.member_calls.invocation(step).is_some();
        let mut emitted =
            inside.iter().filter(|step| !matches!(step.op, Op::Copy(..)) && !self.member_calls.absorbs(step));
        if emitted.clone().next().is_some_and(is_member_call) {
            return false;
        }
        let first = emitted.find(|step| !matches!(step.op, Op::Get(..)));
        let calls_builtin = first.is_some_and(|step| match &step.op {
            _ if is_member_call(step) => true,
            Op::Call(_, callee @ Callee::Builtin(_), args) => self.comparison(*callee, args).is_none(),
            _ => false,
        });
        let Some(items) = items.filter(|_| calls_builtin) else { return true };
        if self.open_loops > 1 || self.takes_arguments {
            let collection = self.code.read(&items.of, 0);
            let ignored = self.code.scratch(Scratch::Result(0));
            self.code.call(ignored, HostCall::TickFor.index(), &[collection]);
        }
        false
    }

    /// Loads the constants, and the parts of the input, that `inside` would load in each turn.
    fn load_invariants(&mut self, inside: &'a [Step]) {
        core::walk(inside, &mut |step| match &step.op {
            _ if let Some(invocation) = self.member_calls.invocation(step) => self.code.pin(&invocation.site.into()),
            _ if self.member_calls.absorbs(step) => {}
            Op::Get(_, Origin::Input, path) if self.can_hoist(path) => {
                let dest = self.code.scratch(Scratch::Hoisted(self.hoisted.len()));
                self.get(dest, &Origin::Input, path);
                self.hoisted.push(path);
            }
            op @ (Op::Equal(..) | Op::Call(..) | Op::Planned(..)) => {
                if let Op::Planned(_, operation, _) = op {
                    self.code.pin(&operation.position().into());
                }
                op.operands().into_iter().filter_map(Operand::constant).for_each(|value| self.code.pin(value));
            }
            _ => {}
        });
    }

    fn can_hoist(&self, path: &[Operand]) -> bool {
        path.iter().all(Operand::is_plain_key) && self.hoisted.len() < MAX_HOISTED && !self.hoisted.contains(&path)
    }

    pub(super) fn leave_loops(&mut self, still_open: usize) {
        self.open_loops = still_open;
        if still_open == 0 {
            self.code.unpin();
            self.hoisted.clear();
        }
    }

    pub(super) fn tick(&mut self, is_needed: bool) {
        if is_needed {
            let ignored = self.code.scratch(Scratch::Result(0));
            self.code.call(ignored, HostCall::Tick.index(), &[]);
        }
    }

    pub(super) fn items(&mut self, items: &Items, mode: LoopMode) -> Loop {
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
        let key = if self.reads.contains_key(&items.key) { self.code.target(items.key, 1) } else { value };
        let open = self.code.open(mode, collection, key, value);
        self.code.keep(items.value, value);
        self.code.keep(items.key, key);
        open
    }

    pub(super) fn collect(&mut self, steps: &'a [Step], results: &[Operand], yields: Yields) -> u8 {
        let dest = self.code.scratch(Scratch::Collection(self.depth));
        self.code.push(if yields == Yields::Set {
            Instruction::SetNew { dest }
        } else {
            Instruction::ArrayNew { dest }
        });
        self.depth += 1;
        let once = self.code.open_once();
        let lone_result = if let [result] = results { result.local() } else { None };
        self.block(steps, LoopMode::ForEach, lone_result, |emitter| {
            let value = emitter.pack(results);
            emitter.code.push(match yields {
                Yields::Set => Instruction::SetAdd { set: dest, value },
                _ => Instruction::ArrayPushDefined { arr: dest, value },
            });
        });
        self.code.close(once);
        self.depth -= 1;
        dest
    }
}

//! One run of a policy on one thread, and the VMs that it borrows.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use regorus::rvm::RegoVM;
use regorus::rvm::vm::VmError;

use super::batches::Cursors;
use super::frame::Frame;
use super::linked::{Linked, Workspace};
use super::needs::Need;
use crate::builtins::context::Observed;
use crate::builtins::{BuiltinError, BuiltinResult, Context};
use crate::check::MAX_CHAIN;
use crate::diagnostics::error::{EvalError, Place};
use crate::ir::table::UnitId;
use crate::ir::withheld::Withholdable;
use crate::value::Value;

/// Loading bounds the chain of rules. Each can add a `with`, whose replacements can make the chain longer.
const MAX_NESTING: usize = 2 * MAX_CHAIN;
/// Each paused evaluation holds a workspace, and a burst of thousands must not leave them all behind.
const MAX_IDLE_WORKSPACES: usize = 64;

thread_local! {
    /// The run whose bytecode the VM is executing. It is empty during a host call, where the run may be suspended.
    pub(super) static RUNNING: Cell<Option<Rc<Run>>> = const { Cell::new(None) };
}

/// What a run is to find.
#[derive(Clone)]
pub enum Goal {
    Document(Vec<Value>),
    /// Something that is the same in every evaluation, which is kept.
    Constant(Need),
    Unit(UnitId),
}

pub struct Run {
    this: Weak<Run>,
    pub linked: Arc<Linked>,
    pub context: Context,
    pub frame: RefCell<Frame>,
    /// No data or function is replaced, so what was planned at load holds.
    pub unmodified: Cell<bool>,
    pub workspace: RefCell<Box<Workspace>>,
    pub cursors: RefCell<Cursors>,
    /// Why a host call ended the VM's run.
    pub stopped: Cell<Option<BuiltinError>>,
    /// How many units are running.
    pub nesting: Cell<usize>,
    /// The parts that this input lacks.
    pub withheld: Vec<&'static Withholdable>,
}

/// Several values travel between units as an array, and one as itself.
pub fn packed(values: &[Value]) -> Value {
    match values {
        [] => Value::Undefined,
        [only] => only.clone(),
        several => several.to_vec().into(),
    }
}

pub fn internal(what: &str) -> BuiltinError {
    EvalError::Internal(what.to_owned()).into()
}

/// Gives the goal's value, the lines that were printed, and what was observed.
pub fn attempt(
    linked: &Arc<Linked>,
    goal: &Goal,
    input: &Value,
    context: Context,
) -> (BuiltinResult, Vec<(Place, String)>, Observed) {
    let run = Rc::new_cyclic(|this| Run {
        this: this.clone(),
        linked: linked.clone(),
        context,
        frame: RefCell::new(Frame::new(input.clone())),
        unmodified: Cell::new(true),
        workspace: RefCell::new(linked.workspaces.pop().unwrap_or_default()),
        cursors: RefCell::default(),
        stopped: Cell::new(None),
        nesting: Cell::new(0),
        withheld: linked.withholdable.iter().copied().filter(|part| part.is_withheld_from(input)).collect(),
    });
    let reach = || match goal {
        Goal::Document(path) => run.document(path).and_then(|value| run.require_whole(&value, None).map(|()| value)),
        Goal::Constant(need) => run.fix(need).map(|()| Value::Null),
        Goal::Unit(unit) => run.unit(*unit, &Value::Undefined),
    };
    let outcome = catch_unwind(AssertUnwindSafe(reach)).inspect_err(|_| RUNNING.set(None));
    let Some(run) = Rc::into_inner(run) else {
        return (Err(internal("the evaluation is still running")), Vec::new(), Observed::default());
    };
    if outcome.is_ok() && linked.workspaces.len() < MAX_IDLE_WORKSPACES {
        let mut workspace = run.workspace.into_inner();
        workspace.memo.clear();
        linked.workspaces.push(workspace);
    }
    let outcome = outcome.unwrap_or_else(|_| Err(internal("the evaluation panicked")));
    (outcome, run.context.take_printed(), run.context.into_observed())
}

impl Run {
    pub fn unit(&self, unit: UnitId, args: &Value) -> BuiltinResult {
        let unit = &self.linked.units[unit];
        self.context.tick()?;
        if self.nesting.get() > MAX_NESTING {
            return Err(EvalError::Unsupported(format!("calls are nested more than {MAX_NESTING} deep")).into());
        }
        let idle = self.workspace.borrow_mut().machines.get_mut(unit.program).and_then(Vec::pop);
        let mut machine = idle.map_or_else(|| self.new_machine(unit.program), Ok)?;
        machine.set_input(self.frame.borrow().input.clone());
        machine.set_context(args.clone());
        machine.set_base_register_count(unit.registers);
        self.nesting.set(self.nesting.get() + 1);
        RUNNING.set(self.this.upgrade());
        let result = machine.execute_entry_point_by_index(unit.entry);
        RUNNING.set(None);

        // An idle VM must not keep a request's values alive.
        machine.set_base_register_count(1);
        machine.set_input(Value::Undefined);
        machine.set_context(Value::Undefined);
        if let Some(idle) = self.workspace.borrow_mut().machines.get_mut(unit.program) {
            idle.push(machine);
        }
        self.nesting.set(self.nesting.get() - 1);
        match result {
            Ok(value) => Ok(value),
            // This is how the VM reports a guard that fails outside any loop.
            Err(VmError::AssertionFailed { .. }) => Ok(Value::Undefined),
            Err(_) => Err(self.stopped.take().unwrap_or_else(|| internal("the VM refused an instruction"))),
        }
    }

    #[cold]
    fn new_machine(&self, program: usize) -> Result<Box<RegoVM>, BuiltinError> {
        self.workspace.borrow_mut().machines.resize_with(self.linked.programs.len(), Vec::new);
        let mut machine = Box::new(RegoVM::new());
        machine.load_program(self.linked.programs.get(program).ok_or_else(|| internal("no such program"))?.clone());
        // Or comparing a number with a string would be an error.
        machine.set_strict_builtin_errors(false);
        // Each turn of a loop makes a host call, where the scheduler sets the limits.
        machine.set_max_instructions(usize::MAX);
        Ok(machine)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::tests::HOST;
    use crate::{Call, CompileOptions, Environment, EvalLimits, Policy, Source};

    fn evaluate(rules: &str, time: Duration) -> Result<Option<Value>, EvalError> {
        let source = Source::new("t.rego", format!("package t\n{rules}"));
        let policy = Policy::compile(&HOST, &[source], Value::new_object(), &CompileOptions::default()).unwrap();
        let environment =
            Arc::new(Environment { limits: EvalLimits { time, memory: 1 << 20 }, ..Environment::default() });
        let input = (0..1000_u64).map(Value::from).collect::<Vec<_>>().into();
        policy.entry(&["t", "p"]).evaluate_here(&input, &environment, Call::default())
    }

    #[test]
    fn loops_that_call_nothing_meet_the_limits() {
        let loops = "some a in input; some b in input; some c in input; some d in input";
        let short = Duration::from_millis(20);
        for time in [Duration::from_millis(1), short] {
            assert_eq!(evaluate(&format!("p if {{ {loops}; d < 0 }}"), time), Err(EvalError::TimeLimit(time)));
        }
        let lacking = format!("p if {{ {loops}; upper(d.none) }}");
        assert_eq!(evaluate(&lacking, short), Err(EvalError::TimeLimit(short)));
        assert_eq!(
            evaluate(&format!("p := [d | {loops}; d >= 0]"), Duration::from_secs(600)),
            Err(EvalError::MemoryLimit(1 << 20))
        );
    }

    #[test]
    fn comparisons_span_types_and_can_be_replaced() {
        let rules = r#"p := [input[0] < "a", input > 5, x] if x := input[0] >= 1 with gte as "replaced""#;
        let expected = Value::from(vec![true.into(), true.into(), "replaced".into()]);
        assert_eq!(evaluate(rules, Duration::from_secs(600)), Ok(Some(expected)));
    }
}

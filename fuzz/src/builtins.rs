//! Calling one builtin, with limits and with no network.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use regogate_rego::builtins::{Answer, BuiltinResult, Context, PendingAnswer};
use regogate_rego::{EvalError, EvalLimits, Observed, Scheduler, Value};
use regogate_rego_io::{HOST, memory};

const MAX_POLLS: u32 = 200;

/// Counts steps, not time, so that an input always takes the same path. Work that never polls it shows as a timeout.
#[derive(Default)]
struct StepLimit {
    polls: Cell<u32>,
}

impl Scheduler for StepLimit {
    fn poll(&self) -> Result<(), EvalError> {
        self.polls.update(|polls| polls + 1);
        if self.polls.get() > MAX_POLLS { Err(EvalError::Deadline) } else { Ok(()) }
    }

    fn grant(&self, bytes: usize) -> Result<usize, EvalError> {
        EvalLimits::default().grant(bytes, 1 << 20)
    }

    fn wait(&self, _: &Value, _: PendingAnswer) -> Result<Answer, EvalError> {
        Err(EvalError::Offline("a builtin that waits"))
    }
}

pub fn call(name: &str, args: &[Value]) -> BuiltinResult {
    let observed = Observed { now_ns: Some(1_700_000_000_000_000_000), ..Observed::default() };
    let context = Context::scheduled(memory::held_by_thread, Arc::default(), observed, Rc::new(StepLimit::default()));
    HOST.find(name).expect("there is no such builtin")(&context, args)
}

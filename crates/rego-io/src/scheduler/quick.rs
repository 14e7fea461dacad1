//! Evaluating on the thread that read the request, which saves two wake-ups, for as long as that has been quick.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use regogate_rego::builtins::{Answer, PendingAnswer};
use regogate_rego::{Attempt, Call, Entry, Environment, EvalError, Scheduler, Value};

use super::thread_cpu_time;

/// How long an evaluation may compute in place. Past this, moving it costs little beside the work itself.
/// An unoptimised build is given more, so that the same policies count as quick in it.
const SLICE: Duration = Duration::from_micros(if cfg!(debug_assertions) { 10_000 } else { 500 });
/// What it may hold without asking the budget.
const MAX_BYTES: usize = 1 << 20;
/// How many evaluations a change of [`Pace`] lasts. So at most one slice in this many evaluations is thrown away.
const SPELL: u32 = 128;

/// How this thread's latest evaluations went.
#[derive(Clone, Copy)]
enum Pace {
    Quick,
    /// One took long, perhaps only by being preempted. This many more are timed by the CPU's clock, which costs more.
    Doubtful(u32),
    /// One overran or had to wait. This many more are not tried in place.
    Slow(u32),
}

thread_local! {
    static PACE: Cell<Pace> = const { Cell::new(Pace::Quick) };
}

/// Whether the next evaluation is worth trying [`in_place`]. Ask once for each.
#[inline]
pub fn is_quick_lately() -> bool {
    let pace = match PACE.get() {
        Pace::Quick => return true,
        Pace::Doubtful(0) => Pace::Quick,
        Pace::Doubtful(left) => Pace::Doubtful(left - 1),
        Pace::Slow(0) => Pace::Doubtful(SPELL),
        Pace::Slow(left) => Pace::Slow(left - 1),
    };
    PACE.set(pace);
    !matches!(pace, Pace::Slow(_))
}

/// Evaluates on this thread. Gives `None` if that takes long, takes much memory, or has to wait.
#[inline]
pub fn in_place(entry: &Entry, input: &Value, environment: &Arc<Environment>, call: Call) -> Option<Attempt> {
    let cpu_at_start = matches!(PACE.get(), Pace::Doubtful(_)).then(thread_cpu_time);
    let scheduler = Rc::new(InPlace {
        began: Instant::now(),
        max_bytes: MAX_BYTES.min(environment.limits.memory),
        stop_at_cpu: Cell::new(cpu_at_start.map(|cpu| cpu + SLICE)),
        has_given_up: Cell::new(false),
    });
    let attempt = entry.attempt(input, environment, call.into(), scheduler.clone());
    if scheduler.has_given_up.get() {
        PACE.set(Pace::Slow(SPELL));
        return None;
    }
    // One long call of a builtin is never interrupted, so it shows only afterwards.
    if scheduler.began.elapsed() > SLICE {
        let has_overrun = cpu_at_start.is_some_and(|cpu| thread_cpu_time() - cpu > SLICE);
        PACE.set(if has_overrun { Pace::Slow(SPELL) } else { Pace::Doubtful(SPELL) });
    }
    Some(attempt)
}

struct InPlace {
    began: Instant,
    max_bytes: usize,
    /// Unless the pace is doubtful, the CPU's clock is first read halfway through the slice.
    stop_at_cpu: Cell<Option<Duration>>,
    has_given_up: Cell<bool>,
}

impl InPlace {
    /// Nobody sees the error, since the evaluation starts again on an evaluator thread.
    fn give_up<T>(&self) -> Result<T, EvalError> {
        self.has_given_up.set(true);
        Err(EvalError::Overloaded)
    }
}

impl Scheduler for InPlace {
    fn poll(&self) -> Result<(), EvalError> {
        let elapsed = self.began.elapsed();
        match self.stop_at_cpu.get() {
            None if elapsed > SLICE / 2 => self.stop_at_cpu.set(Some(thread_cpu_time() + SLICE / 2)),
            Some(stop) if elapsed > SLICE && thread_cpu_time() > stop => return self.give_up(),
            _ => {}
        }
        Ok(())
    }

    fn grant(&self, bytes: usize) -> Result<usize, EvalError> {
        if bytes > self.max_bytes { self.give_up() } else { Ok(self.max_bytes) }
    }

    fn wait(&self, _: &Value, _: PendingAnswer) -> Result<Answer, EvalError> {
        self.give_up()
    }
}

//! The scheduler of commands, tests and loading, which have a thread to themselves.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Answer, Environment, EvalLimits, Network, PendingAnswer, Scheduler};
use crate::builtins::host::Host;
use crate::diagnostics::error::EvalError;
use crate::value::Value;

/// What an evaluation may hold before the process is asked for room.
const UNASKED_BYTES: usize = 1 << 20;

/// Runs an evaluation to its end on the calling thread, which it blocks to wait for the network.
pub(crate) struct BlockingScheduler {
    limits: EvalLimits,
    deadline: Option<Instant>,
    cpu_deadline: Option<Duration>,
    network: Option<Arc<dyn Network>>,
    cpu_time: Option<fn() -> Duration>,
    has_room: fn(usize) -> bool,
    began: Instant,
    waited: Cell<Duration>,
    /// The CPU's clock costs a system call, so a very short evaluation never reads it.
    cpu_at_first_poll: Cell<Option<Duration>>,
    /// No limit on CPU time can be passed before this much has gone by on the wall clock.
    next_reading: Cell<Duration>,
}

impl BlockingScheduler {
    /// It knows only the wall clock, and no limit of the process.
    pub(crate) fn new(environment: &Environment, deadline: Option<Instant>) -> Self {
        Self {
            limits: environment.limits,
            deadline,
            cpu_deadline: environment.cpu_deadline,
            network: environment.network.clone(),
            cpu_time: None,
            has_room: |_| true,
            began: Instant::now(),
            waited: Cell::default(),
            cpu_at_first_poll: Cell::new(None),
            next_reading: Cell::default(),
        }
    }

    /// With the host's CPU clock and memory limit.
    pub(crate) fn on(self, host: &Host) -> Self {
        Self { cpu_time: host.cpu_time, has_room: host.has_room, ..self }
    }

    pub(crate) fn untimed(self) -> Self {
        Self { limits: EvalLimits { time: Duration::MAX, ..self.limits }, cpu_deadline: None, ..self }
    }
}

impl Scheduler for BlockingScheduler {
    fn poll(&self) -> Result<(), EvalError> {
        let now = Instant::now();
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return Err(EvalError::Deadline);
        }
        let elapsed = now - self.began;
        if elapsed < self.next_reading.get() {
            return Ok(());
        }
        let cpu = self.cpu_time.map_or_else(|| elapsed.saturating_sub(self.waited.get()), |read| read());
        let cpu_at_start = self.cpu_at_first_poll.get().unwrap_or(cpu);
        self.cpu_at_first_poll.set(Some(cpu_at_start));
        let limit = self.limits.time;
        let own_left = limit.checked_sub(cpu.saturating_sub(cpu_at_start)).ok_or(EvalError::TimeLimit(limit))?;
        let series_left = self.cpu_deadline.unwrap_or(Duration::MAX).checked_sub(cpu).ok_or(EvalError::Deadline)?;
        self.next_reading.set(elapsed.saturating_add(own_left.min(series_left)));
        Ok(())
    }

    fn grant(&self, bytes: usize) -> Result<usize, EvalError> {
        let granted = self.limits.grant(bytes, UNASKED_BYTES)?;
        // As much again, since it may all be still to come, or be an array that is about to double.
        if bytes <= UNASKED_BYTES || (self.has_room)(bytes) { Ok(granted) } else { Err(EvalError::NoRoom) }
    }

    fn wait(&self, _: &Value, pending: PendingAnswer) -> Result<Answer, EvalError> {
        let began = Instant::now();
        let mut answer = None;
        if let Some(network) = &self.network {
            network.block_on(std::pin::pin!(async { answer = Some(pending.await) }));
        }
        self.waited.set(self.waited.get() + began.elapsed());
        answer.ok_or(EvalError::Offline("a builtin that waits"))
    }
}

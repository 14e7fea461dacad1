//! Evaluating a denied request again, with probes, within a share of the CPU and a bound on memory.

use std::sync::{Arc, PoisonError, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use regogate_rego::value::{as_str, items};
use regogate_rego::{Cause, DenialExplainer, Environment, EvalError, EvalLimits, Observed, is_allow};
use regogate_rego_io::memory::{Reservation, release_freed};
use regogate_rego_io::scheduler::thread_cpu_time;
use regogate_runtime::policy::Snapshot;
use regogate_runtime::telemetry::process_cpu_time;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::admission::Novelty;
use crate::authz::{CheckPlan, CheckRecord};

/// What one explanation may take.
const LIMITS: EvalLimits = EvalLimits { time: Duration::from_millis(200), memory: 16 << 20 };
/// The most CPU time that can be saved up, and how much of that repeats must leave for new kinds of denial.
const MAX_CREDIT: Duration = Duration::from_millis(500);
const KEPT_CREDIT: Duration = Duration::from_millis(350);
/// A repeat must also leave this many times what the last explanation took, so a costly one is seldom made again.
/// An unoptimised build takes ten times as long over the same work.
const KEPT_FOR_REPEAT: u32 = if cfg!(debug_assertions) { 5 } else { 50 };
/// Credit grows by a hundredth of the process's CPU time. An idle process still earns half a millisecond a second.
const CPU_PER_CREDIT: u32 = 100;
const TIME_PER_CREDIT: u32 = 2000;

/// What compiling the copy with probes takes at its peak, for each byte of Rego, and the most that it may take.
const COMPILING_BYTES_PER_BYTE: usize = 128;
const MAX_COMPILING_BYTES: usize = 256 << 20;
/// About how much memory a byte of a request becomes, and what a value takes besides its text.
const INPUT_BYTES_PER_BYTE: usize = 8;
const VALUE_BYTES: usize = 64;

/// Why a line has no reason from the policy.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Unexplained {
    #[error("that would take more than its share of the CPU")]
    Cpu,
    #[error("that would take more than its share of memory")]
    Memory,
    #[error("the policy has been replaced since")]
    Replaced,
    #[error("the policy could not be evaluated in the same way again")]
    Failed,
}

/// What it takes to evaluate a request again.
pub struct Evidence {
    request: Bytes,
    observed: Observed,
    /// A denial that waits keeps no replaced policy in memory.
    snapshot: Weak<Snapshot<CheckPlan>>,
    _room: OwnedSemaphorePermit,
}

impl Evidence {
    /// `room` has a permit for each byte that may be kept.
    pub fn keep(record: &CheckRecord, room: &Arc<Semaphore>) -> Result<Self, Unexplained> {
        let request = record.request.clone().ok_or(Unexplained::Failed)?;
        let bytes = u32::try_from(request.len() + weigh(&record.observed)).map_err(|_| Unexplained::Memory)?;
        let room = room.clone().try_acquire_many_owned(bytes).map_err(|_| Unexplained::Memory)?;
        let snapshot = Arc::downgrade(&record.snapshot);
        Ok(Self { request, observed: record.observed.clone(), snapshot, _room: room })
    }

    pub fn request(&self) -> &[u8] {
        &self.request
    }
}

/// About how many bytes the replies hold. A reply's `raw_body` stands for the values that were decoded from it.
fn weigh(observed: &Observed) -> usize {
    let replies = observed.answers.values().flatten();
    let members = replies.flat_map(|reply| items(reply).map(|(_, member)| member));
    members.map(|member| VALUE_BYTES + as_str(member).map_or(0, str::len) * INPUT_BYTES_PER_BYTE).sum()
}

pub struct Explainer {
    environment: Arc<Environment>,
    credit: CpuCredit,
}

impl Explainer {
    pub fn new(serving: &Environment) -> Self {
        // With a cache of its own, which stays empty, every reply is one that the request itself was given.
        let network = Some(regogate_rego_io::network(Arc::default()));
        let environment = Environment { limits: LIMITS, network, printer: None, ..serving.clone() };
        Self { environment: environment.into(), credit: CpuCredit::new(Instant::now(), process_cpu_time()) }
    }

    /// Of the values in a policy's messages, only those among `shown` are given.
    pub fn explain(&mut self, evidence: Evidence, novelty: Novelty, shown: &[&str]) -> Result<Vec<Cause>, Unexplained> {
        self.credit.earn(Instant::now(), process_cpu_time());
        if !self.credit.allows(novelty) {
            return Err(Unexplained::Cpu);
        }
        let snapshot = evidence.snapshot.upgrade().ok_or(Unexplained::Replaced)?;
        let plan = &snapshot.plan;
        let mut compiled = plan.explainer.lock().unwrap_or_else(PoisonError::into_inner);
        // It is taken out meanwhile, so that one which a panic has left halfway is not used again.
        let mut explainer = compiled.take().map_or_else(|| self.compile(plan), Ok)?;
        let began = thread_cpu_time();
        let causes = self.evaluate(&mut explainer, plan, evidence, shown, began + LIMITS.time);
        self.credit.spend(thread_cpu_time().saturating_sub(began));
        *compiled = Some(explainer);
        causes
    }

    /// Success comes once for each version of the policy, so it is a cost of loading. Only a failure takes credit.
    fn compile(&mut self, plan: &CheckPlan) -> Result<DenialExplainer, Unexplained> {
        let bytes = plan.entry.source_bytes() * COMPILING_BYTES_PER_BYTE;
        if bytes > MAX_COMPILING_BYTES {
            return Err(Unexplained::Memory);
        }
        let _reserved = reserve(bytes)?;
        // The compiler has a thread of its own, so this thread's CPU time would not show it.
        let began = Instant::now();
        let compiled = plan.entry.denial_explainer();
        release_freed();
        compiled.map_err(|_| Unexplained::Failed).inspect_err(|_| self.credit.spend(began.elapsed()))
    }

    fn evaluate(
        &self,
        explainer: &mut DenialExplainer,
        plan: &CheckPlan,
        Evidence { request, observed, _room, .. }: Evidence,
        shown: &[&str],
        stop_at: Duration,
    ) -> Result<Vec<Cause>, Unexplained> {
        // A body that no rule reads is not built, but is counted all the same.
        let _reserved = reserve(request.len() * INPUT_BYTES_PER_BYTE)?;
        let input = plan.input.build(&request).map_err(|_| Unexplained::Failed)?;
        // The CPU's clock is a system call, and cannot run ahead of the wall's.
        let earliest = Instant::now() + stop_at.saturating_sub(thread_cpu_time());
        let is_out_of_time = move || Instant::now() > earliest && thread_cpu_time() > stop_at;
        match explainer.explain(&input, &self.environment, observed, shown, is_out_of_time) {
            (Ok(Some(decision)), _) if is_allow(&decision) => Err(Unexplained::Failed),
            (Ok(_), causes) => Ok(causes),
            (Err(EvalError::Deadline), _) => Err(Unexplained::Cpu),
            (Err(EvalError::MemoryLimit(_)), _) => Err(Unexplained::Memory),
            (Err(_), _) => Err(Unexplained::Failed),
        }
    }
}

fn reserve(bytes: usize) -> Result<Reservation, Unexplained> {
    let mut reservation = Reservation::default();
    reservation.grow(bytes).map_err(|_| Unexplained::Memory)?;
    Ok(reservation)
}

/// The CPU time that explanations may still take.
struct CpuCredit {
    left: Duration,
    last_cost: Duration,
    earned_at: Instant,
    process_time: Duration,
}

impl CpuCredit {
    fn new(now: Instant, process_time: Duration) -> Self {
        Self { left: MAX_CREDIT, last_cost: Duration::ZERO, earned_at: now, process_time }
    }

    fn earn(&mut self, now: Instant, process_time: Duration) {
        let by_work = process_time.saturating_sub(self.process_time) / CPU_PER_CREDIT;
        let by_time = now.duration_since(self.earned_at) / TIME_PER_CREDIT;
        *self = Self { left: MAX_CREDIT.min(self.left + by_work.max(by_time)), earned_at: now, process_time, ..*self };
    }

    /// No explanation starts without the credit to run to its limit.
    fn allows(&self, novelty: Novelty) -> bool {
        let needed = match novelty {
            Novelty::Repeat => MAX_CREDIT.min(KEPT_CREDIT + self.last_cost * KEPT_FOR_REPEAT),
            Novelty::NewShape => KEPT_CREDIT,
            Novelty::NewRoute | Novelty::NewCause => LIMITS.time,
        };
        self.left >= needed
    }

    fn spend(&mut self, time: Duration) {
        self.left = self.left.saturating_sub(time);
        self.last_cost = time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_explanations_take_a_hundredth_of_the_cpu_and_leave_some_for_new_kinds() {
        let began = Instant::now();
        let cost = Duration::from_millis(50);
        let mut credit = CpuCredit::new(began, Duration::ZERO);
        let mut spent = Duration::ZERO;
        for busy in (0..1000).map(Duration::from_secs) {
            credit.earn(began + busy, busy);
            while credit.allows(Novelty::Repeat) {
                credit.spend(cost);
                spent += cost;
            }
            assert!(credit.allows(Novelty::NewCause));
        }
        assert_eq!(spent.as_secs(), 10);
    }

    #[test]
    fn a_costly_explanation_is_not_repeated_from_savings() {
        let mut credit = CpuCredit::new(Instant::now(), Duration::ZERO);
        credit.spend(Duration::from_micros(100));
        assert!(credit.allows(Novelty::Repeat));
        credit.spend(Duration::from_millis(40));
        assert!(!credit.allows(Novelty::Repeat) && credit.allows(Novelty::NewShape));
    }
}

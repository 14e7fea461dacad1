//! Handing work to the evaluator threads, and answering at the deadline whatever they do.

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use regogate_rego::{EvalError, EvalLimits};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::sleep_until;

use super::evaluator::{Evaluator, Event, Mailbox};
use super::job::{Submission, Turn, Work};
use super::queue::Ticket;
use super::{STACK_BYTES, yield_to_requests};
use crate::memory::Reservation;

/// A pod with no CPU limit sees all of its node's cores.
const MAX_EVALUATORS: usize = 8;
/// What a call that is waited for holds besides its request: its task, its stream and its job.
const CALL_BYTES: usize = 4 << 10;
/// About how long a proxy takes over one request. Those of a burst have waited that long for each other before
/// they reach us, with their timers running, and their answers will wait again.
const PROXY_TIME: Duration = Duration::from_micros(250);

/// One for each CPU. A thread starts only when the others are busy.
static EVALUATORS: LazyLock<Vec<OnceLock<Option<Mailbox>>>> = LazyLock::new(|| {
    let cpus = thread::available_parallelism().map_or(1, NonZero::get);
    vec![OnceLock::new(); cpus.min(MAX_EVALUATORS)]
});
static NEXT_ID: AtomicU64 = AtomicU64::new(0);
static OFFLOADED: AtomicUsize = AtomicUsize::new(0);

/// How many jobs are being waited for now.
pub fn offloaded() -> usize {
    OFFLOADED.load(Ordering::Relaxed)
}

/// Runs `work` on an evaluator thread. `held` is what its request holds that no reservation counts yet. Dropping the
/// future stops the work.
pub async fn offload<T: Send + 'static>(
    limits: EvalLimits,
    deadline: Option<Instant>,
    held: usize,
    work: impl FnOnce(&Turn) -> T + Send + 'static,
) -> Result<T, EvalError> {
    let submitted = Instant::now();
    if deadline.is_some_and(|deadline| submitted >= deadline) {
        return Err(EvalError::Deadline);
    }
    let mut reservation = Reservation::default();
    reservation.grow_urgently(held + CALL_BYTES)?;
    reservation.settle();

    let crowd = offloaded();
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let ticket = Ticket { id, submitted, deadline: deadline.map(|deadline| due(submitted, deadline, crowd)) };
    let (sender, result) = oneshot::channel();
    let work: Work = Box::new(move |turn| _ = sender.send(turn.map(work)));
    let mailbox = least_busy().ok_or_else(|| EvalError::Internal("no thread could be started".into()))?;
    let mut pending = PendingJob::new(mailbox, id);
    mailbox.send(Event::Submitted(Submission { ticket, limits, reservation, runtime: Handle::current(), work }));

    let too_late = async {
        let Some(deadline) = deadline else { return std::future::pending().await };
        // The first of a burst learn only later how large it was.
        sleep_until(due(submitted, deadline, usize::MAX).into()).await;
        sleep_until(due(submitted, deadline, crowd.max(offloaded())).into()).await;
    };
    tokio::select! {
        biased;
        result = result => {
            pending.has_ended = true;
            result.unwrap_or_else(|_| Err(EvalError::Internal("the evaluation panicked or had no stack".into())))
        }
        () = too_late => Err(EvalError::Deadline),
    }
}

/// The deadline, brought forward for the crowd of other calls by up to a half of the time.
fn due(submitted: Instant, deadline: Instant, crowd: usize) -> Instant {
    let allowance = PROXY_TIME.saturating_mul(crowd.try_into().unwrap_or(u32::MAX));
    deadline - allowance.min((deadline - submitted) / 2)
}

fn least_busy() -> Option<&'static Mailbox> {
    let load = |evaluator: &&OnceLock<Option<Mailbox>>| match evaluator.get() {
        None => 0,
        Some(started) => started.as_ref().map_or(usize::MAX, Mailbox::load),
    };
    EVALUATORS.iter().min_by_key(load)?.get_or_init(start).as_ref()
}

fn start() -> Option<Mailbox> {
    let (sender, events) = mpsc::channel();
    let mailbox = Mailbox::new(sender);
    let own = mailbox.clone();
    let run = move || {
        yield_to_requests();
        Evaluator::new(own, events).run()
    };
    thread::Builder::new().name("evaluator".into()).stack_size(STACK_BYTES).spawn(run).ok()?;
    Some(mailbox)
}

/// Counts a job while it is waited for, and cancels it if it is dropped early.
struct PendingJob {
    mailbox: &'static Mailbox,
    id: u64,
    has_ended: bool,
}

impl PendingJob {
    fn new(mailbox: &'static Mailbox, id: u64) -> Self {
        OFFLOADED.fetch_add(1, Ordering::Relaxed);
        Self { mailbox, id, has_ended: false }
    }
}

impl Drop for PendingJob {
    fn drop(&mut self) {
        OFFLOADED.fetch_sub(1, Ordering::Relaxed);
        if !self.has_ended {
            self.mailbox.send(Event::Cancelled(self.id));
        }
    }
}

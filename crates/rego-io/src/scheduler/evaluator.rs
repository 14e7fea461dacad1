//! One evaluator thread. New jobs come first, for one short slice each. Those that need more are then run to their
//! end one at a time, so that under overload some finish in time, and not all of them late.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use corosensei::stack::DefaultStack;
use regogate_rego::EvalError;

use super::STACK_BYTES;
use super::job::{Job, Slice, Stop, Submission};
use super::queue::Queue;
use super::triage::Triage;
use crate::memory;

const LATER_SLICE: Slice = Slice { cpu: Duration::from_millis(2), is_first: false };
/// How soon a job that waits for another's memory asks again.
const HELD_UP_PAUSE: Duration = Duration::from_micros(200);
const MAX_SPARE_STACKS: usize = 16;
/// How often paused jobs are held against the memory budget.
const MEMORY_CHECK: Duration = Duration::from_millis(50);
/// After this long with no job, spare memory is given back.
const IDLE: Duration = Duration::from_secs(1);

pub enum Event {
    Submitted(Submission),
    /// What this job waits for may have come.
    Woken(u64),
    /// Nobody wants this job's result any more.
    Cancelled(u64),
}

/// The way to one evaluator thread.
#[derive(Clone)]
pub struct Mailbox {
    sender: Sender<Event>,
    unread: Arc<AtomicUsize>,
    /// Jobs that want the CPU.
    runnable: Arc<AtomicUsize>,
}

impl Mailbox {
    pub fn new(sender: Sender<Event>) -> Self {
        Self { sender, unread: Arc::default(), runnable: Arc::default() }
    }

    pub fn send(&self, event: Event) {
        self.unread.fetch_add(1, Ordering::Relaxed);
        _ = self.sender.send(event);
    }

    pub fn load(&self) -> usize {
        self.unread.load(Ordering::Relaxed) + self.runnable.load(Ordering::Relaxed)
    }
}

struct JobWaker {
    id: u64,
    mailbox: Mailbox,
}

impl Wake for JobWaker {
    fn wake(self: Arc<Self>) {
        self.mailbox.send(Event::Woken(self.id));
    }
}

/// A job that is due a first slice.
enum Fresh {
    /// It has no stack yet.
    New(Submission),
    /// It has the answer that it waited for.
    Answered(Job),
}

pub struct Evaluator {
    mailbox: Mailbox,
    events: Receiver<Event>,
    triage: Triage,
    fresh: BTreeMap<u64, Fresh>,
    queue: Queue<Job>,
    /// For the network.
    waiting: BTreeMap<u64, Job>,
    /// The job from the queue whose turn it is.
    current: Option<Job>,
    /// One unusually long job. It gets half of the time, and the queue the other half.
    long: Option<Job>,
    /// What the queue's jobs have computed since the long one's last slice.
    owed_to_long: Duration,
    spare_stacks: Vec<DefaultStack>,
    memory_checked: Instant,
}

impl Evaluator {
    pub fn new(mailbox: Mailbox, events: Receiver<Event>) -> Self {
        Self {
            mailbox,
            events,
            triage: Triage::default(),
            fresh: BTreeMap::new(),
            queue: Queue::default(),
            waiting: BTreeMap::new(),
            current: None,
            long: None,
            owed_to_long: Duration::ZERO,
            spare_stacks: Vec::new(),
            memory_checked: Instant::now(),
        }
    }

    pub fn run(mut self) -> ! {
        loop {
            // A panic costs the one job that was in hand, whose caller is told.
            _ = catch_unwind(AssertUnwindSafe(|| self.step()));
        }
    }

    fn step(&mut self) {
        for _ in 0..self.mailbox.unread.load(Ordering::Relaxed) {
            let Ok(event) = self.events.try_recv() else { break };
            self.take(event);
        }
        self.relieve_memory();
        let running = usize::from(self.current.is_some()) + usize::from(self.long.is_some());
        let runnable = self.fresh.len() + self.queue.jobs.len() + running;
        self.mailbox.runnable.store(runnable, Ordering::Relaxed);
        if runnable == 0 {
            self.sleep();
        } else if let Some((_, fresh)) = self.fresh.pop_first() {
            self.run_fresh(fresh);
        } else if self.long.is_some() && (runnable == 1 || self.owed_to_long >= LATER_SLICE.cpu) {
            self.run_long();
        } else {
            self.run_current();
        }
    }

    fn sleep(&mut self) {
        self.queue.forget_costs();
        self.triage = Triage::default();
        let event = if !self.waiting.is_empty() {
            self.events.recv_timeout(MEMORY_CHECK).ok()
        } else {
            self.events.recv_timeout(IDLE).ok().or_else(|| {
                self.spare_stacks.clear();
                memory::release_freed();
                self.events.recv().ok()
            })
        };
        if let Some(event) = event {
            self.take(event);
        }
    }

    fn take(&mut self, event: Event) {
        // Until the next count, so that the thread never looks idle.
        self.mailbox.runnable.fetch_add(1, Ordering::Relaxed);
        self.mailbox.unread.fetch_sub(1, Ordering::Relaxed);
        match event {
            Event::Submitted(submission) => {
                self.fresh.insert(submission.ticket.id, Fresh::New(submission));
            }
            Event::Woken(id) => {
                if let Some(job) = self.waiting.remove(&id) {
                    self.poll_answer(job);
                }
            }
            Event::Cancelled(id) => {
                if let Some(job) = self.remove(id) {
                    self.abort(job, EvalError::Deadline);
                }
            }
        }
    }

    /// Takes a job from wherever it is. One that has not begun is just dropped.
    fn remove(&mut self, id: u64) -> Option<Job> {
        if let Some(Fresh::Answered(job)) = self.fresh.remove(&id) {
            return Some(job);
        }
        (self.waiting.remove(&id))
            .or_else(|| self.queue.jobs.remove(&id).map(|(_, job)| job))
            .or_else(|| self.current.take_if(|job| job.ticket.id == id))
            .or_else(|| self.long.take_if(|job| job.ticket.id == id))
    }

    fn run_fresh(&mut self, fresh: Fresh) {
        let mut job = match fresh {
            Fresh::Answered(job) => job,
            Fresh::New(submission) => {
                // With no stack to be had, the work is dropped, which its caller learns.
                let Some(stack) = self.spare_stacks.pop().or_else(|| DefaultStack::new(STACK_BYTES).ok()) else {
                    return;
                };
                Job::new(submission, stack, self.mailbox.unread.clone())
            }
        };
        let Some(cpu) = self.triage.first_slice() else { return self.enqueue(job) };
        match job.run(Slice { cpu, is_first: true }) {
            Stop::Yielded if self.current.is_none() && self.queue.jobs.is_empty() => self.current = Some(job),
            Stop::Yielded => {
                self.triage.note_waste(job.computed_since_wait());
                self.enqueue(job);
            }
            stop => {
                // One long call of a builtin cannot be paused, and takes the queue's time as well.
                self.triage.note_waste(job.computed_since_wait().saturating_sub(LATER_SLICE.cpu));
                self.put_away(job, stop);
            }
        }
    }

    fn enqueue(&mut self, job: Job) {
        if let Err(error) = job.check_room_to_wait() {
            return self.abort(job, error.into());
        }
        self.queue.push(job.ticket, job);
        self.shed_hopeless();
    }

    fn run_current(&mut self) {
        let Some(mut job) = self.current.take().or_else(|| self.queue.pop(Instant::now())) else { return };
        let (stop, took) = self.run_later_slice(&mut job);
        self.owed_to_long += took;
        match stop {
            Stop::Yielded if self.long.is_none() && self.queue.is_unusually_long(job.computed_since_wait()) => {
                self.owed_to_long = Duration::ZERO;
                self.long = Some(job);
            }
            Stop::Yielded => self.current = Some(job),
            stop => {
                self.queue.record(job.computed_since_wait());
                self.put_away(job, stop);
                self.shed_hopeless();
            }
        }
    }

    fn run_long(&mut self) {
        let Some(mut job) = self.long.take() else { return };
        let (stop, took) = self.run_later_slice(&mut job);
        self.owed_to_long = self.owed_to_long.saturating_sub(took);
        match stop {
            Stop::Yielded => self.long = Some(job),
            stop => self.put_away(job, stop),
        }
    }

    /// Also gives the time that it took. One that is held up for memory has had its whole turn.
    fn run_later_slice(&mut self, job: &mut Job) -> (Stop, Duration) {
        let before = job.computed;
        let stop = job.run(LATER_SLICE);
        self.triage.note_work(job.computed - before);
        if !job.is_held_up() {
            return (stop, job.computed - before);
        }
        std::thread::sleep(HELD_UP_PAUSE);
        (stop, LATER_SLICE.cpu)
    }

    /// For a job that no longer wants the CPU.
    fn put_away(&mut self, job: Job, stop: Stop) {
        if stop == Stop::Ended {
            return self.keep_stack(job);
        }
        match job.check_room_to_wait() {
            Ok(()) => self.poll_answer(job),
            Err(error) => self.abort(job, error.into()),
        }
    }

    fn poll_answer(&mut self, mut job: Job) {
        let id = job.ticket.id;
        let waker = Waker::from(Arc::new(JobWaker { id, mailbox: self.mailbox.clone() }));
        match job.poll_answer(&waker) {
            Ok(true) => _ = self.fresh.insert(id, Fresh::Answered(job)),
            Ok(false) => _ = self.waiting.insert(id, job),
            Err(error) => self.abort(job, error),
        }
    }

    fn shed_hopeless(&mut self) {
        let now = Instant::now();
        while let Some(job) = self.queue.pop_hopeless(now) {
            self.abort(job, EvalError::Overloaded);
        }
    }

    /// When a new policy needs the room, the oldest quarter of the paused jobs give way. They are also the ones
    /// that keep old policies alive.
    fn relieve_memory(&mut self) {
        let paused = self.waiting.len() + self.queue.jobs.len();
        if paused == 0 || self.memory_checked.elapsed() < MEMORY_CHECK {
            return;
        }
        self.memory_checked = Instant::now();
        if !memory::is_short() {
            return;
        }
        let mut ids: Vec<u64> = self.waiting.keys().chain(self.queue.jobs.keys()).copied().collect();
        ids.sort_unstable();
        for id in ids.into_iter().take(paused.div_ceil(4)) {
            if let Some(job) = self.remove(id) {
                self.abort(job, EvalError::NoRoom);
            }
        }
    }

    fn abort(&mut self, mut job: Job, error: EvalError) {
        job.abort(error);
        self.keep_stack(job);
    }

    fn keep_stack(&mut self, job: Job) {
        if self.spare_stacks.len() < MAX_SPARE_STACKS {
            self.spare_stacks.push(job.into_stack());
        }
    }
}

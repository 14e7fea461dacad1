//! The thread that takes writes, and decides when the policy is compiled with them.
//!
//! Writes that arrive together are compiled together, and answered once the result serves. A client that sends one
//! after another would still wait for a compilation each time. So while such a run of writes to data lasts and no
//! request reads the policy, they are answered first and compiled later. The first request to come waits for that, so
//! none is ever decided without a write that has been answered.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use regogate_rego_io::memory;
use tokio::sync::{Semaphore, oneshot};

use super::{Write, WriteError, Written};
use crate::lifecycle::{STACK_BYTES, yield_to_requests};
use crate::policy::loader::SharedLoader;

/// Further writes wait before they join the queue.
const MAX_QUEUED: usize = 1024;
/// So many rounds of writes in a row, with no request between them, make a run.
const RUN_LENGTH: usize = 4;
/// A pause this long ends a run.
const PAUSE: Duration = Duration::from_millis(250);
/// A run is compiled this often all the same, so that data which does not load is found while its client is there.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(5);

enum Message {
    Write(Write, oneshot::Sender<Result<Written, WriteError>>),
    /// Answered once every write that has been answered serves.
    CatchUp(oneshot::Sender<()>),
}

#[derive(Default)]
struct Flags {
    /// A write has been answered, and the active snapshot lacks it.
    is_behind: AtomicBool,
    /// A request has come since the last round of writes.
    was_read: AtomicBool,
}

/// The thread ends when this is dropped.
pub struct Writer {
    messages: mpsc::Sender<Message>,
    places: Semaphore,
    flags: Arc<Flags>,
}

impl Writer {
    pub fn start(loader: SharedLoader) -> io::Result<Self> {
        let (messages, received) = mpsc::channel();
        let flags = Arc::<Flags>::default();
        let mut rounds = Rounds { loader, flags: flags.clone(), unread: 0, behind_since: None };
        std::thread::Builder::new()
            .name("writes".into())
            .stack_size(STACK_BYTES)
            .spawn(move || rounds.run(&received))?;
        Ok(Self { messages, places: Semaphore::new(MAX_QUEUED), flags })
    }

    pub async fn write(&self, write: Write) -> Result<Written, WriteError> {
        let _place = self.places.acquire().await;
        let (answer, answered) = oneshot::channel();
        _ = self.messages.send(Message::Write(write, answer));
        answered.await.unwrap_or(Err(WriteError::Unavailable("the thread that takes writes has failed")))
    }

    /// Notes that a request is about to read the policy. True if it must first wait for [`Writer::catch_up`].
    pub fn note_read(&self) -> bool {
        if !self.flags.was_read.load(Relaxed) {
            self.flags.was_read.store(true, Relaxed);
        }
        self.flags.is_behind.load(SeqCst)
    }

    /// False if the thread has failed.
    pub async fn catch_up(&self) -> bool {
        let (done, is_done) = oneshot::channel();
        _ = self.messages.send(Message::CatchUp(done));
        is_done.await.is_ok()
    }
}

struct Rounds {
    loader: SharedLoader,
    flags: Arc<Flags>,
    /// How many rounds there have been since a request or a pause.
    unread: usize,
    behind_since: Option<Instant>,
}

impl Rounds {
    fn run(&mut self, received: &mpsc::Receiver<Message>) {
        yield_to_requests();
        loop {
            let first =
                if self.unread == 0 { received.recv().map_err(Into::into) } else { received.recv_timeout(PAUSE) };
            match first {
                Ok(first) => self.take([first].into_iter().chain(received.try_iter().take(MAX_QUEUED))),
                Err(RecvTimeoutError::Timeout) => {
                    self.unread = 0;
                    self.catch_up();
                    memory::release_freed();
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn take(&mut self, messages: impl Iterator<Item = Message>) {
        let mut writes = Vec::new();
        let mut answers = Vec::new();
        let mut readers = Vec::new();
        for message in messages {
            match message {
                Message::Write(write, answer) => {
                    writes.push(write);
                    answers.push(answer);
                }
                Message::CatchUp(done) => readers.push(done),
            }
        }
        let was_read = self.flags.was_read.swap(false, Relaxed) || !readers.is_empty();
        self.unread = if was_read { 1 } else { self.unread + 1 };
        if !readers.is_empty() {
            self.catch_up();
            readers.into_iter().for_each(|done| _ = done.send(()));
        }
        if writes.is_empty() {
            return;
        }
        let is_overdue = self.behind_since.is_some_and(|since| since.elapsed() > LONGEST_DEFERRAL);
        let may_defer = self.unread > RUN_LENGTH && !is_overdue;
        let mut loader = self.loader.lock().unwrap_or_else(PoisonError::into_inner);
        let outcomes = loader.write(&writes, may_defer);
        let is_behind = loader.is_behind();
        drop(loader);
        self.set_behind(is_behind);
        answers.into_iter().zip(outcomes).for_each(|(answer, outcome)| _ = answer.send(outcome));
    }

    fn catch_up(&mut self) {
        if self.behind_since.is_some() {
            self.loader.lock().unwrap_or_else(PoisonError::into_inner).serve_answered_writes();
            self.set_behind(false);
        }
    }

    fn set_behind(&mut self, is_behind: bool) {
        self.behind_since = is_behind.then(|| self.behind_since.unwrap_or_else(Instant::now));
        self.flags.is_behind.store(is_behind, SeqCst);
    }
}

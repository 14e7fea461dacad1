//! Hands over each new generation, once it has stood still and no writer has a file of it open.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::allowance::share_of_limit_in_use;
use super::events::{FileEvents, Inbox};
use super::survey::Survey;
use super::writers::is_open_for_writing;
use super::{Generation, ReadError, WatchRoot};
use crate::lifecycle::{STACK_BYTES, yield_to_requests};

/// How long a change must stand still. An editor's save is several steps, with the file missing between two.
const SETTLE: Duration = Duration::from_millis(40);
/// Polling finds the changes that file events miss.
const POLL: Duration = Duration::from_secs(2);
const FIRST_READ_LIMIT: Duration = Duration::from_secs(10);
/// Refused files are read again once the process holds this share of its memory limit less than it did. Requests may
/// have held the memory that they needed, and a revocation must not wait for the next edit.
const FREED_FOR_RETRY: f64 = 1.0 / 16.0;

pub struct Watcher {
    roots: Vec<WatchRoot>,
    events: FileEvents,
    /// Of the generation last handed over.
    current: Survey,
    /// How often to look when no event comes.
    pub(super) poll: Duration,
    pub(super) memory_in_use: fn() -> f64,
}

/// What became of a generation.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Taken,
    Refused,
}

/// Stops the watch when dropped.
#[must_use]
pub struct Watching(Arc<Inbox>);

impl Drop for Watching {
    fn drop(&mut self) {
        self.0.stop();
    }
}

enum Unsettled {
    Changing,
    Open(PathBuf),
}

impl Watcher {
    pub fn new(roots: Vec<WatchRoot>) -> Self {
        Self {
            roots,
            events: FileEvents::new(),
            current: Survey::default(),
            poll: POLL,
            memory_in_use: share_of_limit_in_use,
        }
    }

    /// The first generation. It waits only if the files are being written, and not for long.
    pub fn read(&mut self) -> Result<Generation, ReadError> {
        let began = Instant::now();
        loop {
            let cause = match self.read_after(Survey::take(&self.roots), Duration::ZERO) {
                Ok(generation) => return Ok(generation),
                Err(Unsettled::Open(path)) => ReadError::new(&path, "another process has it open for writing"),
                Err(Unsettled::Changing) => ReadError::new(self.first_path(), "the files keep changing"),
            };
            if began.elapsed() > FIRST_READ_LIMIT {
                return Err(cause);
            }
            thread::sleep(SETTLE);
        }
    }

    /// Calls `changed` with each later generation, on a thread of its own with a stack fit for compiling.
    pub fn follow(self, changed: impl FnMut(Generation) -> Outcome + Send + 'static) -> Result<Watching, ReadError> {
        let watching = Watching(self.events.inbox.clone());
        let path = self.first_path().to_path_buf();
        let thread = thread::Builder::new().name("watch".into()).stack_size(STACK_BYTES);
        thread.spawn(move || self.run(changed)).map_err(ReadError::at(&path))?;
        Ok(watching)
    }

    fn run(mut self, mut changed: impl FnMut(Generation) -> Outcome) {
        yield_to_requests();
        let mut pause = self.poll;
        let mut open_since: Option<Instant> = None;
        let mut warned = false;
        let mut in_use_when_refused = 0.0;
        while self.events.inbox.wait(pause) {
            let survey = Survey::take(&self.roots);
            let in_use = (self.memory_in_use)();
            let is_retry = pause != self.poll || in_use + FREED_FOR_RETRY < in_use_when_refused;
            if survey == self.current && !is_retry {
                // Paces the surveys when some other file in a watched folder is busy.
                thread::sleep(SETTLE);
                continue;
            }
            pause = match self.read_after(survey, SETTLE) {
                Ok(generation) => {
                    open_since = None;
                    warned = false;
                    in_use_when_refused = match changed(generation) {
                        Outcome::Taken => 0.0,
                        Outcome::Refused => in_use.max((self.memory_in_use)()),
                    };
                    self.poll
                }
                Err(Unsettled::Changing) => Duration::ZERO,
                Err(Unsettled::Open(path)) => {
                    if open_since.get_or_insert_with(Instant::now).elapsed() > POLL && !warned {
                        warned = true;
                        tracing::warn!(file = %path.display(), "Changes wait until this file's writer closes it.");
                    }
                    SETTLE
                }
            };
        }
    }

    /// The files of `survey`, if it still holds after `settle` and after reading them.
    fn read_after(&mut self, survey: Survey, settle: Duration) -> Result<Generation, Unsettled> {
        self.events.listen(&survey);
        thread::sleep(settle);
        let open = |real: &Path| is_open_for_writing(real).unwrap_or_else(|| self.events.inbox.is_unclosed(real));
        if let Some((shown, _)) = survey.files().find(|(_, real)| open(real)) {
            return Err(Unsettled::Open(shown.into()));
        }
        let generation = survey.read();
        if Survey::take(&self.roots) != survey {
            return Err(Unsettled::Changing);
        }
        self.current = survey;
        Ok(generation)
    }

    fn first_path(&self) -> &Path {
        self.roots.first().map_or(Path::new(""), |root| &root.path)
    }
}

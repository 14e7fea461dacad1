//! File system events: a prompt to look again, and a record of writes that are not yet closed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use notify::event::{AccessKind, AccessMode, ModifyKind, RenameMode};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::survey::Survey;

#[derive(Default)]
pub struct Inbox {
    state: Mutex<State>,
    arrived: Condvar,
}

#[derive(Default)]
struct State {
    survey: Survey,
    prompted: bool,
    stopped: bool,
    unclosed: BTreeSet<PathBuf>,
    /// Whether the file last renamed away was unclosed.
    moving_unclosed: bool,
}

impl Inbox {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for an event that matters, or for `limit`. False once stopped.
    pub fn wait(&self, limit: Duration) -> bool {
        let waited = self.arrived.wait_timeout_while(self.state(), limit, |state| !state.prompted && !state.stopped);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.prompted = false;
        !state.stopped
    }

    pub fn stop(&self) {
        self.state().stopped = true;
        self.arrived.notify_all();
    }

    pub fn is_unclosed(&self, path: &Path) -> bool {
        self.state().unclosed.contains(path)
    }

    fn receive(&self, event: &Event) {
        let mut state = self.state();
        for path in &event.paths {
            match event.kind {
                // Only inotify reports the close.
                EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                    state.unclosed.insert(path.clone());
                }
                EventKind::Modify(ModifyKind::Name(RenameMode::From)) => {
                    state.moving_unclosed = state.unclosed.remove(path);
                }
                EventKind::Modify(ModifyKind::Name(RenameMode::To)) if state.moving_unclosed => {
                    state.moving_unclosed = false;
                    state.unclosed.insert(path.clone());
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write))
                | EventKind::Modify(ModifyKind::Name(RenameMode::To))
                | EventKind::Create(_)
                | EventKind::Remove(_) => _ = state.unclosed.remove(path),
                _ => {}
            }
        }
        if event.need_rescan() {
            state.unclosed.clear();
        }
        if event.need_rescan() || event.paths.iter().any(|path| state.survey.depends_on(path)) {
            state.prompted = true;
            self.arrived.notify_all();
        }
    }
}

pub struct FileEvents {
    pub inbox: Arc<Inbox>,
    notifier: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
}

impl FileEvents {
    pub fn new() -> Self {
        let inbox = Arc::new(Inbox::default());
        let receiver = inbox.clone();
        // Opens are left out, or reading the files would prompt another read.
        let config = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let handler = move |event: notify::Result<Event>| event.iter().for_each(|event| receiver.receive(event));
        let notifier = RecommendedWatcher::new(handler, config)
            .inspect_err(
                |error| tracing::warn!(err = %error, "File events are not available; changes are found by polling."),
            )
            .ok();
        Self { inbox, notifier, watched: BTreeSet::new() }
    }

    /// Listens for whatever can alter `survey`. A folder that cannot be watched is left to the poll.
    pub fn listen(&mut self, survey: &Survey) {
        self.inbox.state().survey = survey.clone();
        let Some(notifier) = &mut self.notifier else { return };
        let folders = survey.folders();
        for gone in self.watched.iter().filter(|folder| !folders.contains(folder.as_path())) {
            _ = notifier.unwatch(gone);
        }
        // Known names are watched again too: the folder behind one may have been replaced.
        for folder in &folders {
            _ = notifier.watch(folder, RecursiveMode::NonRecursive);
        }
        self.watched = folders.into_iter().map(Path::to_path_buf).collect();
    }
}

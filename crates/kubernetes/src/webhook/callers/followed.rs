//! A file of credentials, read again whenever it changes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use arc_swap::ArcSwapOption;
use regogate_runtime::watch::{Generation, Root, Watcher, Watching};

pub struct Followed<T> {
    current: Arc<ArcSwapOption<T>>,
    _watching: Watching,
}

impl<T: Send + Sync + 'static> Followed<T> {
    pub fn start(path: PathBuf, parse: fn(&str) -> anyhow::Result<T>) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let read = move |generation: Generation| {
            let files = generation.into_iter().next().context("no file was read")??;
            parse(files.first().context("no file was read")?.text()?).with_context(|| name.clone())
        };
        let mut watcher = Watcher::new(vec![Root::file(&path)]);
        let current = Arc::new(ArcSwapOption::from_pointee(read(watcher.read()?)?));
        let swapped = current.clone();
        let watching = watcher.follow(move |generation| match read(generation) {
            Ok(credentials) => {
                swapped.store(Some(Arc::new(credentials)));
                tracing::info!(file = %path.display(), "Reloaded the callers' credentials.");
            }
            // Keeping the last good file would keep alive the very credential that the edit was to revoke.
            Err(error) => {
                swapped.store(None);
                tracing::error!(err = format!("{error:#}"), "This file admits nobody until it loads.");
            }
        })?;
        Ok(Self { current, _watching: watching })
    }

    /// `None` while the file does not load.
    pub fn current(&self) -> Option<Arc<T>> {
        self.current.load_full()
    }
}

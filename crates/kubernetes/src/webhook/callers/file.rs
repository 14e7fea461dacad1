//! A file of credentials, read again whenever it changes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use regogate_runtime::watch::{Generation, WatchRoot, Watched};

pub struct CredentialFile<T>(Watched<Option<Arc<T>>>);

impl<T: Send + Sync + 'static> CredentialFile<T> {
    pub fn start(path: PathBuf, parse: fn(&str) -> anyhow::Result<T>) -> anyhow::Result<Self> {
        let roots = vec![WatchRoot::file(&path)];
        let name = path.display().to_string();
        let load = move |generation: Generation| {
            let files = generation.into_iter().next().context("no file was read")??;
            let text = files.first().context("no file was read")?.text()?;
            let credentials = parse(text).with_context(|| name.clone())?;
            anyhow::Ok(Some(Arc::new(credentials)))
        };
        let on_reload = move |_: &_, _| tracing::info!(file = %path.display(), "Reloaded the callers' credentials.");
        // Keeping the last good file would keep alive the very credential that the edit was to revoke.
        let admit_nobody = || Some(None);
        let on_error = |error| tracing::error!(err = format!("{error:#}"), "This file admits nobody until it loads.");
        Ok(Self(Watched::start(roots, load, on_reload, admit_nobody, on_error)?))
    }

    /// `None` while the file does not load.
    pub fn current(&self) -> Option<Arc<T>> {
        Option::clone(&self.0.get())
    }
}

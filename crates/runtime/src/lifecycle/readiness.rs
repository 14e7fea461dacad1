//! Readiness: each thing that it waits for has a name, which a failing probe shows.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Ready while no [`Wait`] is held. Clones share one state.
#[derive(Debug, Clone, Default)]
pub struct Readiness(Arc<Mutex<Vec<&'static str>>>);

/// Holds readiness back until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Wait {
    readiness: Readiness,
    name: &'static str,
}

impl Readiness {
    /// Holds readiness back until the result is dropped.
    pub fn wait_for(&self, name: &'static str) -> Wait {
        self.names().push(name);
        Wait { readiness: self.clone(), name }
    }

    /// `Err` says what is being waited for.
    pub fn status(&self) -> Result<(), String> {
        let names = self.names();
        if names.is_empty() { Ok(()) } else { Err(format!("not ready: waiting for {}", names.join(", "))) }
    }

    fn names(&self) -> MutexGuard<'_, Vec<&'static str>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut names = self.readiness.names();
        if let Some(position) = names.iter().position(|name| *name == self.name) {
            names.remove(position);
        }
    }
}

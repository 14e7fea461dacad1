//! Reading a set of files as one generation, and following it as it changes.

mod allowance;
mod events;
mod file;
mod retire;
mod survey;
mod swap;
mod watcher;
mod writers;

pub(crate) use allowance::{Allowance, DoesNotFitError, room_for_download, share_of_limit_in_use};
pub use file::{Generation, LoadedFile, ReadError, WatchRoot};
pub(crate) use swap::Active;
pub use swap::Watched;
pub(crate) use watcher::Outcome;

/// Reads the roots once, for a command that does not serve.
pub fn read(roots: &[WatchRoot]) -> Generation {
    survey::Survey::take(roots).read()
}

#[cfg(test)]
mod tests;

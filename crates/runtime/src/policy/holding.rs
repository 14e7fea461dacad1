//! What a failing test may hold back: a change to the Rego of its own source, and never a change of data.
//! Otherwise removing a user whom a test names would leave them allowed.
//!
//! A source is the loose files together, or one bundle.

use regogate_rego::Policy;

use super::restructured::keep_restructured;
use super::sources::{SourceVersion, digest_of};
use super::{FailedTest, Files};

/// A version that is to become active, and the one that it replaces.
#[derive(Clone, Copy)]
pub struct VersionChange<'a> {
    pub new: &'a SourceVersion,
    /// `None` at start-up.
    pub old: Option<&'a SourceVersion>,
}

/// Each source's files, by the bundle's name.
fn sources(version: &SourceVersion) -> impl Iterator<Item = (Option<&str>, &Files)> {
    let bundles = version.bundles.iter().map(|bundle| (Some(bundle.name.as_str()), &bundle.files));
    [(None, &version.loose)].into_iter().chain(bundles)
}

fn has_file(source: &Files, name: &str) -> bool {
    source.sources.iter().any(|file| file.name == name)
}

impl<'a> VersionChange<'a> {
    /// Each source as it is to be, and as it was.
    fn sources(self) -> impl Iterator<Item = (&'a Files, Option<&'a Files>)> {
        sources(self.new).map(move |(name, new)| {
            let old = self.old.into_iter().flat_map(sources).find(|(other, _)| *other == name);
            (new, old.map(|(_, old)| old))
        })
    }

    pub fn changes_rego(self) -> bool {
        self.sources().any(|(new, old)| old.is_none_or(|old| old.sources != new.sources))
    }

    pub fn is_held_by(self, test: &FailedTest) -> bool {
        self.sources().filter(|(new, _)| has_file(new, &test.file)).any(|(new, old)| match old {
            Some(old) => old.sources != new.sources,
            // There is no earlier Rego to keep. What running pods would serve must not keep new ones from starting.
            None => !test.dependencies.reads_data && test.dependencies.files.iter().all(|file| has_file(new, file)),
        })
    }

    /// The new version, but with the old Rego in each source that has one of the failing `tests`. `None` if that
    /// is what serves already, or does not fit. `serving` and `refused` are the old and the new version, compiled.
    pub fn without_held_rego(self, tests: &[FailedTest], serving: &Policy, refused: &Policy) -> Option<SourceVersion> {
        let mut kept = self.new.clone();
        let read_by_old = serving.data_paths();
        let read_by_new = refused.data_paths();
        let kept_sources = [&mut kept.loose].into_iter().chain(kept.bundles.iter_mut().map(|one| &mut one.files));
        let mut has_news = false;
        for (source, (_, old)) in kept_sources.zip(self.sources()) {
            let old = old?;
            if tests.iter().any(|test| has_file(source, &test.file)) {
                source.sources.clone_from(&old.sources);
                if let Err(error) = keep_restructured(&old.data, &read_by_old, &mut source.data, &read_by_new) {
                    tracing::error!(err = %error, "The new data does not load with the last good Rego.");
                    return None;
                }
            }
            has_news |= source.sources != old.sources || source.data != old.data;
        }
        kept.digest = digest_of([self.old?.digest.as_bytes(), self.new.digest.as_bytes()]);
        // What serves is neither version of the files.
        kept.policy_digest.clear();
        has_news.then_some(kept)
    }
}

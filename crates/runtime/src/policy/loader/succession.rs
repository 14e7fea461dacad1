//! What a loader takes over from the one that it replaces when the configuration changes.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Loader, VersionOrigin, note_activation};
use crate::config::bundles::{BundleSource, Location};
use crate::policy::sources::SourceVersion;
use crate::policy::writes::Pushed;
use crate::policy::{Planner, PolicyError};

/// What a policy is serving. Another that starts from it needs no download of the bundles that both have.
pub struct Inheritance {
    sources: Vec<BundleSource>,
    versions: BTreeMap<VersionOrigin, SourceVersion>,
    pushed: Option<Pushed>,
}

impl Inheritance {
    /// Whether `origin` means the same under both configurations, and is checked in the same way.
    fn applies_to(&self, origin: &VersionOrigin, sources: &[BundleSource]) -> bool {
        let is_part = |source: &&BundleSource| match (origin, &source.location) {
            (VersionOrigin::Disk, Location::Path(_)) => true,
            (VersionOrigin::Service(name), _) => source.name == *name,
            _ => false,
        };
        let essence = |source: &BundleSource| (source.name.clone(), source.location.clone(), source.signing.clone());
        matches!(origin, VersionOrigin::Disk | VersionOrigin::Service(_))
            && self.sources.iter().filter(is_part).map(essence).eq(sources.iter().filter(is_part).map(essence))
    }
}

impl<T: Planner> Loader<T> {
    pub(super) fn bequeath(&self) -> Inheritance {
        let versions = self.slots.iter().filter_map(|(origin, slot)| {
            let mut version = slot.active.clone()?;
            // The service has moved on to the held version, so its next delta is not for this one.
            version.etag.take_if(|_| slot.held.is_some());
            Some((origin.clone(), version))
        });
        Inheritance { sources: self.sources.clone(), versions: versions.collect(), pushed: self.pushed.clone() }
    }

    /// Before anything is loaded.
    pub fn inherit(&mut self, inheritance: &Inheritance) {
        self.pushed.clone_from(&inheritance.pushed);
        for (origin, slot) in &mut self.slots {
            if let Some(version) =
                inheritance.versions.get(origin).filter(|_| inheritance.applies_to(origin, &self.sources))
            {
                self.tracker.send_modify(|tracker| note_activation(tracker, origin, version));
                slot.active = Some(version.clone());
                slot.is_inherited = true;
            }
        }
    }

    /// Takes the writes and versions that the other loader has had since [`Loader::inherit`], so that none is undone.
    pub(super) fn inherit_latest(&mut self, latest: &Inheritance) -> Result<(), PolicyError> {
        let mut newer = Vec::new();
        for (origin, slot) in self.slots.iter_mut().filter(|(_, slot)| slot.is_inherited) {
            let is_newer =
                |version: &&SourceVersion| slot.active.as_ref().is_some_and(|own| own.digest != version.digest);
            if let Some(version) = latest.versions.get(origin).filter(is_newer) {
                slot.held = Some(version.clone());
                newer.push(origin.clone());
            }
        }
        let digest = |pushed: &Option<Pushed>| pushed.as_ref().map(|pushed| pushed.digest.clone());
        if newer.is_empty() && digest(&self.pushed) == digest(&latest.pushed) {
            return Ok(());
        }
        self.pushed.clone_from(&latest.pushed);
        self.activate(Instant::now(), |origin| newer.contains(origin))
    }
}

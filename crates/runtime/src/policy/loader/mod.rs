//! Takes new versions of the files and of each bundle, and swaps in those that make a good policy.

mod shared;
mod succession;
mod writing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use regogate_rego::{CompileOptions, Policy};
use regogate_rego_io::memory;
pub use shared::SharedLoader;
pub use succession::Inheritance;
use tokio::sync::watch;

use super::bundles::{Bundled, combine};
use super::documents::DocumentReader;
use super::error::surviving_panics;
use super::holding::VersionChange;
use super::sources::{Local, SourceVersion, digest_of, digest_of_generation};
use super::status::StatusTracker;
use super::writes::Pushed;
use super::{
    Baseline, FailedTest, FailedTestsError, Files, Gate, LoadOptions, Management, Planner, PolicyError, Snapshot,
};
use crate::config::bundles::{BundleSource, Location};
use crate::watch::{Active, Generation, Outcome, ReadError};

const REVISION_LENGTH: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum VersionOrigin {
    Disk,
    /// The bundle of this name.
    Service(String),
    Baseline,
    /// It never has a version: a loader that waits for discovery is replaced.
    Discovery,
}

#[derive(Default)]
struct Slot {
    active: Option<SourceVersion>,
    /// A later version that is not active: it may need another bundle's next version, as a new rule needs its data.
    held: Option<SourceVersion>,
    /// The active version is the one that an earlier configuration had.
    is_inherited: bool,
}

impl Slot {
    fn change(&self) -> Option<VersionChange<'_>> {
        Some(VersionChange { new: self.held.as_ref()?, old: self.active.as_ref() })
    }
}

pub struct Loader<T: Planner> {
    local: Local,
    gate: Option<Gate>,
    options: CompileOptions,
    is_candidate: bool,
    management: Management,
    planner: T,
    /// The bundles of the configuration.
    sources: Vec<BundleSource>,
    slots: BTreeMap<VersionOrigin, Slot>,
    /// `None` until something is written through the API.
    pushed: Option<Pushed>,
    /// `pushed` has writes that are not compiled yet.
    is_behind: bool,
    /// Another configuration's loader has taken over.
    is_replaced: bool,
    /// `None` only while starting.
    active: Option<Active<Snapshot<T::Plan>>>,
    tracker: watch::Sender<StatusTracker>,
}

impl<T: Planner> Loader<T> {
    pub fn new(
        local: Local,
        loading: &LoadOptions,
        management: Management,
        planner: T,
        tracker: watch::Sender<StatusTracker>,
    ) -> Self {
        let awaited = loading.bundles.iter().filter(|source| matches!(source.location, Location::Service(..)));
        let origins = awaited.map(|source| VersionOrigin::Service(source.name.clone())).chain([VersionOrigin::Disk]);
        let origins = origins.chain(loading.expects_baseline.then_some(VersionOrigin::Baseline));
        let origins = origins.chain(management.awaits_discovery.then_some(VersionOrigin::Discovery));
        let slots = origins.map(|origin| (origin, Slot::default())).collect();
        let options = CompileOptions {
            withholdable: loading.withholdable.clone(),
            version: local.rego_version(),
            linter: planner.linter(),
            ..CompileOptions::default()
        };
        Self {
            local,
            gate: loading.gate,
            options,
            is_candidate: loading.is_candidate,
            management,
            planner,
            sources: loading.bundles.clone(),
            slots,
            pushed: None,
            is_behind: false,
            is_replaced: false,
            active: None,
            tracker,
        }
    }

    /// Loads the first generation. If bundles are yet to come, an empty policy serves until they have.
    pub fn start(&mut self, first: Result<Generation, ReadError>) -> Result<Active<Snapshot<T::Plan>>, PolicyError> {
        let loaded = first.map_err(PolicyError::from).and_then(|mut generation| {
            self.reconfigure(&mut generation);
            self.offer_files(generation)
        });
        let has_earlier_files = self.slots.get(&VersionOrigin::Disk).is_some_and(|disk| disk.is_inherited);
        match loaded {
            Err(error) if self.is_candidate => self.record_outcome(Some(&error), "policy", ""),
            Err(error) if has_earlier_files => {
                self.tracker.send_modify(|tracker| tracker.local_failure = Some((&error).into()))
            }
            other => _ = other?,
        }
        if has_earlier_files && self.active.is_none() && self.is_complete() {
            self.activate(Instant::now(), |_| false)?;
        }
        match &self.active {
            Some(active) => Ok(active.clone()),
            None => self.serve_nothing(),
        }
    }

    fn serve_nothing(&mut self) -> Result<Active<Snapshot<T::Plan>>, PolicyError> {
        match self.policy_for_authorization() {
            Some(policy) => self.stand_in(policy),
            None => self.stand_in(Files::default().compile(&self.options)?),
        }
    }

    /// What is on disk, so that its rule can let probes through while the rest is awaited.
    fn policy_for_authorization(&self) -> Option<Policy> {
        let slot = self.slots.get(&VersionOrigin::Disk).filter(|_| self.management.authorization.is_some())?;
        let disk = slot.held.as_ref().or(slot.active.as_ref())?;
        let files = surviving_panics(|| combine(disk.loose.clone(), &disk.bundles.iter().collect::<Vec<_>>())).ok()?;
        // A file that needs the bundles does not compile yet, and must not keep the others from doing so.
        files
            .compile(&self.options)
            .ok()
            .or_else(|| self.management.authorization_alone(files)?.compile(&self.options).ok())
    }

    /// Serves a snapshot that has no revision, and decides no request.
    fn stand_in(&mut self, policy: Policy) -> Result<Active<Snapshot<T::Plan>>, PolicyError> {
        let plan = surviving_panics(|| self.planner.plan_waiting(&policy).map_err(PolicyError::Plan))?;
        Ok(self.swap(Snapshot {
            policy,
            plan,
            revision: String::new(),
            bundles: Vec::new(),
            policy_digest: String::new(),
            baseline: None,
            loaded_at: SystemTime::now(),
        }))
    }

    pub fn reload(&mut self, mut generation: Generation) -> Outcome {
        let reconfigured = self.reconfigure(&mut generation);
        let loaded = self.offer_files(generation);
        let outcome = if loaded.is_ok() { Outcome::Taken } else { Outcome::Refused };
        let Some(serving) = self.active.as_ref().map(|active| Arc::clone(&active.get())) else { return outcome };
        self.record_outcome(loaded.as_ref().err(), "policy", &serving.revision);
        // A policy that has just become active was planned with the new settings already.
        let authorizes_by_files = self.management.authorization.is_some() && !self.tracker.borrow().is_ready();
        let needs_new_plan = (reconfigured || authorizes_by_files) && !matches!(loaded, Ok(true));
        if needs_new_plan && let Err(error) = self.plan_again(&serving) {
            self.record_outcome(Some(&error), "configuration", &serving.revision);
        }
        outcome
    }

    fn record_outcome(&self, error: Option<&PolicyError>, what: &str, revision: &str) {
        self.tracker.send_modify(|tracker| {
            tracker.local_failure = error.map(Into::into);
            if error.is_some() {
                tracker.count_refusal();
            }
        });
        if let Some(error) = error.filter(|_| !self.is_candidate) {
            tracing::error!(err = %error, revision, "The new {what} did not load; the last good one keeps serving.");
        }
    }

    /// Takes the planner's files off the end of `generation`.
    fn reconfigure(&mut self, generation: &mut Generation) -> bool {
        let settings = self.local.take_rest(generation);
        self.planner.reconfigure(settings.into_iter().collect::<Result<Vec<_>, _>>().map(|roots| roots.concat()))
    }

    fn plan_again(&mut self, serving: &Snapshot<T::Plan>) -> Result<(), PolicyError> {
        if serving.revision.is_empty() {
            // The new settings may be what the waiting bundles lacked.
            if self.is_complete() && self.activate(Instant::now(), |_| true).is_ok() {
                return Ok(());
            }
            let was_ready = self.tracker.borrow().is_ready();
            return if was_ready { self.stand_in(serving.policy.clone()) } else { self.serve_nothing() }.map(drop);
        }
        let began = Instant::now();
        let policy = serving.policy.clone();
        let plan = surviving_panics(|| self.planner.plan(&policy).map_err(PolicyError::Plan))?;
        let revision = serving.revision.clone();
        let bundles = serving.bundles.clone();
        let policy_digest = serving.policy_digest.clone();
        let baseline = serving.baseline.clone();
        let loaded_at = SystemTime::now();
        self.publish(Snapshot { policy, plan, revision, bundles, policy_digest, baseline, loaded_at }, began);
        Ok(())
    }

    fn offer_files(&mut self, generation: Generation) -> Result<bool, PolicyError> {
        let digest = digest_of_generation(&generation);
        self.offer(&VersionOrigin::Disk, &digest.clone(), |local, reader| local.parse(digest, generation, reader))
    }

    pub fn offer_baseline(&mut self, baseline: Arc<Baseline>) -> Result<(), PolicyError> {
        let digest = baseline.digest.clone();
        let version = SourceVersion { digest: digest.clone(), baseline: Some(baseline), ..SourceVersion::default() };
        self.tracker.send_modify(|tracker| tracker.set_baseline_failure(None));
        let offered = self.offer(&VersionOrigin::Baseline, &digest, |_, _| Ok(version));
        offered
            .map(drop)
            .inspect_err(|error| self.tracker.send_modify(|tracker| tracker.set_baseline_failure(Some(error))))
    }

    /// True if a new policy became active. If not, this version is active already or waits for other bundles.
    pub fn offer(
        &mut self,
        origin: &VersionOrigin,
        digest: &str,
        parse: impl FnOnce(&Local, DocumentReader) -> Result<SourceVersion, PolicyError>,
    ) -> Result<bool, PolicyError> {
        let began = Instant::now();
        let slot = self.slots.entry(origin.clone()).or_default();
        if let Some(active) = &slot.active {
            slot.held = None;
            if active.digest == digest {
                return Ok(false);
            }
        }
        let reader =
            DocumentReader::after(slot.active.as_ref().map(|active| active.packed.clone()).unwrap_or_default());
        slot.held = Some(surviving_panics(|| parse(&self.local, reader))?);
        // The files' bytes are freed by now. Compiling should not come on top of them.
        memory::release_freed();
        if !self.is_complete() {
            return Ok(false);
        }
        let others_hold = self.slots.iter().any(|(other, slot)| other != origin && slot.held.is_some());
        let mut activated = self.activate(began, |_| true);
        // What another source holds back may be what fails, so try this version with the active ones.
        if activated.is_err() && others_hold && self.tracker.borrow().is_ready() {
            activated = self.activate(began, |other| other == origin);
        }
        if let Err(PolicyError::Tests { failed, refused, is_data_served }) = &mut activated {
            *is_data_served = self.activate_data(began, origin, failed, refused);
        }
        if self.slots.len() == 1
            && let Some(only) = self.slots.get_mut(origin)
        {
            // Nothing else will come that could make it load.
            only.held = None;
        }
        activated.map(|()| true)
    }

    /// The version of `origin` that serves.
    pub fn active_version(&self, origin: &VersionOrigin) -> Option<&SourceVersion> {
        self.slots.get(origin)?.active.as_ref()
    }

    /// A later version of `origin` that was refused, or waits for other bundles.
    pub fn held_version(&self, origin: &VersionOrigin) -> Option<&SourceVersion> {
        self.slots.get(origin)?.held.as_ref()
    }

    /// Makes sure that the held version of `origin` never becomes active.
    pub fn withdraw(&mut self, origin: &VersionOrigin) {
        if let Some(slot) = self.slots.get_mut(origin) {
            slot.held = None;
        }
    }

    /// Serves the data of a version whose Rego is held back by its tests. False if there was nothing to serve.
    fn activate_data(
        &mut self,
        began: Instant,
        origin: &VersionOrigin,
        failed: &FailedTestsError,
        refused: &Policy,
    ) -> bool {
        let Some(serving) = self.active.as_ref().map(|active| Arc::clone(&active.get())) else { return false };
        let Some(slot) = self.slots.get_mut(origin) else { return false };
        let kept = slot.change().and_then(|change| change.without_held_rego(&failed.tests, &serving.policy, refused));
        let Some(kept) = kept else { return false };
        let whole = slot.held.replace(kept);
        let activated = self.activate(began, |other| other == origin);
        match &activated {
            Ok(()) => {
                tracing::warn!("The new data is served with the last good Rego, since the new Rego fails its tests.")
            }
            Err(error) => tracing::error!(err = %error, "The new data does not load with the last good Rego."),
        }
        self.slots.entry(origin.clone()).or_default().held = whole;
        activated.is_ok()
    }

    fn is_complete(&self) -> bool {
        self.slots.values().all(|slot| slot.active.is_some() || slot.held.is_some())
    }

    /// Compiles the held versions of the `chosen` origins with the active versions of the rest.
    fn activate(&mut self, began: Instant, chosen: impl Fn(&VersionOrigin) -> bool) -> Result<(), PolicyError> {
        let versions = self
            .slots
            .iter()
            .filter_map(|(origin, slot)| slot.held.as_ref().filter(|_| chosen(origin)).or(slot.active.as_ref()));
        let versions: Vec<&SourceVersion> = versions.collect();
        let bundles: Vec<_> = versions.iter().flat_map(|version| &version.bundles).collect();
        // The disk comes first, and it alone has loose files.
        let pushed = self.pushed.as_ref().zip(versions.first()).map(|(pushed, disk)| pushed.over(disk)).transpose()?;
        let loose =
            pushed.as_ref().map(Pushed::files).or_else(|| Some(versions.first()?.loose.clone())).unwrap_or_default();
        let policy_digest = versions.first().map(|disk| disk.policy_digest.clone()).unwrap_or_default();
        let baseline = versions.iter().find_map(|version| version.baseline.clone());
        let mut files = surviving_panics(|| combine(loose, &bundles))?;
        // It comes last, so that nothing else can replace or add to it.
        if let Some(baseline) = &baseline {
            files = surviving_panics(|| baseline.add_to(files))?;
        }
        let policy = files.compile(&self.options)?;
        drop(files);
        let changes = self.slots.iter().filter(|(origin, _)| chosen(origin)).filter_map(|(_, slot)| slot.change());
        let changes: Vec<_> = changes.collect();
        if changes.iter().any(|change| change.changes_rego()) {
            for warning in policy.warnings() {
                tracing::warn!(line = %warning.place, "{}.", warning.message);
            }
        }
        // A client writes a policy one module at a time, so its tests mean little until the last.
        let is_only_written = changes.is_empty() && self.tracker.borrow().is_ready();
        let failed = self.pass_gate(&policy, &changes)?;
        let plan = surviving_panics(|| self.planner.plan(&policy).map_err(PolicyError::Plan))?;
        let digests = versions.iter().map(|version| &version.digest).chain(pushed.iter().map(|pushed| &pushed.digest));
        let mut revision = digest_of(digests.map(String::as_bytes));
        revision.truncate(REVISION_LENGTH);
        let bundles = bundles.iter().map(|bundle| (bundle.name.clone(), bundle.manifest.revision.clone())).collect();
        let loaded_at = SystemTime::now();
        let snapshot = Snapshot { policy: policy.clone(), plan, revision, bundles, policy_digest, baseline, loaded_at };
        self.publish(snapshot, began);
        self.pushed = pushed;
        self.is_behind = false;

        for (origin, slot) in self.slots.iter_mut().filter(|(origin, _)| chosen(origin)) {
            let Some(version) = slot.held.take() else { continue };
            self.tracker.send_modify(|tracker| note_activation(tracker, origin, &version));
            for Bundled { name, manifest, .. } in version.bundles.iter().filter(|_| !self.is_candidate) {
                tracing::info!(name, revision = manifest.revision, "Bundle loaded and activated successfully.");
            }
            slot.active = Some(version);
            slot.is_inherited = false;
        }
        if !is_only_written {
            self.report_tests(failed.unwrap_or_else(|| self.run_tests(&policy)).into());
        }
        Ok(())
    }

    /// The tests that fail without holding the policy back. `None` if only data changes: that does not wait for them.
    fn pass_gate(&self, policy: &Policy, changes: &[VersionChange]) -> Result<Option<Vec<FailedTest>>, PolicyError> {
        let Some(gate) = self.gate.filter(|_| changes.iter().any(|change| change.changes_rego())) else {
            return Ok(None);
        };
        let holds_back = |test: &FailedTest| changes.iter().any(|change| change.is_held_by(test));
        let (holding, others) = self.run_tests(policy).into_iter().partition(holds_back);
        gate.refuse(holding).map_err(|failed| PolicyError::Tests {
            failed,
            refused: policy.clone(),
            is_data_served: false,
        })?;
        Ok(Some(others))
    }

    fn run_tests(&self, policy: &Policy) -> Vec<FailedTest> {
        self.gate.map(|gate| gate.run(policy)).unwrap_or_default()
    }

    fn report_tests(&self, failed: FailedTestsError) {
        self.tracker.send_modify(|tracker| tracker.set_failing_tests(&failed));
        if !failed.tests.is_empty() {
            let which = if self.is_candidate { "candidate" } else { "active" };
            tracing::error!(err = %failed, "Tests of the {which} policy fail. It is in use all the same.");
        }
    }

    fn publish(&mut self, snapshot: Snapshot<T::Plan>, began: Instant) {
        let revision = snapshot.revision.clone();
        let loaded_at = snapshot.loaded_at;
        let took = began.elapsed();
        self.swap(snapshot);
        self.tracker.send_modify(|tracker| {
            tracker.activated(&revision, loaded_at, took);
            tracker.write_failure = None;
        });
        if !self.is_candidate {
            tracing::info!(revision, took_ms = took.as_millis() as u64, "Policy loaded.");
        }
    }

    fn swap(&mut self, snapshot: Snapshot<T::Plan>) -> Active<Snapshot<T::Plan>> {
        match &self.active {
            Some(active) => {
                active.replace(snapshot);
                active.clone()
            }
            None => self.active.insert(Active::new(snapshot)).clone(),
        }
    }
}

fn note_activation(tracker: &mut StatusTracker, origin: &VersionOrigin, version: &SourceVersion) {
    match origin {
        VersionOrigin::Disk => tracker.local_failure = None,
        VersionOrigin::Baseline => tracker.set_baseline_failure(None),
        VersionOrigin::Service(_) | VersionOrigin::Discovery => {}
    }
    for bundle in &version.bundles {
        let status = tracker.bundle(&bundle.name);
        status.active_revision.clone_from(&bundle.manifest.revision);
        status.digest.clone_from(&version.digest);
        status.kind = Some("snapshot");
        status.last_successful_activation = Some(SystemTime::now());
        status.set_failure(None, None);
    }
}

//! The loader's part in a write: it makes the change, and keeps it if the policy still loads.

use std::sync::Arc;
use std::time::Instant;

use regogate_rego::Source;

use super::{Loader, VersionOrigin};
use crate::policy::patch::{Operation, PatchError};
use crate::policy::writes::{Change, Pushed, Scope, module_id};
use crate::policy::{Module, Planner, PolicyError, Write, WriteError, Written};

type Outcome = Result<Written, WriteError>;

/// What a round of writes makes of the loose files.
struct Staged {
    pushed: Pushed,
    outcomes: Vec<Outcome>,
    is_changed: bool,
    /// Only compiling can tell whether a write is to be refused, or the next one's caller is.
    must_compile: bool,
}

impl<T: Planner> Loader<T> {
    /// Each is made whole or not at all, in order. With `may_defer`, they may be left for
    /// [`Loader::compile_deferred`].
    pub(super) fn take_writes(&mut self, writes: &[Write], may_defer: bool) -> Vec<Outcome> {
        let Staged { pushed, outcomes, is_changed, must_compile } = match self.stage(writes, may_defer) {
            Ok(staged) => staged,
            Err(error) => return vec![Err(error); writes.len()],
        };
        if !is_changed {
            return outcomes;
        }
        let before = self.pushed.replace(pushed);
        if !must_compile {
            self.is_behind = true;
            return outcomes;
        }
        let Err(error) = self.activate_writes() else { return outcomes };
        self.pushed = before;
        if let [write] = writes {
            return vec![Err(write.refusal(error))];
        }
        // One bad write must not take the others with it.
        let (earlier, later) = writes.split_at(writes.len() / 2);
        [self.take_writes(earlier, false), self.take_writes(later, false)].concat()
    }

    fn stage(&self, writes: &[Write], may_defer: bool) -> Result<Staged, WriteError> {
        if self.is_replaced {
            return Err(WriteError::Unavailable("the configuration has just changed: send the write again"));
        }
        let disk = self.slots.get(&VersionOrigin::Disk).and_then(|slot| slot.active.as_ref());
        // Until then it is not known which roots the bundles own.
        let disk = disk.filter(|_| self.tracker.borrow().is_ready()).ok_or(WriteError::Unavailable(
            "nothing can be written until the configuration, its bundles and any baseline have loaded",
        ))?;
        let pushed = self.pushed.clone().unwrap_or_else(|| Pushed::to(disk));
        let mut staged = Staged { pushed, outcomes: Vec::new(), is_changed: false, must_compile: !may_defer };
        let scope = self.scope();
        for write in writes {
            let outcome = self.stage_one(write, &scope, &mut staged);
            staged.outcomes.push(outcome);
        }
        Ok(staged)
    }

    fn stage_one(&self, write: &Write, scope: &Scope, staged: &mut Staged) -> Outcome {
        let change = write.parse()?;
        scope.check(&change, staged.pushed.sources())?;
        match write {
            Write::PutData { path, only_if_absent: true, .. } if staged.pushed.has(path) => {
                return Ok(Written::AlreadyThere);
            }
            Write::DeleteData { path } if !staged.pushed.has(path) => {
                return Err(PatchError::NotFound(format!("/{}", path.join("/"))).into());
            }
            _ => {}
        }
        let must_compile = staged.must_compile
            || !matches!(&change, Change::Data(operations) if operations.iter().all(|one| self.can_wait(one)));
        if staged.pushed.apply(change)? {
            staged.pushed.digest = write.digest_after(&staged.pushed.digest);
            staged.is_changed = true;
            staged.must_compile = must_compile;
        }
        Ok(Written::Done)
    }

    /// Whether it can neither clash with a rule or a manifest, nor change who may call the API.
    fn can_wait(&self, operation: &Operation) -> bool {
        let Some(serving) = self.active.as_ref().map(|active| active.get()) else { return false };
        let path: Vec<&str> = operation.path.iter().map(String::as_str).collect();
        let authorization = self.management.authorization.as_ref().map(|rule| serving.policy.document(rule));
        // Bundles' manifests are under `system`.
        path.first().is_some_and(|key| *key != "system")
            && !serving.revision.is_empty()
            && !serving.policy.document(&path).has_rules()
            && !authorization.is_some_and(|rule| rule.reads_data(&path))
    }

    /// The writes have been answered, so if they do not load, the policy that lacks them must stop deciding.
    pub(super) fn compile_deferred(&mut self) {
        if !self.is_behind {
            return;
        }
        let Err(error) = self.activate_writes() else { return };
        self.is_behind = false;
        tracing::error!(err = %error, "The data that was written does not load; every request is denied until it does.");
        self.tracker.send_modify(|tracker| {
            tracker.write_failure = Some((&error).into());
            tracker.count_refusal();
        });
        let serving = self.active.as_ref().map(|active| Arc::clone(&active.get()));
        if serving.is_none_or(|serving| self.stand_in(serving.policy.clone()).is_err()) {
            _ = self.serve_nothing();
        }
    }

    fn activate_writes(&mut self) -> Result<(), PolicyError> {
        self.activate(Instant::now(), |_| false)
    }

    fn scope(&self) -> Scope<'_> {
        let versions = self.slots.values().filter_map(|slot| slot.active.as_ref());
        Scope {
            bundles: versions.flat_map(|version| &version.bundles).collect(),
            has_baseline: self.slots.contains_key(&VersionOrigin::Baseline),
            protected: &self.management.protected_packages,
        }
    }

    /// Those of the loose files, the writes and the bundles, or only the one with this id.
    pub(super) fn list_modules(&self, id: Option<&str>) -> Result<Vec<Module>, WriteError> {
        let scope = self.scope();
        let disk = self.slots.get(&VersionOrigin::Disk).and_then(|slot| slot.active.as_ref());
        let loose = self.pushed.as_ref().map(Pushed::sources).or(disk.map(|disk| &disk.loose.sources[..]));
        let all = loose.into_iter().flatten().chain(scope.bundles.iter().flat_map(|bundle| &bundle.files.sources));
        let shown = |source: &Source| {
            scope.unprotected_package(source)?;
            Ok(Module { id: module_id(source).into(), text: source.text.clone() })
        };
        match id {
            None => Ok(all.filter_map(|source| shown(source).ok()).collect()),
            Some(id) => all.filter(|source| module_id(source) == id).map(shown).collect(),
        }
    }
}

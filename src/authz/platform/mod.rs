//! What a platform team imposes on a team's sidecar: the baseline, and the namespace's mode.

mod baseline;
mod follow;
mod metrics;
mod mode;
mod reasons;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::{ArcSwap, Guard};
pub use baseline::{BaselineDenial, BaselinePlan};
pub use follow::PlatformFollower;
pub use metrics::register_enforcement;
pub use mode::Enforcement;
use mode::Mode;
use regogate_runtime::policy::{LivePolicy, Snapshot};

use super::{CheckError, CheckPlan};

/// Where the baseline and the mode are read from.
#[derive(Debug, Clone, Default)]
pub struct PlatformFiles {
    /// The baseline's folder. With one, nothing is allowed until it has loaded.
    pub baseline: Option<PathBuf>,
    /// A file that says `audit`, `enforce` or `locked`, and need not exist.
    pub mode: Option<PathBuf>,
}

/// The baseline and the mode that are in force. They lie outside the team's snapshot, so that nothing which keeps a
/// team's policy from loading can hold them back.
#[derive(Default)]
pub struct Platform {
    mode: AtomicU8,
    /// `None` if no baseline is expected.
    baselines: Option<ArcSwap<Baselines>>,
}

#[derive(Default)]
struct Baselines {
    current: Option<Arc<BaselinePlan>>,
    /// It decides as soon as the team's policy has been compiled with it, so that both change as one.
    next: Option<Arc<BaselinePlan>>,
}

impl Platform {
    pub fn new(files: &PlatformFiles) -> Arc<Self> {
        Arc::new(Self { baselines: files.baseline.as_ref().map(|_| ArcSwap::default()), ..Self::default() })
    }

    pub fn expects_baseline(&self) -> bool {
        self.baselines.is_some()
    }

    pub fn lacks_baseline(&self) -> bool {
        self.expects_baseline() && self.baseline().is_none()
    }

    pub(super) fn baseline(&self) -> Option<Arc<BaselinePlan>> {
        self.baselines.as_ref()?.load().current.clone()
    }

    fn set_baselines(&self, current: Option<Arc<BaselinePlan>>, next: Option<Arc<BaselinePlan>>) {
        if let Some(baselines) = &self.baselines {
            baselines.store(Arc::new(Baselines { current, next }));
        }
    }

    fn mode(&self) -> Mode {
        Mode::from_number(self.mode.load(Relaxed))
    }

    /// True if that is a change.
    fn set_mode(&self, mode: Mode) -> bool {
        self.mode.swap(mode as u8, Relaxed) != mode as u8
    }
}

impl CheckPlan {
    /// What becomes of a denial.
    pub fn enforcement(&self) -> Enforcement {
        self.platform.mode().enforcement(self.settings.dry_run)
    }
}

/// What decides one Check.
pub struct InForce {
    pub snapshot: Guard<Arc<Snapshot<CheckPlan>>>,
    /// `None` if no baseline is expected.
    pub baseline: Option<Result<Arc<BaselinePlan>, CheckError>>,
}

impl InForce {
    #[inline]
    pub fn take(policy: &LivePolicy<CheckPlan>) -> Self {
        let first = Self::read(policy);
        match &first.baseline {
            // A swap may have come between the two reads.
            Some(Ok(baseline)) if !baseline.is_library_of(&first.snapshot) => Self::read(policy),
            _ => first,
        }
    }

    #[inline]
    fn read(policy: &LivePolicy<CheckPlan>) -> Self {
        let snapshot = policy.snapshot();
        let baseline = snapshot.plan.platform.baselines.as_ref().map(|baselines| {
            let Baselines { current, next } = &**baselines.load();
            let next = next.as_ref().filter(|next| next.is_library_of(&snapshot));
            next.or(current.as_ref()).cloned().ok_or(CheckError::NoBaseline)
        });
        Self { snapshot, baseline }
    }
}

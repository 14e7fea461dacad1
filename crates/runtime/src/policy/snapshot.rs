//! One version of the policy, with what a server has prepared from it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use regogate_rego::Policy;
use regogate_rego::lint::Linter;

use super::Baseline;
use crate::watch::{LoadedFile, ReadError};

/// Makes what a server needs from each compiled policy, or refuses the policy. A closure is one.
pub trait Planner: Send + 'static {
    /// What the server keeps in each [`Snapshot`].
    type Plan: Send + Sync + 'static;

    /// An error keeps the policy from becoming active.
    fn plan(&mut self, policy: &Policy) -> anyhow::Result<Self::Plan>;

    /// Plans for the empty policy that serves until every configured bundle is active.
    fn plan_waiting(&mut self, empty: &Policy) -> anyhow::Result<Self::Plan> {
        self.plan(empty)
    }

    /// One to compile each policy with, if [`Planner::plan`] will ask it for warnings.
    fn linter(&self) -> Option<Linter> {
        None
    }

    /// Files of the planner's own. They are read in the same generation as the policy, so that a new
    /// decision path and the policy that defines it take effect together.
    fn settings_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Takes a generation of [`Planner::settings_files`]. True if plans will differ from now on.
    fn reconfigure(&mut self, _files: Result<Vec<LoadedFile>, ReadError>) -> bool {
        false
    }
}

impl<P: Send + Sync + 'static, F: FnMut(&Policy) -> anyhow::Result<P> + Send + 'static> Planner for F {
    type Plan = P;

    fn plan(&mut self, policy: &Policy) -> anyhow::Result<P> {
        self(policy)
    }
}

/// One version of policy and data. A request takes one and sees nothing else.
pub struct Snapshot<P> {
    /// Compiled, with its data.
    pub policy: Policy,
    /// What the [`Planner`] made of it.
    pub plan: P,
    /// A digest of the files and bundles.
    pub revision: String,
    /// Each bundle's name, and the revision in its manifest.
    pub bundles: Vec<(String, String)>,
    /// Of the loose files, as [`Files::digest`](super::Files::digest) gives it. Empty if only a part of them serves.
    pub policy_digest: String,
    /// The version that `policy` was compiled with.
    pub baseline: Option<Arc<Baseline>>,
    /// When it became active.
    pub loaded_at: SystemTime,
}

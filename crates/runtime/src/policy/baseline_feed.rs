//! How each version of the baseline reaches the loader.

use std::sync::{Arc, Mutex, PoisonError};

use regogate_rego_io::memory;
use tokio::sync::watch;

use super::loader::Loader;
use super::status::StatusTracker;
use super::{Baseline, Planner, PolicyError};
use crate::lifecycle::on_large_stack;

/// Hides the type of the loader's planner.
type Offer = dyn Fn(Arc<Baseline>) -> Result<(), PolicyError> + Send + Sync;

pub struct BaselineFeed {
    offer: Box<Offer>,
    tracker: watch::Sender<StatusTracker>,
}

impl BaselineFeed {
    pub fn new<T: Planner>(loader: Arc<Mutex<Loader<T>>>, tracker: watch::Sender<StatusTracker>) -> Self {
        let offer = move |baseline| loader.lock().unwrap_or_else(PoisonError::into_inner).offer_baseline(baseline);
        Self { offer: Box::new(offer), tracker }
    }

    pub fn offer(&self, baseline: Arc<Baseline>) -> Result<(), PolicyError> {
        let offered = on_large_stack(|| (self.offer)(baseline));
        memory::release_freed();
        offered.unwrap_or(Err(PolicyError::Panic))
    }

    pub fn refuse(&self, error: &PolicyError) {
        self.tracker.send_modify(|tracker| tracker.set_baseline_failure(Some(error)));
    }
}

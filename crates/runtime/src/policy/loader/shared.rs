//! A loader as the API and its successor see it, without the type of its planner.

use std::sync::{Arc, Mutex};

use super::{Inheritance, Loader};
use crate::policy::{Module, Planner, PolicyError, Write, WriteError, Written};

pub type SharedLoader = Arc<Mutex<dyn AnyLoader>>;

pub trait AnyLoader: Send {
    /// With `may_defer`, the writes may be answered before they serve.
    fn write(&mut self, writes: &[Write], may_defer: bool) -> Vec<Result<Written, WriteError>>;

    /// Whether a write has been answered that the active snapshot lacks.
    fn is_behind(&self) -> bool;

    /// Afterwards, no snapshot that lacks such a write decides a request.
    fn serve_answered_writes(&mut self);

    /// All that are not protected, or only the one with this id.
    fn modules(&self, id: Option<&str>) -> Result<Vec<Module>, WriteError>;

    fn inheritance(&self) -> Inheritance;

    /// From then on, `former` takes no write.
    fn take_over_from(&mut self, former: &mut dyn AnyLoader) -> Result<(), PolicyError>;

    fn mark_replaced(&mut self);
}

impl<T: Planner> AnyLoader for Loader<T> {
    fn write(&mut self, writes: &[Write], may_defer: bool) -> Vec<Result<Written, WriteError>> {
        self.take_writes(writes, may_defer)
    }

    fn is_behind(&self) -> bool {
        self.is_behind
    }

    fn serve_answered_writes(&mut self) {
        self.compile_deferred();
    }

    fn modules(&self, id: Option<&str>) -> Result<Vec<Module>, WriteError> {
        self.list_modules(id)
    }

    fn inheritance(&self) -> Inheritance {
        self.bequeath()
    }

    fn take_over_from(&mut self, former: &mut dyn AnyLoader) -> Result<(), PolicyError> {
        self.inherit_latest(&former.inheritance())?;
        former.mark_replaced();
        Ok(())
    }

    fn mark_replaced(&mut self) {
        self.is_replaced = true;
    }
}

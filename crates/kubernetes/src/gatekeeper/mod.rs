//! Gatekeeper's formats: ConstraintTemplates, their Constraints, the inventory, and the Suite files of `gator`.

mod constraint;
mod constraints;
mod document;
mod inventory;
mod live;
mod load;
mod matching;
mod review;
mod schema;
mod selector;
mod template;
mod verify;

pub use constraint::Action;
#[cfg(test)]
use constraints::ConstraintSet;
pub use constraints::Violation;
pub use live::{ConstraintSources, LiveConstraints};
pub use verify::verify;

#[cfg(test)]
mod tests;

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
use constraints::Constraints;
pub use constraints::Violation;
pub use live::{Live, Sources};
pub use verify::verify;

#[cfg(test)]
mod tests;

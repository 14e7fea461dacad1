//! What each pod enforces, and whether that is the latest. The kubectl plugin prints it and the controller counts it.

mod assess;
mod report;
#[cfg(test)]
mod tests;
mod wiring;

pub use assess::{PodState, PodStatus, Subject, subjects};
pub use report::{MAX_PAGE_BYTES, Report, SCRAPE_TIMEOUT};
pub use wiring::{Wiring, WiringPart};

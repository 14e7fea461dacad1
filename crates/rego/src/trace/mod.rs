//! Following an evaluation, to say afterwards why it gave what it did. Only a copy of the policy that was
//! compiled for the purpose has probes, so serving pays nothing for this.

mod probes;
mod reach;
mod record;

use probes::Probes;
pub use record::{Bodies, Reached, Trace, Tried};

use crate::check::program::Program;
use crate::diagnostics::source::SourceFiles;

/// What the probes report.
#[derive(Clone, Copy, PartialEq)]
pub enum Probing {
    /// How far each body got, and the values that it saw.
    Values,
    /// Only how far each body got.
    Progress,
    /// Which expressions and calls OPA would reach. A body that its index passes over does not run.
    Reach,
}

pub fn add_probes(files: &SourceFiles, program: &mut Program, probing: Probing) -> Probes {
    match probing {
        Probing::Values => probes::follow_bodies(files, program, true),
        Probing::Progress => probes::follow_bodies(files, program, false),
        Probing::Reach => reach::mark_expressions(program),
    }
}

//! Following an evaluation, to say afterwards why it gave what it did. Only a copy of the policy that was
//! compiled for the purpose has probes, so serving pays nothing for this.

mod probes;
mod record;

pub use probes::add_probes;
pub use record::{Reached, Trace, Tried};

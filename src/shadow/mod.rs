//! A candidate policy, asked about live requests off the request path.

mod change;

pub use change::{Change, Outcome};

//! The user's files, positions in them, and the errors that point there.

pub mod error;
pub mod source;

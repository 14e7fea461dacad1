//! Matching regular expressions and globs, with Go's answers.
//!
//! A policy may have thousands of patterns and try each once on a short text. So a pattern compiles, in microseconds,
//! to a program about as large as its source, which a backtracker runs. Only a long search builds an automaton.

mod automaton;
mod backtrack;
mod char_set;
mod classes;
mod compiled;
mod error;
mod glob;
pub mod needles;
mod program;
mod re2;
mod store;
mod syntax;
mod template;
#[cfg(test)]
pub mod tests;
mod tree;

pub use char_set::{Ascii, CharSet};
pub use compiled::{Matches, Pattern};
pub use error::PatternError;
pub use store::{SharedPattern, Store, cached, stats};
pub use syntax::Syntax;

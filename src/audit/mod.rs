//! Decision logs.

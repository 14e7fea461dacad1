//! What the fuzz targets share.

pub mod builtins;
pub mod parts;
pub mod requests;

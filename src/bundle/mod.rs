//! OPA's bundles.

//! The HTTP services that bundles come from and reports go to.

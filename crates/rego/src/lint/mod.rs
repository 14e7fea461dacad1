//! Mistakes in a policy that loads.

//! Recorded decisions, run against a candidate policy.

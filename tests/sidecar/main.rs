//! The sidecar, started in this process and called over loopback.

#![cfg(test)]

mod allocations;
mod cases;
mod fuzz;
mod harness;
mod panics;
mod raw;
mod swap;

//! The sidecar, started in this process and called over loopback.

#![cfg(test)]

mod cases;
mod harness;
mod swap;

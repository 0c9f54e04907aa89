//! Runs a program under ptrace and measures it.
//!
//! Internal to tallyprof: this API may change in any release.

pub mod named_counters;
pub mod naming;

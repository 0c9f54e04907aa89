//! Answers computed from a profile. No I/O.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

pub mod coverage;
pub mod generics;

//! Code bytes and a plan of probes in; shadow code, patches and address maps out.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

mod counts;

pub use counts::{BlockRun, BranchRun, EdgeRun, FunctionRun};

//! Other tools' files, a module each, to and from the model.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

pub mod callgrind;
pub mod cobertura;
pub mod firefox;
pub mod folded;
pub mod gmon;
pub mod lcov;
pub mod perfetto;
pub mod pprof;
pub mod profraw;
mod program;
pub mod text;
pub mod trace_log;
pub mod whole_weights;

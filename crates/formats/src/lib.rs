//! Other tools' files, a module each, to and from the model.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

pub mod cobertura;
pub mod folded;
pub mod lcov;
pub mod profraw;
pub mod text;

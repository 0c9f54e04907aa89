//! Other tools' files, a module each, to and from the model.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

pub mod folded;
pub mod text;

//! Tables, annotated source and the HTML page.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

pub mod text;

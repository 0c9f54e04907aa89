//! Tables, annotated source and the HTML page.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

pub mod annotate;
pub mod counts;
pub mod coverage;
pub mod diff;
pub mod dot;
pub mod durations;
pub mod flame;
pub mod flat;
pub mod gate;
pub mod graph;
pub mod groups;
pub mod heap;
pub mod html;
pub mod inspect;
pub mod json;
pub mod locality;
pub mod named_counters;
mod names;
pub mod notes;
pub mod numbers;
pub mod page;
pub mod probes;
mod states;
pub mod table;
pub mod text;
pub mod timeline;
pub mod tree;
pub mod waits;

pub use flat::summary;

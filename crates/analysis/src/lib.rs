//! Answers computed from a profile. No I/O.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

pub mod components;
pub mod copies;
pub mod coverage;
pub mod cycles;
pub mod diff;
pub mod estimated_stacks;
pub mod flat;
pub mod generics;
pub mod groups;
pub mod heap;
pub mod identity;
pub mod imbalance;
pub mod locality;
pub mod lookup;
pub mod measure;
pub mod metrics;
pub mod order;
pub mod own_code;
pub mod select;
pub mod source;
pub mod standard_library;
pub mod states;
pub mod system;
mod tail_calls;
pub mod thread_imbalance;
pub mod timeline;
pub mod times;
pub mod tree;
pub mod waits;
pub mod walk;
mod wrappers;

//! Samples the threads of a running program and unwinds their stacks.
//!
//! Internal to tallyprof: this API may change in any release.

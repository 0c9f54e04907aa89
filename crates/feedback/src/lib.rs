//! Counts as profiles for optimisers: LLVM's and GCC's by source line, and BOLT's by address.
//!
//! Each needs the recorded binary, for its instructions, symbols and debug info.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

pub mod bolt;
mod by_line;
mod compiler;
mod executed;
pub mod gcc;
pub mod llvm;
mod scale;

pub use by_line::Build;
pub use compiler::Compiler;
pub use executed::Executed;
pub use scale::Scale;

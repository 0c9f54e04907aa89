//! What an ELF file says: functions, lines, inlining and unwind tables.
//!
//! Internal to tallyprof: this API may change in any release.

mod code;
mod file;

pub use code::{CodeFacts, CodeRange};
pub use file::{Binary, Catalog, Error, FileAddress};

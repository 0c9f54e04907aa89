//! gmon.out, which programs built with `-pg` write and gprof reads.

mod export;
mod import;
mod parse;
mod records;
pub mod traps;
mod write;

pub use export::from_profile;
pub use import::{ImportError, distance, read};
pub use parse::{Dialect, Error, RecordCounts, parse, recognises};
pub use records::{CallArc, Gmon, Histogram, Layout, Mismatch};
pub use write::TooLarge;

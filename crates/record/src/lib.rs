//! Runs a program under ptrace and measures it.
//!
//! Internal to tallyprof: this API may change in any release.

mod ahead;
mod arena;
mod attach;
mod calls;
mod checkpoint;
mod crashes;
pub mod extension;
mod inbox;
mod inject;
mod launch;
mod link;
mod linked;
mod log;
pub mod memory;
mod named_counts;
mod options;
mod packed;
mod patience;
mod placement;
mod process;
mod reading;
mod results;
mod seccomp;
mod session;
mod shadows;
mod solved;
pub mod space;
mod start;
mod start_at;
pub mod stream;
mod tally;
mod tracee;
mod tracer;
mod unfinished;
mod untraced;

pub use checkpoint::SaveCheckpoint;
pub use crashes::exit_instead_of_crashing;
pub use options::{Options, Patterns, Subject};
pub use session::{Observer, host_name};
pub use start::record;
pub use tracee::{Registers, Tracee};
pub use unfinished::Unfinished;

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find {}: {hint}", program.display())]
    NotFound { program: PathBuf, hint: String },
    #[error("cannot run {}: {cause}", program.display())]
    CannotRun { program: PathBuf, cause: String },
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Sampling(#[from] tallyprof_sample::Error),
    #[error("cannot start the program: {0}")]
    Io(#[from] std::io::Error),
}

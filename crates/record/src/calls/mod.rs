//! What the kernel leaves undone of a system call when a signal wakes the thread.

mod completion;
mod descriptor;
mod rests;
mod timeouts;

pub use completion::Completion;
pub use rests::{Credit, Rest, may_end_short, rest_of};
pub use timeouts::{Ticks, Timeout, timeout_of};

/// The results with which the kernel starts a call again, or ends it for a handler.
pub const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;

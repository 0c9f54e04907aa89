//! What the kernel leaves undone of a system call when a signal wakes the thread.

mod descriptor;
mod rests;
mod timeouts;

pub use rests::{Credit, Rest, may_end_short, rest_of};
pub use timeouts::{Ticks, Timeout, timeout_of};

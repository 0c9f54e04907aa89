//! Counters for what only the programmer can name: "inserts that replaced a key", "words parsed".
//!
//! | Macro | Keeps |
//! |---|---|
//! | [`count!`] | how often it ran |
//! | [`sum!`] | that, and the total, least and greatest of a value |
//! | [`histogram!`] | those, and how the values were spread |
//! | [`time!`] | how often the rest of the block ran, and how long it took |
//!
//! ```
//! use tallyprof_counters::{count, histogram, sum, time};
//!
//! fn parse(text: &str) {
//!     time!("parsing");
//!     for word in text.split(' ') {
//!         count!("words");
//!         sum!("letters", word.len());
//!         histogram!("word length", word.len());
//!     }
//! }
//!
//! parse("to be or not");
//! let counters = tallyprof_counters::snapshot();
//! assert_eq!(counters.get("words").unwrap().count(), 4);
//! assert_eq!(counters.get("letters").unwrap().total(), Some(9));
//! println!("{counters}");
//! ```
//!
//! # Turning it on
//!
//! Counting is behind the cargo feature `enabled`, which is off by default:
//!
//! ```text
//! cargo run --features tallyprof-counters/enabled
//! ```
//!
//! `cargo tallyprof` turns it on for you. Without it the macros leave no code. Like those of [`debug_assert!`], their
//! arguments are then checked but not evaluated, so keep side effects out of them.
//!
//! # Reading the counters
//!
//! The program can call [`snapshot`], [`print()`] and [`reset`]. Under `tallyprof record` it need not: the recorder
//! reads the counters from its memory as it ends, even by a crash, and `tallyprof report` shows them.
//!
//! # Threads and processes
//!
//! Each thread writes to memory of its own, with no lock and no atomic read-modify-write, and nothing is lost when it
//! ends. A snapshot holds everything that happened before it, such as all the work of a joined thread. The child of a
//! `fork` starts from zero. The macros work in destructors of thread-locals and in a global allocator, but not in a
//! signal handler: a thread's first use of each allocates from the system.

#![warn(missing_docs)]

mod macros;
mod snapshot;
#[cfg(feature = "enabled")]
#[allow(missing_docs, reason = "public only for the macros")]
mod store;
mod table;
mod value;

pub use snapshot::{Bucket, Counter, Kind, Snapshot};
pub use value::Value;

/// What the macros expand to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "enabled")]
    pub use crate::store::{Held, Site, Timer};
    pub use std::thread_local;

    pub fn check(_name: &'static str, _value: impl crate::Value) {}
}

/// Whether the feature `enabled` is on.
pub const ENABLED: bool = cfg!(feature = "enabled");

/// The counters that have been hit since the start, or since the last [`reset`]. Empty with the feature off.
#[must_use]
pub fn snapshot() -> Snapshot {
    #[cfg(feature = "enabled")]
    return Snapshot::from_parts(store::read());
    #[cfg(not(feature = "enabled"))]
    Snapshot::from_parts(Vec::new())
}

/// Forgets everything counted so far, in every thread. A recording then holds only what follows.
///
/// ```
/// use tallyprof_counters::{count, reset, snapshot};
///
/// count!("warm-up");
/// reset();
/// count!("work");
/// assert!(snapshot().get("warm-up").is_none());
/// assert_eq!(snapshot().get("work").unwrap().count(), 1);
/// ```
#[inline(always)]
pub fn reset() {
    #[cfg(feature = "enabled")]
    store::reset();
}

/// Writes the counters as a table to standard error. Does nothing with the feature off.
#[inline(always)]
pub fn print() {
    #[cfg(feature = "enabled")]
    {
        use std::io::Write;
        // A closed standard error is no reason to stop the program that is being measured.
        let _ = std::io::stderr().write_all(snapshot().to_string().as_bytes());
    }
}

//! The recorder's debug log. `TALLYPROF_LOG` turns it on: a path names a file to add to, and any other word means stderr.

use std::fmt::Arguments;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::Instant;

static LOG: OnceLock<(File, Instant)> = OnceLock::new();

/// Adds a line to the log, if there is one.
macro_rules! log {
    ($($arguments:tt)*) => {
        if $crate::log::is_on() {
            $crate::log::write(format_args!($($arguments)*));
        }
    };
}
pub(crate) use log;

pub fn open() -> Result<(), String> {
    let Some(place) = std::env::var_os("TALLYPROF_LOG").filter(|place| !place.is_empty() && place != "0") else {
        return Ok(());
    };
    let file = match place.as_encoded_bytes().iter().any(|byte| b"/.".contains(byte)) {
        true => File::options().append(true).create(true).open(&place),
        false => io::stderr().as_fd().try_clone_to_owned().map(File::from),
    };
    let file =
        file.map_err(|error| format!("cannot write to {}, which TALLYPROF_LOG names: {error}", place.display()))?;
    LOG.get_or_init(|| (file, Instant::now()));
    Ok(())
}

pub fn is_on() -> bool {
    LOG.get().is_some()
}

pub fn write(message: Arguments) {
    let Some((file, start)) = LOG.get() else { return };
    let text: String = message.to_string().chars().map(|it| if it.is_control() { '?' } else { it }).collect();
    // A log that cannot be written is no reason to give up a recording.
    _ = (&*file).write_all(format!("tallyprof {:10.6} {text}\n", start.elapsed().as_secs_f64()).as_bytes());
}

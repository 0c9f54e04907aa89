//! Downloads debug info from the servers in `DEBUGINFOD_URLS`, into the cache that gdb and perf use too.
//!
//! elfutils' own client does the work, so its settings for proxies, headers, signatures and the cache all hold.

use crate::Binary;
use crate::debug_files::{find_by_build_id, missing_supplement};
use rustc_hash::FxHashSet;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

const CLIENT: &str = "debuginfod-find";
/// For all the downloads of one command, unless `DEBUGINFOD_MAXTIME` says otherwise.
const SECONDS_IN_ALL: u32 = 60;
/// For a server that does not answer, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const SECONDS_OF_SILENCE: &str = "10";

static ANNOUNCE: OnceLock<fn(&str)> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("`{CLIENT}` cannot be run ({0}); it is in the package debuginfod, or elfutils-debuginfod-client")]
    NoClient(io::Error),
    #[error("it took over {0} s; DEBUGINFOD_MAXTIME sets that limit")]
    TooSlow(u32),
    #[error("{0}")]
    Failed(String),
}

/// Has `announce` called with a file's name whenever its download has taken a moment.
pub fn announce_downloads(announce: fn(&str)) {
    ANNOUNCE.get_or_init(|| announce);
}

/// Gets what the binaries lack, and has them use it from now on. That no server has a file is no error.
pub fn fetch_debug_info<'a>(binaries: impl IntoIterator<Item = &'a Binary>) -> Result<(), FetchError> {
    if std::env::var("DEBUGINFOD_URLS").unwrap_or_default().trim().is_empty() {
        return Ok(());
    }
    let mut seen = FxHashSet::default();
    for binary in binaries.into_iter().filter(|&binary| seen.insert(std::ptr::from_ref(binary))) {
        let name = binary.path().file_name().unwrap_or_default().to_string_lossy();
        let lacks_own = binary.dwarf_file().is_none() && !name.starts_with('[');
        if let Some(id) = binary.linker_build_id().filter(|_| lacks_own)
            && (find_by_build_id(binary, &id).is_some() || download(&id, &name)?)
        {
            binary.look_again();
        }
        if let Some(id) = binary.dwarf_file().and_then(missing_supplement)
            && download(&id, &name)?
        {
            binary.look_again();
        }
    }
    Ok(())
}

/// Gives whether a server had the file.
fn download(build_id: &str, name: &str) -> Result<bool, FetchError> {
    const MOMENT: Duration = Duration::from_millis(500);
    static STARTED: OnceLock<Instant> = OnceLock::new();
    let seconds = std::env::var("DEBUGINFOD_MAXTIME").ok().and_then(|it| it.parse().ok()).unwrap_or(SECONDS_IN_ALL);
    // As for the client itself, 0 stands for no limit.
    let limit = Duration::from_secs(if seconds == 0 { u32::MAX } else { seconds }.into());
    let time_left = || limit.saturating_sub(STARTED.get_or_init(Instant::now).elapsed());
    if time_left().is_zero() {
        return Err(FetchError::TooSlow(seconds));
    }

    let mut command = Command::new(CLIENT);
    command.args(["debuginfo", build_id]).env("LC_ALL", "C").env_remove("DEBUGINFOD_MAXTIME");
    command.env("DEBUGINFOD_TIMEOUT", std::env::var_os("DEBUGINFOD_TIMEOUT").unwrap_or(SECONDS_OF_SILENCE.into()));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut client = command.spawn().map_err(FetchError::NoClient)?;
    let (stderr, (sender, said)) = (client.stderr.take(), mpsc::channel());
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let outcome = stderr.map(|mut stderr| stderr.read_to_end(&mut bytes)).transpose();
        sender.send(outcome.map_or_else(|error| error.to_string(), |_| String::from_utf8_lossy(&bytes).into()))
    });
    let complaint = said.recv_timeout(MOMENT.min(time_left())).or_else(|_| {
        ANNOUNCE.get().inspect(|announce| announce(name));
        said.recv_timeout(time_left())
    });
    let failed = |error: io::Error| FetchError::Failed(error.to_string());
    let Ok(complaint) = complaint else {
        client.kill().and_then(|()| client.wait()).map_err(failed)?;
        return Err(FetchError::TooSlow(seconds));
    };
    match (client.wait().map_err(failed)?.success(), complaint.lines().last().unwrap_or("the client failed")) {
        (false, cause) if !cause.contains("No such file") => Err(FetchError::Failed(cause.into())),
        (is_found, _) => Ok(is_found),
    }
}

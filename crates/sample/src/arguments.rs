//! Which files a process was given, which tells one compiler of a build from the next.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A linker can have any number of arguments, and the process is held while they are looked up.
const MOST_LOOKED_UP: usize = 256;
const MOST_KEPT: usize = 16;

/// Those of its arguments that name a file with something in it, each once. No other is kept, as it may hold a secret.
pub fn file_arguments(pid: i32) -> Vec<String> {
    // A process that has ended has no arguments left to tell.
    let command_line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let arguments: Vec<&[u8]> = command_line.split(|&byte| byte == 0).take(MOST_LOOKED_UP).collect();
    let mut files: Vec<String> = Vec::new();
    for pair in arguments.windows(2) {
        // What a second build overwrites is there already, but is no input.
        let (is_output, path) = (pair[0] == b"-o", Path::new(OsStr::from_bytes(pair[1])));
        let as_it_sees_it = match path.strip_prefix("/") {
            Ok(from_root) => Path::new(&format!("/proc/{pid}/root")).join(from_root),
            Err(_) => Path::new(&format!("/proc/{pid}/cwd")).join(path),
        };
        let name = path.to_string_lossy();
        let is_wanted = !is_output && files.len() < MOST_KEPT && !files.iter().any(|file| *file == name);
        if is_wanted && as_it_sees_it.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
            files.push(name.into());
        }
    }
    files
}

//! Telling the standard library of Rust, C or C++ from the user's code, and hiding it.

use crate::select::hide_functions;
use crate::system::system_functions;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use tallyprof_profile::Profile;

const FOLDERS: [&str; 5] = ["/rustc/", "/rust/deps/", "/usr/include/", "/usr/lib/", "/usr/src/rustc-"];
/// Where rustc points when the sources of its library are installed, and the headers of any C++ toolchain.
const INNER_FOLDERS: [&str; 3] = ["/lib/rustlib/src/rust/", "/include/c++/", "/lib/gcc/"];

pub fn is_standard_source(path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    FOLDERS.iter().any(|folder| path.starts_with(folder.as_bytes()))
        || INNER_FOLDERS.iter().any(|folder| path.windows(folder.len()).any(|part| part == folder.as_bytes()))
}

/// Charges the time of the standard library and the system's libraries to the user's code that called them.
pub fn hide_standard_library(profile: &mut Profile) {
    let hidden = system_functions(profile);
    hide_functions(profile, |function| hidden[function.index()]);
}

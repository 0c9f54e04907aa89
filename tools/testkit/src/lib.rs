//! What tallyprof's tests and benchmark share. Everything here panics on failure, and says what failed.
//!
//! ```text
//! let dir = Scratch::new();
//! let exe = dir.compile_text("gcc", "fib.c", SOURCE, &["-g", "-O2"]);
//! dir.record(&["--count", "calls"], &exe, &[]).success();
//! let report = dir.tallyprof(&["report", "--json"]).json();
//! assert_eq!(named(&report["functions"], "fib")["calls"], 21_891);
//! ```

mod fuzz;
mod llvm_cov;
mod process;
mod scratch;

pub use fuzz::{fuzz, fuzz_bytes, mutate};
pub use llvm_cov::{assert_coverage_equals_llvm, lcov_lines};
pub use process::{Outcome, Running, TIME_LIMIT, eventually, run, run_with_input, unstalled};
pub use rand::{Rng, SeedableRng, rngs::SmallRng};
pub use scratch::Scratch;
pub use serde_json::Value;

use std::path::{Path, PathBuf};

/// The `tallyprof` command: the one that `TALLYPROF` names, or else the one built beside this executable.
pub fn tallyprof_path() -> PathBuf {
    if let Some(path) = std::env::var_os("TALLYPROF") {
        return std::path::absolute(path).expect("TALLYPROF is a path");
    }
    let this = std::env::current_exe().expect("the path of this executable");
    let mut nearby = this.ancestors().skip(1).take(2).map(|folder| folder.join("tallyprof"));
    nearby.find(|path| path.is_file()).expect("tallyprof is built: run `cargo build -p tallyprof`")
}

pub fn is_root() -> bool {
    // SAFETY: it takes no argument, and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// The top of the source tree.
pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is tools/testkit")
}

/// The folder of other tools' files, which are not ours to distribute. `TALLYPROF_SAMPLES` can name it.
///
/// A test that needs it is marked `#[ignore]`, and `scripts/test` runs those where the folder is there.
pub fn samples() -> PathBuf {
    let beside = || project_root().with_file_name("shared").join("samples");
    let folder = std::env::var_os("TALLYPROF_SAMPLES").map_or_else(beside, PathBuf::from);
    assert!(folder.is_dir(), "there is no {}; TALLYPROF_SAMPLES names the folder of samples", folder.display());
    folder
}

/// The one element of a JSON array whose `name` is `name`.
#[track_caller]
pub fn named<'a>(array: &'a Value, name: &str) -> &'a Value {
    let rows = array.as_array().unwrap_or_else(|| panic!("not an array: {array}"));
    let found: Vec<&Value> = rows.iter().filter(|row| row["name"] == name).collect();
    let names = || rows.iter().take(100).filter_map(|row| row["name"].as_str()).collect::<Vec<_>>();
    assert!(found.len() == 1, "{} rows are named {name:?} among {:?}", found.len(), names());
    found[0]
}

//! What tallyprof offers Rust users: coverage, .profraw files, named counters and `cargo tallyprof`.

mod cargo;
mod counters;
mod coverage;
mod pgo;
mod profraw;
mod recording;

use tallyprof_testkit::{Scratch, Value, run};

const LETTERS: &str = include_str!("programs/letters.rs");
const INSTRUMENTED: [&str; 3] = ["--edition=2024", "-Awarnings", "-Cinstrument-coverage"];

/// Runs an instrumented program, which writes the file `profraw`.
fn run_instrumented(dir: &Scratch, program: &str, args: &[&str], profraw: &str) {
    run(dir.command(dir.join(program)).args(args).env("LLVM_PROFILE_FILE", profraw)).success();
}

/// The number of the one line that holds `text`.
fn line_of(source: &str, text: &str) -> u64 {
    let found: Vec<_> = (1..).zip(source.lines()).filter(|(_, line)| line.contains(text)).collect();
    assert_eq!(found.len(), 1, "lines with {text:?}");
    found[0].0
}

/// From the JSON of one file's coverage.
fn count_on(file: &Value, line: u64) -> Option<u64> {
    file["line_counts"].as_array().unwrap().iter().find(|row| row["line"] == line)?["count"].as_u64()
}

fn letter_counts(file: &Value) -> [Option<u64>; 3] {
    ["// vowel", "// digit", "// other"].map(|mark| count_on(file, line_of(LETTERS, mark)))
}

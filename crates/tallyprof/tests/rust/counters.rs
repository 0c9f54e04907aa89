//! The library `tallyprof-counters` in whole programs.

use tallyprof_testkit::{Scratch, project_root};

const LETTERS: &str = include_str!("programs/counted_letters.rs");

/// Builds the library into the folder, and gives the flag that links it.
fn library(dir: &Scratch, enabled: bool) -> &'static str {
    let feature = if enabled { "--cfg=feature=\"enabled\"" } else { "--cfg=off" };
    let flags = ["--edition=2024", "--crate-type=rlib", "--crate-name=tallyprof_counters", feature];
    dir.compile_to("rustc", project_root().join("crates/counters/src/lib.rs"), &flags, "libcounters.rlib");
    "--extern=tallyprof_counters=libcounters.rlib"
}

#[test]
fn letters_are_10_9_and_9_by_the_library() {
    let dir = Scratch::new();
    let program =
        dir.compile_text("rustc", "letters.rs", LETTERS, &["--edition=2024", "-Dwarnings", library(&dir, true)]);
    let printed = dir.run(program, &[]).success().stderr;
    let rows: Vec<Vec<_>> = printed.lines().map(|row| row.split_whitespace().collect()).collect();
    for row in [["10", "vowels"], ["9", "digits"], ["9", "others"]] {
        assert!(rows.contains(&row.to_vec()), "{printed}");
    }
}

#[test]
fn with_the_feature_off_the_machine_code_is_that_without_the_macros() {
    let is_counting = |line: &str| line.contains("tallyprof_counters::");
    let without: String =
        LETTERS.lines().map(|line| if is_counting(line) { "\n".into() } else { format!("{line}\n") }).collect();
    let dir = Scratch::new();
    let machine_code = |source: &str, level: &str, library: &str| {
        dir.compile_text("rustc", "letters.rs", source, &["--edition=2024", "-Dwarnings", level, library]);
        dir.run("objcopy", &["-O", "binary", "--only-section=.text", "letters", "text"]).success();
        dir.read("text")
    };
    let off = library(&dir, false);
    let plain = machine_code(&without, "-Copt-level=3", off);
    assert!(machine_code(LETTERS, "-Copt-level=3", off) == plain);
    // Unoptimised, a program borrows generic instances from any crate that it links, so both must link this one.
    let linked = without + "use tallyprof_counters as _;";
    assert!(machine_code(LETTERS, "-Copt-level=0", off) == machine_code(&linked, "-Copt-level=0", off));
    assert!(machine_code(LETTERS, "-Copt-level=3", library(&dir, true)) != plain, "the comparison sees no code");
}
